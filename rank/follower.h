// A rank other than 0. It decides nothing.
#pragma once

#include "common/peer_socket.h"
#include "common/supervisor_link.h"
#include "engine/engine.h"
#include "kernels/collectives.h"
#include "proto/rank.pb.h"

namespace sluice {

class Follower final : public Peers {
 public:
  explicit Follower(const proto::WorkerLaunch& launch);

  int rank() const override { return rank_; }
  std::string own_host() const override { return own_host_; }
  std::vector<std::string> Exchange(const std::string& own) override;

  // Once the engine is loaded.
  void ReportDone(const Engine& engine);
  // Reports a step that has ended, or makes rank 0's next call of its engine of this one. With no
  // step under way, it waits for that.
  void Turn(Engine& engine, SupervisorLink& supervisor);

 private:
  void Send(proto::ToLeader message, const Engine& engine);
  void Obey(const proto::ToFollower& call, Engine& engine);

  int rank_;
  std::string own_host_;
  DealerSocket<proto::ToFollower, proto::ToLeader> leader_;
  int steps_under_way_ = 0;  // In flight, and not waiting for Sample.
};

}  // namespace sluice
