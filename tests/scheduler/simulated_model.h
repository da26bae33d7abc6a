#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "proto/cache_groups.h"
#include "proto/sequence.pb.h"
#include "proto/step.pb.h"
#include "tests/scheduler/simulated_memory.h"

namespace sluice {

using TokenList = std::vector<int32_t>;

// The sizes of a simulated engine. With `num_states`, the model is a hybrid. With `window`, it has
// windows for all sequences and one step.
struct Capacity {
  struct Elastic {
    int step = 0;  // 0 for a pool of a fixed size.
    int idle = 0;
  };

  struct Share {
    int bytes = 0;  // Of a block. 0 for a pool that does not trade.
    int step = 1;
  };

  // As proto::Speculation.
  struct Drafters {
    bool mtp = false;
    bool lookup = false;
    int draft_tokens = 0;
    int max_round_tokens = 32;
  };

  int num_blocks = 256;
  int max_sequences = 8;
  int max_step_tokens = 512;
  int max_logit_rows = 32;
  int num_states = 0;
  int window = 0;
  int vocab_size = 1000;
  std::array<Elastic, 5> elastic = {};  // By the index of the group.
  int long_block_tokens = 0;            // Adds a second group that retains everything.
  int second_window = 0;                // Adds a window group with blocks of two pages.
  // If set, a window group has only this many blocks beyond the least.
  std::optional<int> spare_window_blocks;
  Drafters speculation;
  int percent_right = 75;  // Of the model's drafts.
  // What each draft, and each pass that makes some, adds to a step's one second.
  double draft_seconds = 0.02;
  double pass_seconds = 0.05;
  std::array<int, 5> host_blocks = {};  // By the index of the group.
  int transfer_steps = 0;               // See SimulatedMemory.
  std::array<Share, 5> shares = {};     // By the index of the group.
  int stages = 1;
  int least_chunk_tokens = 16;  // As in proto::Pipeline.
};

proto::ModelLimits MakeLimits(const Capacity& capacity);

// All that a request was told.
struct Reply {
  std::vector<float> prompt_logprobs;
  TokenList tokens;
  std::vector<float> logprobs;
  proto::FinishReason finish_reason = proto::FINISH_REASON_NONE;
};

// The request run alone, token by token, with no blocks and no cache.
Reply ReferenceReply(const proto::Submit& submit, int vocab_size);

// Runs plans on a model whose logits are a hash of what it reads from its KV blocks, its recurrent
// state and its slot, so that one wrong block changes the reply. It throws std::logic_error at a
// plan that breaks the limits or the contract of step.proto.
class SimulatedModel {
 public:
  explicit SimulatedModel(const Capacity& capacity);

  proto::StepResult Run(const proto::StepPlan& plan);

  // The next span computes NaNs, which spread to all that is computed from them.
  void InjectFault() { pending_fault_ = ++num_faults_; }
  // The next step computes garbage, and so does every one that is planned before its commit.
  void DiscardNextStep() { discard_next_ = true; }
  // The result of step `number` is committed: no request may start from a fault that it reported.
  void NoteCommitted(uint64_t number);

  // The seed tells which request holds a slot.
  uint64_t SeedOf(uint32_t slot) const { return slots_.at(slot).sampling.seed(); }
  int tokens_computed() const { return tokens_computed_; }
  double seconds() const { return seconds_; }
  // As Engine::Drafts.
  const TokenList& masked_drafts() const { return masked_drafts_; }
  const SimulatedMemory& memory() const { return memory_; }

 private:
  using Value = SimulatedValue;

  struct Slot {
    proto::Sampling sampling;
    uint64_t history = 0;
    int32_t latest_sample = -1;
    // Of its span, if the step before was a round.
    TokenList tokens;
    std::vector<Value> logits;
  };

  void CheckLimits(const proto::StepPlan& plan) const;
  void CheckSpan(const proto::Span& span) const;
  void CheckSpansAreIndependent(const google::protobuf::RepeatedPtrField<proto::Span>& spans) const;
  void SetUpSlot(const proto::Span& span);
  Value& Cell(const proto::Span& span, int group, int position);
  TokenList TokensOf(const proto::Span& span);
  std::vector<Value> Forward(const proto::Span& span, const TokenList& tokens, bool tentative);
  void Attend(const proto::Span& span, int group, std::vector<Value>& logits);
  void Recur(const proto::Span& span, int group, const TokenList& tokens,
             std::vector<Value>& logits, bool tentative);
  void Replay(const proto::Span& kept);
  proto::SpanResult RunRoundSpan(const proto::Span& span, uint64_t number);
  proto::SpanResult WriteGarbage(const proto::Span& span);
  proto::SpanResult RunSpan(const proto::Span& span, uint64_t number);

  Capacity capacity_;
  proto::ModelLimits limits_;
  SimulatedMemory memory_;
  std::vector<Slot> slots_;
  int tokens_computed_ = 0;
  double seconds_ = 0;
  TokenList masked_drafts_;
  int num_faults_ = 0;
  int pending_fault_ = 0;
  std::map<uint64_t, std::set<int>> faults_by_step_;
  std::set<int> reported_faults_;
  bool discard_next_ = false;
  std::optional<uint64_t> discarded_;  // The latest such step, until it is committed.
};

}  // namespace sluice
