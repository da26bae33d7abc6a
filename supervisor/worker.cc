#include "supervisor/worker.h"

#include <glog/logging.h>

#include <csignal>
#include <utility>

#include "common/build_id.h"
#include "common/error.h"

namespace sluice {
namespace {

template <class Message>
void SendIfChanged(Outbox<Message>& outbox, proto::ServerStatus status, std::string& told) {
  std::string serialized = status.SerializeAsString();
  if (serialized == told) return;
  told = std::move(serialized);
  Message message;
  *message.mutable_status() = std::move(status);
  outbox.Send(message);
}

std::string DescribeDeath(const ProcessEnd& end, const std::optional<std::string>& fatal_error) {
  if (fatal_error) return *fatal_error;
  const char* hint = end.signal == SIGKILL ? ", as happens when memory runs out" : "";
  return fmt::format("it {}{}", end.Describe(), hint);
}

}  // namespace

std::string WorkerName(const proto::WorkerLaunch& launch) {
  switch (launch.role()) {
    case proto::ROLE_FRONTEND:
      return "frontend";
    case proto::ROLE_TOKENIZER:
      return fmt::format("tokenizer {}", launch.index());
    default:
      return "scheduler";
  }
}

Worker::Worker(std::filesystem::path executable, proto::WorkerLaunch launch)
    : executable_(std::move(executable)), launch_(std::move(launch)) {
  if (launch_.role() == proto::ROLE_FRONTEND) {
    to_frontend_.emplace(FrontendAddress(launch_.run_directory()));
  } else if (launch_.role() == proto::ROLE_TOKENIZER) {
    to_tokenizer_.emplace(TokenizerAddress(launch_.run_directory(), launch_.index()));
  }
  Start();
}

proto::WorkerStatus Worker::status() const {
  proto::WorkerStatus status;
  status.set_role(launch_.role());
  status.set_index(launch_.index());
  status.set_incarnation(launch_.incarnation());
  status.set_pid(process_ ? process_->pid() : 0);
  status.set_ready(is_ready_);
  return status;
}

bool Worker::IsAuthorOf(const proto::WorkerReport& report) const {
  return process_ && report.role() == launch_.role() && report.index() == launch_.index() &&
         report.incarnation() == launch_.incarnation();
}

void Worker::OnReady(Time now) {
  is_ready_ = true;
  policy_.OnReady(now);
}

void Worker::OnFatalError(const std::string& message) {
  fatal_error_ = message;
  process_->Kill();  // It waits for this, so that its message cannot arrive after its death.
}

void Worker::Tell(const proto::ServerStatus& status) {
  if (to_frontend_) SendIfChanged(*to_frontend_, status, told_);
  if (to_tokenizer_) {
    // The load changes several times a second, and is of no use to a tokenizer worker.
    proto::ServerStatus without_load = status;
    without_load.clear_load();
    SendIfChanged(*to_tokenizer_, std::move(without_load), told_);
  }
}

bool Worker::HasEnded() { return !process_ || process_->Poll(); }

void Worker::KeepAlive(Time now) {
  if (process_) {
    if (const std::optional<ProcessEnd> end = process_->Poll()) OnDeath(*end, now);
  }
  if (restart_time_ && *restart_time_ <= now) Start();
}

void Worker::Start() {
  proto::WorkerLaunch launch = launch_;
  std::optional<int> shared_fd;
  if (launch.role() == proto::ROLE_FRONTEND) {
    shared_fd = launch.listen_fd();
    launch.set_listen_fd(ChildProcess::kSharedFd);
  }
  const std::vector<std::string> arguments = {executable_, "worker", WorkerName(launch), "--build",
                                              BuildId()};
  process_.emplace(arguments, launch.SerializeAsString(), shared_fd);
  restart_time_.reset();
}

void Worker::OnDeath(const ProcessEnd& end, Time now) {
  const std::string name = WorkerName(launch_);
  const std::string cause = DescribeDeath(end, fatal_error_);
  const RestartPolicy::Decision decision =
      policy_.OnDeath(now, fatal_error_ || end.signal == 0 ? RestartPolicy::Cause::kOwnError
                                                           : RestartPolicy::Cause::kSignal);
  switch (decision.verdict) {
    case RestartPolicy::Verdict::kCannotStart:
      throw Error("{} cannot start: {}", name, cause);
    case RestartPolicy::Verdict::kCrashLoop:
      throw Error("{} died {} times in a row, so the server stops. The last time: {}", name,
                  RestartPolicy::kMaxDeathsInARow, cause);
    case RestartPolicy::Verdict::kRestart:
      break;
  }
  LOG(WARNING) << "Restarting " << name << " (pid " << process_->pid() << "): " << cause;
  process_.reset();
  fatal_error_.reset();
  is_ready_ = false;
  launch_.set_incarnation(launch_.incarnation() + 1);
  restart_time_ = now + decision.delay;
}

}  // namespace sluice
