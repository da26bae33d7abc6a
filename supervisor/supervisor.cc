#include "supervisor/supervisor.h"

#include <glog/logging.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <deque>
#include <iostream>
#include <optional>
#include <ranges>
#include <utility>

#include "common/channel.h"
#include "common/error.h"
#include "supervisor/listener.h"
#include "supervisor/progress_display.h"
#include "supervisor/run_directory.h"
#include "supervisor/signal_queue.h"
#include "supervisor/worker.h"

namespace sluice {
namespace {

using Clock = std::chrono::steady_clock;

// One thread that sleeps until a signal, a report, news of the model or a deadline wakes it.
class Supervisor {
 public:
  Supervisor(SupervisorOptions options, ModelSource model_source)
      : options_(std::move(options)),
        listener_(Listen(options_.host, options_.port)),
        inbox_(SupervisorAddress(run_directory_.path().string())) {
    std::cout << "Listening on " + listener_.url + "\n" << std::flush;
    WarnIfOpen();
    StartWorker(proto::ROLE_FRONTEND, 0);
    fetch_.emplace(std::move(model_source));
  }

  void Run() {
    while (TakeSignals()) {
      if (fetch_) TakeModelNews();
      while (const auto report = inbox_.Receive(kNoWait)) OnReport(*report);
      if (IsDrained()) return;
      for (Worker& worker : workers_) worker.KeepAlive(Clock::now());
      UpdateReadiness();
      Publish();
      Sleep();
    }
  }

 private:
  void WarnIfOpen() const {
    if (!options_.frontend.api_keys().empty()) return;
    if (!listener_.loopback) {
      LOG(WARNING) << "There is no API key, so whoever can reach " << listener_.url
                   << " can use and reconfigure this server: set SLUICE_API_KEY or --api-key-file";
    }
    const auto& origins = options_.frontend.cors_origins();
    if (std::ranges::find(origins, "*") != origins.end()) {
      LOG(WARNING) << "There is no API key and --cors-origins is *, so every web page can use and "
                      "reconfigure this server";
    }
  }

  void StartWorker(proto::Role role, uint32_t index) {
    proto::WorkerLaunch launch;
    launch.set_role(role);
    launch.set_index(index);
    launch.set_run_directory(run_directory_.path());
    launch.set_model_directory(model_directory_);
    launch.set_num_tokenizers(options_.num_tokenizers);
    launch.set_listen_fd(role == proto::ROLE_FRONTEND ? listener_.socket.get() : -1);
    if (role == proto::ROLE_FRONTEND) *launch.mutable_frontend() = options_.frontend;  // Has keys.
    *launch.mutable_tokenizer() = options_.tokenizer;
    *launch.mutable_engine() = options_.engine;
    workers_.emplace_back(executable_, std::move(launch));
  }

  // Returns false if the server must stop now.
  bool TakeSignals() {
    while (const std::optional<int> signal = signals_.Take()) {
      if (*signal == SIGCHLD) continue;  // It has woken us, which is all that it is for.
      if (*signal != SIGTERM || !was_ever_ready_) return false;
      if (drain_deadline_) continue;
      LOG(INFO) << "Draining: open requests have " << options_.drain_timeout.count()
                << " s to finish";
      drain_deadline_ = Clock::now() + std::chrono::ceil<Clock::duration>(options_.drain_timeout);
      status_.set_draining(true);
    }
    return true;
  }

  void TakeModelNews() {
    const ModelFetch::News news = fetch_->TakeNews();
    if (news.progress) SetProgress(*news.progress);
    if (!news.folder) return;
    fetch_.reset();
    ClearProgress();
    model_directory_ = *news.folder;
    for (uint32_t i = 0; i < options_.num_tokenizers; ++i) StartWorker(proto::ROLE_TOKENIZER, i);
    StartWorker(proto::ROLE_SCHEDULER, 0);
  }

