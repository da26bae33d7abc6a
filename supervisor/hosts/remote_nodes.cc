#include "supervisor/hosts/remote_nodes.h"

#include <fmt/format.h>
#include <glog/logging.h>

#include <algorithm>
#include <random>

#include "common/build_id.h"
#include "common/error.h"
#include "common/platform/network.h"

namespace sluice {
namespace {

constexpr std::chrono::seconds kFarewellPatience{1};

RouterSocket<proto::NodeState, proto::NodeOrders> OpenRouter(const NodeOptions& nodes) {
  try {
    return {"tcp://" + HostAndPort(nodes.host, nodes.port), nodes.secret};
  } catch (const Error& error) {
    throw Error("{}; --dist-init-addr must be an address of node 0, with two free ports in a row",
                error.what());
  }
}

uint64_t DrawRun() {
  std::random_device random;
  return std::uniform_int_distribution<uint64_t>(1)(random);
}

}  // namespace

RemoteNodes::RemoteNodes(const SupervisorOptions& options)
    : limits_(options.hang_timeout_seconds),
      ranks_per_node_(options.models.front().gpus.size()),
      router_(OpenRouter(options.nodes)),
      nodes_(options.nodes.count - 1) {
  orders_.set_run(DrawRun());
  orders_.set_stop(true);
  *orders_.mutable_engine() = options.models.front().engine;
  orders_.set_hang_timeout_seconds(options.hang_timeout_seconds);
}

bool RemoteNodes::Exchange(Time now) {
  SendOrders(now);
  bool changed = false;
  while (const auto received = router_.Receive(kNoWait)) {
    OnState(received->dealer, received->message, now);
    changed = true;
  }
  for (Node& node : nodes_) {
    if (!node.dealer || now - node.heard < limits_.silence) continue;
    node.dealer.reset();
    node.loss = fmt::format("was silent for {:g} s", ToSeconds(limits_.silence));
    changed = true;
  }
  return changed;
}

std::string RemoteNodes::Missing() const {
  std::vector<size_t> missing;
  for (size_t i = 0; i < nodes_.size(); ++i) {
    if (!HasModel(nodes_[i])) missing.push_back(i + 1);
  }
  if (missing.empty()) return "";
  return fmt::format("node{} {}", missing.size() > 1 ? "s" : "", fmt::join(missing, ", "));
}

bool RemoteNodes::CanStart() const {
  return std::ranges::all_of(nodes_, [&](const Node& node) {
    return HasModel(node) && node.state.run() == orders_.run() &&
           std::ranges::all_of(node.state.ranks(), &proto::ProcessState::gone);
  });
}

void RemoteNodes::Start(uint32_t incarnation) {
  orders_.set_run(DrawRun());
  orders_.set_stop(false);
  orders_.set_incarnation(incarnation);
  for (Node& node : nodes_) node.loss.reset();
}

std::vector<proto::ProcessState> RemoteNodes::Ranks() const {
  std::vector<proto::ProcessState> ranks(nodes_.size() * ranks_per_node_);
  for (size_t i = 0; i < ranks.size(); ++i) {
    const Node& node = nodes_[i / ranks_per_node_];
    const int place = static_cast<int>(i % ranks_per_node_);
    if (node.state.run() == orders_.run()) {
      ranks[i].set_gone(true);  // Unless it was started.
      if (place < node.state.ranks_size()) ranks[i] = node.state.ranks(place);
    }
    if (!node.loss) continue;
    ranks[i].set_gone(true);
    *ranks[i].mutable_fault() = MakeFault(
        proto::Fault::NODE_LOST, fmt::format("node {} {}", i / ranks_per_node_ + 1, *node.loss));
  }
  return ranks;
}

void RemoteNodes::End(const std::string& error) {
  std::set<uint32_t> present;
  for (const Node& node : nodes_) {
    if (node.dealer) present.insert(*node.dealer);
  }
  for (const uint32_t dealer : present) {
    SendEnd(dealer, error.empty() ? "" : "node 0 has stopped: " + error);
  }
  // Closing the socket at once could cut that message off.
  const auto deadline = std::chrono::steady_clock::now() + kFarewellPatience;
  while (!present.empty() && std::chrono::steady_clock::now() < deadline) {
    const auto received = router_.Receive(std::chrono::milliseconds(50));
    if (received && received->message.leaving()) present.erase(received->dealer);
  }
}

void RemoteNodes::SendOrders(Time now) {
  const std::string orders = orders_.SerializeAsString();
  for (Node& node : nodes_) {
    if (!node.dealer || (node.told == orders && now < node.next_beat)) continue;
    router_.Send(*node.dealer, orders_);
    node.told = orders;
    node.next_beat = now + limits_.beat / 2;  // The caller comes by once a beat at least.
  }
}

void RemoteNodes::SendEnd(uint32_t dealer, const std::string& error) {
  proto::NodeOrders orders;
  orders.set_end(error);
  router_.Send(dealer, orders);
}

void RemoteNodes::OnState(uint32_t dealer, const proto::NodeState& state, Time now) {
  const std::optional<std::string> refusal = WhyRefuse(dealer, state);
  if (refusal && !state.leaving()) {
    LOG(WARNING) << "Refused node " << state.node_rank() << ": " << *refusal;
    SendEnd(dealer, "node 0 refuses this node: " + *refusal);
  }
  if (!refusal && !state.model_fault().empty()) {
    throw Error("node {} cannot go on: {}", state.node_rank(), state.model_fault());
  }
  if (refusal || state.leaving()) {
    for (Node& node : nodes_) {
      if (node.dealer != dealer) continue;
      node.dealer.reset();
      node.loss = "has left";
    }
    return;
  }
  Node& node = nodes_[state.node_rank() - 1];
  if (node.dealer != dealer) {
    if (node.dealer) replaced_.insert(*node.dealer);
    if (!node.loss) node.loss = "has started again";
    node.dealer = dealer;
    node.told.clear();
    LOG(INFO) << "Node " << state.node_rank() << " has joined from " << state.own_host();
    try {
      if (state.node_rank() == 1) own_host_ = FindRoute(state.own_host()).local;
    } catch (const Error& error) {
      throw Error("cannot reach node 1 at {}: {}", state.own_host(), error.what());
    }
  }
  node.state = state;
  node.heard = now;
}

std::optional<std::string> RemoteNodes::WhyRefuse(uint32_t dealer,
                                                  const proto::NodeState& state) const {
  const auto differs = [](std::string_view what, const auto& theirs, const auto& ours) {
    return fmt::format("its {} is {}, but node 0's is {}", what, theirs, ours);
  };
  const proto::ParallelOptions& parallel = orders_.engine().parallel();
  if (state.build_id() != BuildId()) return differs("build", state.build_id(), BuildId());
  if (state.num_nodes() != nodes_.size() + 1) {
    return differs("--nnodes", state.num_nodes(), nodes_.size() + 1);
  }
  if (state.node_rank() == 0 || state.node_rank() > nodes_.size()) {
    return "its --node-rank is out of range";
  }
  const uint32_t stages = std::max(parallel.stages(), 1U);
  if (const uint32_t theirs = std::max(state.parallel().stages(), 1U); theirs != stages) {
    return differs("--pp-size", theirs, stages);
  }
  if (state.parallel().size() != parallel.size()) {
    return differs(parallel.automatic() ? "number of ranks" : "--tp-size",
                   state.parallel().size() / stages, parallel.size() / stages);
  }
  if (state.parallel().expert_parallel() != parallel.expert_parallel()) {
    return differs("--enable-expert-parallel", state.parallel().expert_parallel(),
                   parallel.expert_parallel());
  }
  if (model_digest_ && state.has_model_digest() && state.model_digest() != *model_digest_) {
    return "its model's config.json or weights differ from node 0's; check --model and --revision";
  }
  if (replaced_.contains(dealer)) {
    return fmt::format("another node has joined with --node-rank {}", state.node_rank());
  }
  return std::nullopt;
}

bool RemoteNodes::HasModel(const Node& node) const {
  return node.dealer && node.state.has_model_digest() && node.state.model_digest() == model_digest_;
}

}  // namespace sluice
