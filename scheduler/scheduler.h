#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "proto/control.pb.h"
#include "proto/sequence.pb.h"
#include "proto/step.pb.h"
#include "scheduler/cache/block_pool.h"
#include "scheduler/cache/cache_budget.h"
#include "scheduler/cache/pool_sizes.h"
#include "scheduler/cache/prefix_cache.h"
#include "scheduler/request.h"
#include "scheduler/turns.h"

namespace sluice {

// Decides what each step computes. docs/scheduler.md has the terms and the policies.
class Scheduler {
 public:
  // By the index of the tokenizer worker that they are for.
  using Outputs = std::map<uint32_t, proto::StepOutput>;

  explicit Scheduler(const proto::ModelLimits& limits);

  // Queues a request, or fails it in the outputs. `filter` has been told of its reply_ids.
  void Submit(proto::Submit submit, std::unique_ptr<TokenFilter> filter = nullptr);
  // Takes what a request has asked for with wanted_tiles.
  void AddPixels(proto::Pixels pixels);
  // Ends a request, which gets no further output. An unknown id is ignored.
  void Cancel(uint64_t request_id);
  // Sets the sizes of elastic pools, with the next plan. Expert slots are the engine's.
  void Resize(const proto::Resize& resize);

  // The next step, which the engine must run after all earlier ones, committed or not. Nothing only
  // if the scheduler is idle or has to see a step committed first, a round or a long one, or if
  // every request awaits a mask, pixels, or in a pipeline its own sample.
  std::optional<proto::StepPlan> Plan();
  // What Engine::Sample needs for the latest step, which has masked spans, once MasksAreDue. A
  // request whose mask is late is preempted, and draws that token again. `drafts` are those of
  // Engine::Drafts.
  std::vector<uint32_t> Masks(Tokens drafts = {});
  // Whether no older step holds a token that those masks depend on.
  bool MasksAreDue() const { return in_flight_.size() == 1 || is_pipeline(); }
  // Takes the result of the oldest step in flight.
  void Commit(proto::StepResult result);
  // What Submit, Plan and Commit have had to say since the last call.
  Outputs TakeOutputs();

  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }
  bool idle() const;
  // The number of the last Resize that a committed step has carried out, or that needed no step.
  uint64_t resized() const { return resized_; }
  proto::SchedulerLoad load() const;

 private:
  struct RunningRequest {
    Work work() const { return {request->submit.priority(), request->length() - computed}; }

    std::shared_ptr<Request> request;
    Block slot;
    std::unique_ptr<SequenceCache> cache;
    int computed;            // Tokens that the cache had or that a planned step computes.
    int prefill_tokens;      // As in proto::Span.
    bool prefilled = false;  // A planned step reaches its last known token.
    uint64_t last_step = 0;  // That has a span of it.
    bool sits_out = false;   // Of the step in planning, as it is in another micro-batch.
  };

  // A waiting request with its hit, which stays on the device while this lives.
  struct Candidate {
    std::shared_ptr<Request> request;
    std::unique_ptr<SequenceCache> cache;
    uint64_t restored_by;  // As in SequenceCache.
  };

  // It shares its request, which may end while the span is in flight.
  struct PlannedSpan {
    std::shared_ptr<Request> request;
    int start;
    int end;
    bool sample;
    bool masked;
    // The most of its draws that count: those that had their masks in time.
    int most_draws = 1;
    // In a round. No request is preempted behind one, so it stays valid while the draws count.
    RunningRequest* running = nullptr;
    Drafts drafts;
  };

  struct StepInFlight {
    std::vector<PlannedSpan> spans;
    std::optional<uint64_t> resize;  // The number of the one that takes effect with it.
    bool discarded = false;
    std::optional<RoundShape> shape;  // If its time tells what such a step of decodes costs.
    bool round = false;
    int tokens = 0;
  };

