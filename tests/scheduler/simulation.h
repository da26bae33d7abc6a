#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "scheduler/scheduler.h"
#include "tests/scheduler/simulated_model.h"

namespace sluice {

// `count` tokens that differ from those of any other `kind` from the first one on.
TokenList MakeTokens(int kind, int count);
TokenList operator+(TokenList first, const TokenList& second);
// A greedy request whose seed is its id.
proto::Submit MakeSubmit(uint64_t id, const TokenList& prompt, int max_tokens);
// Pins one pool.
proto::Resize MakeResize(uint64_t number, uint32_t group, uint32_t blocks);

// A request as its client sees it.
struct Client {
  proto::Submit submit;
  Reply reply;
  int cached_tokens = 0;
  std::optional<proto::Failure> failure;
  bool cancelled = false;

  bool open() const {
    return !cancelled && !failure && reply.finish_reason == proto::FINISH_REASON_NONE;
  }
};

// A scheduler between a simulated model and clients.
class Simulation {
 public:
  // Step() keeps up to `depth` steps in flight.
  explicit Simulation(const Capacity& capacity, int depth = 2);

  const Client& Submit(const proto::Submit& submit, std::unique_ptr<TokenFilter> filter = nullptr);
  void Cancel(uint64_t id);
  // Plans a step and runs it. Nothing if there was none to plan. One with masks commits those
  // that they depend on.
  std::optional<proto::StepPlan> Launch();
  void Commit();
  // Launches a step if it may and can, and otherwise commits one.
  void Step();
  void RunUntilIdle();
  const Client& Run(const proto::Submit& submit);

  // Expects each finished reply to equal the reference, and any other to be the start of it.
  void ExpectReferenceReplies() const;

  // When the last step that is committed ended. A step passes through the stages in turn, each of
  // which takes its share of a time for reading the weights, and of a tick for each token.
  double ticks() const { return now_; }
  Scheduler& scheduler() { return scheduler_; }
  SimulatedModel& model() { return model_; }
  const std::map<uint64_t, Client>& clients() const { return clients_; }

 private:
  void Time(const proto::StepPlan& plan);
  void DeliverOutputs();

  Capacity capacity_;
  int depth_;
  Scheduler scheduler_;
  SimulatedModel model_;
  std::deque<proto::StepResult> in_flight_;
  double now_ = 0;
  std::vector<double> stage_ends_;  // Of the last step that each stage has.
  std::deque<double> step_ends_;    // Of those in flight.
  std::map<uint64_t, Client> clients_;
};

}  // namespace sluice
