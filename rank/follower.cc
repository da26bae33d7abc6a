#include "rank/follower.h"

#include <algorithm>
#include <thread>

#include "rank/dealer_number.h"

namespace sluice {

Follower::Follower(const proto::WorkerLaunch& launch)
    : rank_(static_cast<int>(launch.index())),
      own_host_(launch.rank_links().own_host()),
      leader_(launch.rank_links().leader_address(), launch.rank_links().secret(),
              DealerNumber(launch.incarnation(), launch.index())) {}

std::vector<std::string> Follower::Exchange(const std::string& own) {
  proto::ToLeader message;
  message.set_exchange(own);
  leader_.Send(message);
  std::optional<proto::ToFollower> answer;
  while (!answer) answer = leader_.Receive(kForever);
  return {answer->exchanged().values().begin(), answer->exchanged().values().end()};
}

void Follower::Send(proto::ToLeader message, const Engine& engine) {
  if (auto experts = engine.experts()) *message.mutable_experts() = std::move(*experts);
  leader_.Send(message);
}

void Follower::ReportDone(const Engine& engine) {
  proto::ToLeader message;
  message.mutable_done();
  Send(std::move(message), engine);
}

void Follower::Obey(const proto::ToFollower& call, Engine& engine) {
  if (call.has_launch()) {
    engine.Launch(call.launch());
    if (std::ranges::none_of(call.launch().spans(), &proto::Span::masked)) ++steps_under_way_;
  } else if (call.has_sample()) {
    const auto& masks = call.sample().masks();
    engine.Sample({masks.data(), static_cast<size_t>(masks.size())});
    ++steps_under_way_;
  } else if (call.has_limit_expert_slots()) {
    const auto& limit = call.limit_expert_slots();
    engine.LimitExpertSlots(limit.has_slots() ? std::optional(limit.slots()) : std::nullopt);
    ReportDone(engine);
  }
}

// It spins while its device works, as CUDA's own wait would.
void Follower::Turn(Engine& engine, SupervisorLink& supervisor) {
  if (steps_under_way_ > 0 && engine.OldestFinished()) {
    supervisor.BeginTurn();
    proto::ToLeader message;
    *message.mutable_collected() = engine.Collect();
    --steps_under_way_;
    return Send(std::move(message), engine);
  }
  if (steps_under_way_ == 0) supervisor.BeginWait();
  const auto call = leader_.Receive(steps_under_way_ > 0 ? kNoWait : kForever);
  if (!call) return std::this_thread::yield();
  supervisor.BeginTurn();
  Obey(*call, engine);
}

}  // namespace sluice