  // The step that is being planned, and the room left in it.
  struct Step {
    proto::StepPlan plan;
    std::vector<PlannedSpan> spans;
    int tokens_left;
    int rows_left;
    int segments_left;
    bool closed = false;  // To new requests.
  };

  void PlanSpans(Step& step);
  bool PlanRound(Step& step);
  void AddRoundSpan(RunningRequest& running, Drafts drafts, Step& step);
  void PlanDecodes(Step& step);
  bool MakeRoomForNextToken(RunningRequest& running, Step& step);
  void PreemptLate(PlannedSpan& span);
  proto::Span& AddSpan(RunningRequest& running, int most_tokens, Step& step);
  void EvictExcess();
  std::optional<proto::StepPlan> Finish(Step step);

  // In micro_batches.cc.
  bool is_pipeline() const { return limits_.has_pipeline(); }
  void DealDecodes();
  int PromptTokensOfStep();
  bool PipelineAllowsRound() const;

  // In admission.cc. With `passed`, they consider only the requests that pass such work.
  void DivideBudget(Step& step);
  CacheBudget::Blocks BlocksToGoOn() const;
  bool PlanAlone(Step& step);
  void FreeSlotForNewParty(const Step& step);
  void PlanPrefills(Step& step);
  RunningRequest* NextInPrefill(const Step& step, const std::optional<Work>& passed);
  std::shared_ptr<Request> FirstWaiting(const std::optional<Work>& passed = std::nullopt);
  Work WorkOf(Request& waiting);
  std::optional<Candidate> NextCandidate(const Step& step, const std::optional<Work>& passed);
  std::optional<Candidate> TryToFit(const std::shared_ptr<Request>& request, const Step& step);
  bool HasPixels(Request& request, int cached);
  void ReleaseHeldHit(const Request& request);
  bool ComputesPrefixOf(const PlannedSpan& span, const Request& request, int cached) const;
  RunningRequest& Admit(Candidate candidate);
  void CountPass(const Request& admitted);

  void DiscardStepsInFlight();
  void CommitSpan(const PlannedSpan& span, proto::SpanResult& result);
  void CommitDraws(const PlannedSpan& span, proto::SequenceOutput& output);
  void Keep(const PlannedSpan& span, Tokens draws);
  proto::SequenceOutput& AddOutput(const proto::Submit& submit);
  void Fail(Request& request, const proto::Failure& failure);
  void End(Request& request);

  void Preempt(std::list<RunningRequest>::iterator running);
  void Release(std::list<RunningRequest>::iterator running);

  proto::ModelLimits limits_;
  PrefixCache cache_;
  CacheBudget budget_;
  PoolSizes pool_sizes_;
  BlockPool slots_;
  std::unordered_map<uint64_t, std::shared_ptr<Request>> requests_;  // Running or waiting.
  std::list<RunningRequest> running_;  // By RunsBefore, at the start of a plan.
  std::vector<std::shared_ptr<Request>> waiting_;
  std::vector<Candidate> restoring_;  // Those of them whose hits are coming from the host.
  std::unordered_map<uint64_t, std::weak_ptr<Party>> parties_;
  uint64_t arrivals_ = 0;
  struct {
    uint64_t arrival = 0;
    int count = 0;
  } passes_;                  // See kMostPasses.
  uint64_t transferred_ = 0;  // As in proto::StepResult.
  uint64_t restored_tokens_ = 0;
  std::deque<StepInFlight> in_flight_;
  Speculator speculator_;
  EncoderCache encoder_cache_;
  google::protobuf::RepeatedPtrField<proto::Span> kept_;  // For the next plan.
  bool next_lacks_blocks_ = false;  // And nobody could pass it, since a request last came or left.
  uint64_t steps_planned_ = 0;
  uint64_t preemptions_ = 0;
  int steps_with_waiters_ = 0;  // In a row, up to kStepsToAwaitLeases.
  std::optional<uint64_t> unplanned_resize_;
  uint64_t resized_ = 0;
  Outputs outputs_;
};

}  // namespace sluice