  void OnReport(const proto::WorkerReport& report) {
    const auto worker = std::ranges::find_if(
        workers_, [&](const Worker& candidate) { return candidate.IsAuthorOf(report); });
    if (worker == workers_.end()) return;
    switch (report.kind_case()) {
      case proto::WorkerReport::kProgress:
        SetProgress(report.progress());
        break;
      case proto::WorkerReport::kReady:
        worker->OnReady(Clock::now());
        // A rank's first load comes before this, and has replaced that of the last rank.
        if (report.role() == proto::ROLE_SCHEDULER) {
          *status_.mutable_limits() = report.ready().limits();
        }
        break;
      case proto::WorkerReport::kFatalError:
        worker->OnFatalError(report.fatal_error());
        break;
      case proto::WorkerReport::kLoad:
        *status_.mutable_load() = report.load();
        break;
      case proto::WorkerReport::kHeartbeat:
      case proto::WorkerReport::KIND_NOT_SET:
        break;
    }
  }

  void SetProgress(const proto::Progress& progress) {
    *status_.mutable_progress() = progress;
    display_.Show(progress);
  }

  void ClearProgress() {
    status_.clear_progress();
    display_.Clear();
  }

  bool IsDrained() {
    if (!drain_deadline_) return false;
    if (workers_.front().HasEnded()) return true;
    if (Clock::now() < *drain_deadline_) return false;
    LOG(WARNING) << "--drain-timeout has passed: ending the requests that are still open";
    return true;
  }

  void UpdateReadiness() {
    status_.clear_workers();
    for (const Worker& worker : workers_) *status_.add_workers() = worker.status();
    const bool ready =
        !fetch_ && std::ranges::all_of(status_.workers(), &proto::WorkerStatus::ready);
    if (ready) ClearProgress();
    if (ready && !status_.ready()) LogReady();
    status_.set_ready(ready);
    was_ever_ready_ |= ready;
  }

  void LogReady() const {
    if (was_ever_ready_) {
      LOG(INFO) << "Ready again";
      return;
    }
    LOG(INFO) << fmt::format("Ready in {:.1f} s: {} at {}/v1, on {}, with a context of {} tokens",
                             std::chrono::duration<double>(Clock::now() - start_time_).count(),
                             options_.frontend.served_model_name(), listener_.url,
                             status_.limits().device(), status_.limits().max_context());
  }

  void Publish() {
    // The frontend is told last, as it lets requests in on hearing that all are ready.
    for (Worker& worker : std::views::reverse(workers_)) worker.Tell(status_);
  }

  void Sleep() const {
    std::optional<Clock::time_point> deadline = drain_deadline_;
    for (const Worker& worker : workers_) {
      const std::optional<Clock::time_point> restart = worker.restart_time();
      if (restart && (!deadline || *restart < *deadline)) deadline = restart;
    }
    std::chrono::milliseconds timeout = kForever;
    if (deadline) {
      timeout = std::chrono::ceil<std::chrono::milliseconds>(*deadline - Clock::now());
      timeout = std::max(timeout, kNoWait);
    }
    std::array<pollfd, 3> sources = {{{.fd = signals_.fd(), .events = POLLIN},
                                      {.fd = inbox_.fd(), .events = POLLIN},
                                      {.fd = fetch_ ? fetch_->fd() : -1, .events = POLLIN}}};
    poll(sources.data(), sources.size(), static_cast<int>(timeout.count()));
  }

  const SupervisorOptions options_;
  const Clock::time_point start_time_ = Clock::now();
  const std::filesystem::path executable_ = std::filesystem::read_symlink("/proc/self/exe");
  SignalQueue signals_;  // Before inbox_, which starts threads.
  const Listener listener_;
  const RunDirectory run_directory_;
  Inbox<proto::WorkerReport> inbox_;
  ProgressDisplay display_;
  std::optional<ModelFetch> fetch_;  // Until the model's folder is known.
  std::filesystem::path model_directory_;
  std::deque<Worker> workers_;  // The frontend is the first.
  proto::ServerStatus status_;
  bool was_ever_ready_ = false;
  std::optional<Clock::time_point> drain_deadline_;
};

}  // namespace

void RunSupervisor(const SupervisorOptions& options, ModelSource model_source) {
  Supervisor(options, std::move(model_source)).Run();
}

}  // namespace sluice
