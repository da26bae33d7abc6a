// The supervisor of a host other than node 0. It runs ranks alone, and decides nothing about them.
#include <glog/logging.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "common/build_id.h"
#include "common/channel.h"
#include "common/error.h"
#include "common/logging.h"
#include "common/platform/process.h"
#include "common/platform/run_directory.h"
#include "common/platform/signal_queue.h"
#include "common/utf8.h"
#include "supervisor/hosts/leader_link.h"
#include "supervisor/processes/worker.h"
#include "supervisor/status/progress_display.h"
#include "supervisor/status/service_manager.h"
#include "supervisor/supervisor.h"

namespace sluice {
namespace {

using Clock = std::chrono::steady_clock;

// When a whole group is stopped, every node gets SIGTERM at about the same time.
constexpr std::chrono::seconds kDrainNewsPatience{3};

class Follower {
 public:
  explicit Follower(SupervisorOptions options)
      : options_(std::move(options)),
        inbox_(SupervisorAddress(run_directory_.path().string())),
        link_(options_.nodes),
        model_(own_.source, own_.engine) {}

  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;
  ~Follower() {
    link_.Leave(State());
    for (Worker& rank : ranks_) rank.Dismiss({});
  }

  void Run() {
    while (TakeSignals()) {
      const Time now = clock_.Advance(Clock::now(), link_.limits().beat);
      TakeModelNews();
      run_directory_.Mend();
      while (const auto report = inbox_.Receive(kNoWait)) {
        if (report->has_ready()) GuardModel([this] { model_.pinned()->ExpectLoadable(); });
        for (Worker& rank : ranks_) rank.TakeReport(*report, now);
      }
      for (Worker& rank : ranks_) rank.Watch(now);
      if (HasToExit()) return;
      Obey(now);
      if (model_.pinned()) ShowStatus();
      const Duration timeout = service_.KeepAlive(link_.limits().beat);
      if (link_.Exchange(State(), now)) continue;
      signals_.Wait({inbox_.fd(), link_.fd(), model_.fd()}, timeout);
    }
  }

 private:
  // Returns false if this node must stop now.
  bool TakeSignals() {
    while (const std::optional<StopRequest> request = signals_.Take()) {
      if (request == StopRequest::kAtOnce || AreRanksGone()) return false;
      if (terminated_) continue;
      terminated_ = Clock::now();
      service_.OnStopping(options_.drain_timeout + kDrainNewsPatience);
    }
    return true;
  }

  // Node 0 would wait for a node that merely left, and keep its replies waiting too.
  void GuardModel(const std::function<void()>& check) {
    try {
      check();
    } catch (const Error& error) {
      if (model_.pinned()) model_fault_ = ToValidUtf8(error.what());
      throw;
    }
  }

  void TakeModelNews() {
    ServedModel::News news;
    GuardModel([&] { news = model_.TakeNews(); });
    if (news.progress) {
      display_.Show(*news.progress);
      service_.OnProgress(*news.progress);
    }
    if (!news.was_pinned) return;
    display_.Clear();
    model_digest_ = model_.pinned()->digest();
  }

  bool HasToExit() const {
    const std::optional<proto::NodeOrders>& orders = link_.orders();
    if (orders && orders->has_end()) {
      if (!orders->end().empty()) throw Error("{}", orders->end());
      LOG(INFO) << "Node 0 has stopped";
      return true;
    }
    if (!terminated_) return false;
    // Node 0's drain needs these ranks, and has a timeout of its own.
    return !orders || (!orders->draining() && Clock::now() - *terminated_ >= kDrainNewsPatience);
  }

  void Obey(Time now) {
    const std::optional<proto::NodeOrders>& orders = link_.orders();
    if (!orders || orders->stop() || orders->run() != run_) {
      for (Worker& rank : ranks_) rank.Dismiss(now);
    }
    if (!orders || orders->run() == run_ || !AreRanksGone()) return;
    ranks_.clear();
    run_ = orders->run();
    if (!orders->stop() && model_digest_) StartRanks(*orders, now);
  }

  void StartRanks(const proto::NodeOrders& orders, Time now) {
    proto::WorkerLaunch common;
    common.set_incarnation(orders.incarnation());
    common.set_run_directory(run_directory_.path());
    model_.pinned()->AddTo(common);
    common.set_listen_fd(-1);
    common.set_json_logs(LogIsJson());
    *common.mutable_engine() = MergeEngineOptions(orders.engine(), own_.engine);
    common.mutable_rank_links()->set_own_host(link_.route().local);
    NodeOptions nodes = options_.nodes;
    nodes.host = link_.route().remote;
    for (const proto::WorkerLaunch& launch : RankLaunches(common, own_.gpus, nodes)) {
      ranks_.emplace_back(executable_, launch, link_.limits(), now);
    }
  }

  bool AreRanksGone() const {
    return std::ranges::all_of(ranks_, [](const Worker& rank) { return rank.state().gone(); });
  }

  std::string DescribeState() const {
    const std::optional<proto::NodeOrders>& orders = link_.orders();
    if (!orders) {
      return "Waiting for node 0 at " + HostAndPort(options_.nodes.host, options_.nodes.port);
    }
    if (orders->stop() || orders->run() != run_) return "Waiting for node 0 to start the ranks";
    const bool ready =
        std::ranges::all_of(ranks_, [](const Worker& rank) { return rank.state().ready(); });
    return ready ? "This node's ranks are ready" : "Loading this node's ranks";
  }

  void ShowStatus() {
    std::string status = DescribeState();
    if (status == status_) return;
    status_ = std::move(status);
    LOG(INFO) << status_;
    service_.OnReady(status_);  // Node 0 may come at any time, so its absence fails no start.
  }

  proto::NodeState State() const {
    proto::NodeState state;
    state.set_build_id(BuildId());
    state.set_node_rank(options_.nodes.rank);
    state.set_num_nodes(options_.nodes.count);
    *state.mutable_parallel() = own_.engine.parallel();
    if (model_digest_) state.set_model_digest(*model_digest_);
    state.set_model_fault(model_fault_);
    state.set_run(run_);
    for (const Worker& rank : ranks_) *state.add_ranks() = rank.state();
    return state;
  }

  const SupervisorOptions options_;
  const ModelOptions& own_ = options_.models.front();
  const std::filesystem::path executable_ = ExecutablePath();
  SignalQueue signals_;  // Before inbox_, which starts threads.
  RunDirectory run_directory_;
  Inbox<proto::WorkerReport> inbox_;
  LeaderLink link_;
  WatchClock clock_;
  ProgressDisplay display_;
  ServedModel model_;
  std::string model_fault_;
  std::optional<uint64_t> model_digest_;
  uint64_t run_ = 0;
  std::deque<Worker> ranks_;  // Of that run.
  std::string status_;
  std::optional<Clock::time_point> terminated_;
  ServiceManager service_;  // Last, so that it tells of the end before the ranks are waited for.
};

}  // namespace

void RunFollower(const SupervisorOptions& options) { Follower(options).Run(); }

}  // namespace sluice
