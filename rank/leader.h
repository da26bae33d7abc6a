// Rank 0's side of a model that is divided among ranks.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "common/peer_socket.h"
#include "engine/engine.h"
#include "kernels/collectives.h"
#include "proto/rank.pb.h"

namespace sluice {

// It waits for the other ranks without limit: if one dies or hangs, the supervisor ends them all.
class Followers final : public Peers {
 public:
  explicit Followers(const proto::WorkerLaunch& launch);

  int rank() const override { return 0; }
  std::string own_host() const override { return own_host_; }
  std::vector<std::string> Exchange(const std::string& own) override;

  struct Received {
    uint32_t rank = 0;
    proto::ToLeader message;
  };

  void Send(uint32_t rank, const proto::ToFollower& message);
  void SendToAll(const proto::ToFollower& message);
  std::optional<Received> Receive(std::chrono::milliseconds timeout);

 private:
  uint32_t size_;
  uint32_t incarnation_;
  std::string own_host_;
  RouterSocket<proto::ToLeader, proto::ToFollower> router_;
};

// Has every rank make the calls that it makes of rank 0's engine.
class LeadingEngine final : public Engine {
 public:
  // Waits until the others have loaded.
  LeadingEngine(std::unique_ptr<Engine> own, Followers& followers);

  const proto::ModelLimits& limits() const override { return limits_; }
  void Launch(const proto::StepPlan& plan) override;
  std::vector<int32_t> Drafts() override { return own_->Drafts(); }
  void Sample(std::span<const uint32_t> masks) override;
  bool OldestFinished() override;
  proto::StepResult Collect() override;
  // Those of each stage's first rank, together. The stages share a limit in proportion.
  std::optional<proto::ExpertReport> experts() const override;
  std::vector<proto::ExpertReport> experts_by_rank() const override;
  void LimitExpertSlots(std::optional<uint32_t> slots) override;

 private:
  // What another rank has said.
  struct Heard {
    std::deque<proto::StepResult> results;
    proto::ExpertReport experts;
    bool done = false;
  };

  // False if nothing came in time.
  bool Listen(std::chrono::milliseconds timeout);
  void AwaitDone();
  bool AllHaveResults() const;
  std::vector<proto::ExpertReport> ExpertsByStage() const;

  std::unique_ptr<Engine> own_;
  Followers& followers_;
  proto::ModelLimits limits_;
  uint32_t stage_size_;
  uint32_t sampler_;          // The last stage's first rank.
  std::vector<Heard> heard_;  // From rank 1 on.
};

}  // namespace sluice
