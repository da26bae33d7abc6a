#include "tests/scheduler/simulated_model.h"

#include <algorithm>
#include <utility>

namespace sluice {
namespace {

uint64_t Mix(uint64_t hash, uint64_t value) {
  uint64_t x = (hash + 0x9E3779B97F4A7C15) * 0xBF58476D1CE4E5B9 + value;
  x = (x ^ (x >> 29)) * 0x94D049BB133111EB;
  return x ^ (x >> 32);
}

void Absorb(SimulatedValue& sum, const SimulatedValue& other) {
  sum.hash = Mix(sum.hash, other.hash);
  if (sum.fault == 0) sum.fault = other.fault;
}

bool HasPenalty(const proto::Sampling& sampling) { return sampling.presence_penalty() != 0; }

float Logprob(uint64_t logits, int32_t token) {
  return -static_cast<float>(Mix(logits, token) % (1 << 20));
}

int32_t Draw(uint64_t logits, const proto::Sampling& sampling, uint64_t history, int vocab_size) {
  if (HasPenalty(sampling)) logits = Mix(logits, history);
  if (sampling.temperature() > 0) logits = Mix(logits, sampling.seed());
  return static_cast<int32_t>(logits % vocab_size);
}

int Drafts(const proto::Span& span) {
  return span.draft_ids_size() + static_cast<int>(span.model_drafts());
}
int Length(const proto::Span& span) { return std::max(span.token_ids_size(), 1) + Drafts(span); }

// Which spans of a step use each block of one pool.
class Accesses {
 public:
  void Note(int32_t block, int span, bool writes) {
    Use& use = uses_.try_emplace(block, Use{.first_span = span}).first->second;
    use.shared |= use.first_span != span;
    use.written |= writes;
    Require(!(use.shared && use.written), "what one span writes, no other in the step uses");
  }

 private:
  struct Use {
    int first_span;
    bool shared = false;
    bool written = false;
  };
  std::map<int32_t, Use> uses_;
};

int NumBlocks(const Capacity& capacity, const proto::ModelLimits& limits, int index) {
  const proto::CacheGroup& group = limits.cache_groups(index);
  if (HoldsStates(group)) return capacity.num_states;
  if (group.window() == 0) return BlocksFor(group, limits.max_context());
  const int held = WindowBlocksHeld(group, ResumeAlignment(limits));
  return capacity.spare_window_blocks
             ? held + *capacity.spare_window_blocks
             : capacity.max_sequences * held + BlocksFor(group, capacity.max_step_tokens);
}

// What each group has so far becomes its share.
void AddShares(const Capacity& capacity, proto::ModelLimits& limits) {
  uint64_t spare = 0;
  for (int index = 0; proto::CacheGroup& group : *limits.mutable_cache_groups()) {
    const auto [bytes, step] = capacity.shares.at(index++);
    if (bytes == 0) continue;
    const int least = HoldsStates(group)   ? 3
                      : group.window() > 0 ? WindowBlocksHeld(group, ResumeAlignment(limits))
                                           : 1;
    group.set_bytes_per_block(bytes);
    group.mutable_share()->set_blocks(group.num_blocks());
    group.mutable_share()->set_least_blocks(least);
    group.mutable_share()->set_step_blocks(step);
    spare += uint64_t{group.num_blocks() - least} * bytes;
  }
  for (proto::CacheGroup& group : *limits.mutable_cache_groups()) {
    if (group.has_share())
      group.set_num_blocks(group.share().least_blocks() + spare / group.bytes_per_block());
    if (HoldsStates(group))
      limits.set_max_sequences(std::min(limits.max_sequences(), group.num_blocks() - 2));
  }
}

}  // namespace

proto::ModelLimits MakeLimits(const Capacity& capacity) {
  proto::ModelLimits limits;
  limits.set_vocab_size(capacity.vocab_size);
  limits.set_max_context(capacity.num_blocks * kPageTokens);
  limits.set_max_model_len(limits.max_context());
  limits.set_max_sequences(capacity.max_sequences);
  limits.set_max_step_tokens(capacity.max_step_tokens);
  limits.set_max_logit_rows(capacity.max_logit_rows);
  limits.set_max_steps_in_flight(std::max(capacity.stages, 2));
  if (capacity.stages > 1) {
    limits.mutable_pipeline()->set_stages(capacity.stages);
    limits.mutable_pipeline()->set_least_chunk_tokens(capacity.least_chunk_tokens);
  }
  if (const Capacity::Drafters& drafters = capacity.speculation; drafters.mtp || drafters.lookup) {
    proto::Speculation& speculation = *limits.mutable_speculation();
    speculation.set_mtp(drafters.mtp);
    speculation.set_lookup(drafters.lookup);
    speculation.set_draft_tokens(drafters.draft_tokens);
    speculation.set_max_round_tokens(drafters.max_round_tokens);
  }
  const auto add = [&](proto::CacheGroup::Retention retention, int tokens, int window = 0) {
    proto::CacheGroup& group = *limits.add_cache_groups();
    group.set_retention(retention);
    group.set_tokens_per_block(tokens);
    group.set_window(window);
  };
  add(proto::CacheGroup::EVERYTHING, kPageTokens);
  if (capacity.num_states > 0) {
    add(proto::CacheGroup::CHECKPOINTS, 0);
    limits.set_max_segments(capacity.max_sequences + 8);
  }
  if (capacity.window > 0) add(proto::CacheGroup::WINDOW, kPageTokens, capacity.window);
  if (capacity.long_block_tokens > 0)
    add(proto::CacheGroup::EVERYTHING, capacity.long_block_tokens);
  if (capacity.second_window > 0)
    add(proto::CacheGroup::WINDOW, 2 * kPageTokens, capacity.second_window);
  for (int index = 0; index < limits.cache_groups_size(); ++index) {
    limits.mutable_cache_groups(index)->set_num_blocks(NumBlocks(capacity, limits, index));
    limits.mutable_cache_groups(index)->set_host_blocks(capacity.host_blocks.at(index));
    const auto [step, idle] = capacity.elastic.at(index);
    if (step == 0) continue;
    proto::Elasticity& elasticity = *limits.mutable_cache_groups(index)->mutable_elasticity();
    elasticity.set_step_blocks(step);
    elasticity.set_idle_blocks(idle);
  }
  AddShares(capacity, limits);
  return limits;
}

// Attention and the recurrent state both come to the hash of all tokens so far, so a hybrid gives
// the same reply as a dense model.
Reply ReferenceReply(const proto::Submit& submit, int vocab_size) {
  Reply reply;
  uint64_t hash = 0;
  for (int i = 0; i < submit.prompt_ids_size(); ++i) {
    const int32_t token = submit.prompt_ids(i);
    if (i > 0 && submit.score_prompt()) reply.prompt_logprobs.push_back(Logprob(hash, token));
    hash = Mix(hash, token);
  }
  const auto& stops = submit.stop_token_ids();
  reply.finish_reason = proto::FINISH_REASON_LENGTH;
  while (reply.tokens.size() < submit.max_tokens()) {
    const int32_t token = Draw(hash, submit.sampling(), hash, vocab_size);
    reply.tokens.push_back(token);
    if (submit.sampling().has_top_logprobs()) reply.logprobs.push_back(Logprob(hash, token));
    hash = Mix(hash, token);
    if (std::count(stops.begin(), stops.end(), token) > 0) {
      reply.finish_reason = proto::FINISH_REASON_STOP;
      break;
    }
  }
  return reply;
}

SimulatedModel::SimulatedModel(const Capacity& capacity)
    : capacity_(capacity),
      limits_(MakeLimits(capacity)),
      memory_(limits_, capacity.transfer_steps),
      slots_(capacity.max_sequences) {}

proto::StepResult SimulatedModel::Run(const proto::StepPlan& plan) {
  CheckLimits(plan);
  CheckSpansAreIndependent(plan.spans());
  CheckSpansAreIndependent(plan.kept());
  for (const proto::Span& kept : plan.kept()) Replay(kept);
  for (Slot& slot : slots_) slot.tokens.clear();
  masked_drafts_.clear();
  proto::StepResult result;
  result.set_number(plan.number());
  memory_.Prepare(plan);
  result.set_transferred(memory_.transferred());
  if (std::exchange(discard_next_, false)) {
    discarded_ = plan.number();
    result.set_discarded(true);
  }
  int drafts = 0;
  uint32_t passes = 0;
  for (const proto::Span& span : plan.spans()) {
    if (span.has_setup()) SetUpSlot(span);
    tokens_computed_ += Length(span);
    *result.add_spans() = discarded_     ? WriteGarbage(span)
                          : plan.round() ? RunRoundSpan(span, plan.number())
                                         : RunSpan(span, plan.number());
    drafts += Drafts(span);
    passes = std::max(passes, span.model_drafts());
  }
  result.set_seconds(1 + drafts * capacity_.draft_seconds + passes * capacity_.pass_seconds);
  seconds_ += result.seconds();
  return result;
}

void SimulatedModel::NoteCommitted(uint64_t number) {
  reported_faults_.merge(faults_by_step_[number]);
  if (discarded_ == number) discarded_.reset();
}

void SimulatedModel::CheckLimits(const proto::StepPlan& plan) const {
  uint32_t tokens = 0;
  uint32_t rows = 0;
  std::vector<uint32_t> segments(limits_.cache_groups_size());
  std::set<uint32_t> slots;
  std::set<uint32_t> passes;
  for (const proto::Span& span : plan.spans()) {
    CheckSpan(span);
    Require(plan.round() ? span.token_ids_size() <= 1 && span.sample() && Drafts(span) <= kMaxDrafts
                         : Drafts(span) == 0,
            "drafts follow the decodes of a round");
    if (span.model_drafts() > 0) passes.insert(span.model_drafts());
    Require(slots.insert(span.slot()).second, "a slot has one span at most");
    tokens += Length(span);
    rows += span.score_ids_size() + (span.sample() ? 1 : 0);
    for (int i = 0; i < span.groups_size(); ++i) segments[i] += span.groups(i).segments_size();
  }
  Require(tokens > 0 || !plan.pool_sizes().empty() || !plan.kept().empty() ||
              plan.has_before_moves() || plan.has_before_spans(),
          "a step does something");
  Require(!plan.round() || tokens <= limits_.speculation().max_round_tokens(), "max_round_tokens");
  Require(passes.size() <= 1, "all spans take as many of the model's drafts");
  Require(tokens <= limits_.max_step_tokens(), "max_step_tokens");
  Require(rows <= limits_.max_logit_rows(), "max_logit_rows");
  Require(std::ranges::max(segments) <= limits_.max_segments(), "max_segments");
}

void SimulatedModel::CheckSpan(const proto::Span& span) const {
  const int start = static_cast<int>(span.position());
  Require(span.slot() < limits_.max_sequences(), "max_sequences");
  Require(capacity_.stages == 1 || !span.token_ids().empty(), "the first stage knows every token");
  Require(span.score_ids_size() <= Length(span), "each score has a token");
  Require(span.groups_size() == limits_.cache_groups_size(), "a span uses every group");
  for (int index = 0; const proto::GroupUse& use : span.groups()) {
    const proto::CacheGroup& group = limits_.cache_groups(index++);
    if (!HoldsStates(group)) {
      Require(use.blocks_size() ==
                  BlocksFor(group, start + Length(span)) - FirstVisibleBlock(group, start),
              "blocks are those that the span sees");
      const std::set distinct(use.blocks().begin(), use.blocks().end());
      Require(std::ssize(distinct) == use.blocks_size(), "no block is listed twice");
      continue;
    }
    int length = 0;
    for (int i = 0; i < use.segments_size(); ++i) {
      const proto::Segment& segment = use.segments(i);
      Require(segment.length() > 0, "a segment has tokens");
      Require(i == 0 || segment.from_state() == use.segments(i - 1).to_state(), "segments chain");
      length += static_cast<int>(segment.length());
    }
    Require(length == Length(span), "segments cover the span");
  }
}

void SimulatedModel::CheckSpansAreIndependent(
    const google::protobuf::RepeatedPtrField<proto::Span>& spans) const {
  for (int index = 0; index < limits_.cache_groups_size(); ++index) {
    const proto::CacheGroup& group = limits_.cache_groups(index);
    Accesses accesses;
    for (int i = 0; i < spans.size(); ++i) {
      const int start = static_cast<int>(spans[i].position());
      const proto::GroupUse& use = spans[i].groups(index);
      for (int block = FirstVisibleBlock(group, start); const int32_t id : use.blocks())
        accesses.Note(id, i, ++block * static_cast<int>(group.tokens_per_block()) > start);
      for (const proto::Segment& segment : use.segments()) {
        accesses.Note(segment.from_state(), i, false);
        accesses.Note(segment.to_state(), i, true);
      }
    }
  }
}

void SimulatedModel::SetUpSlot(const proto::Span& span) {
  Slot& slot = slots_[span.slot()];
  slot = {.sampling = span.setup().sampling()};
  for (const int32_t token : span.setup().history()) slot.history = Mix(slot.history, token);
  for (int position = 0; position < static_cast<int>(span.position()); ++position) {
    Require(!reported_faults_.contains(Cell(span, 0, position).fault),
            "no request starts from pages that are known to hold a NaN");
  }
}

SimulatedModel::Value& SimulatedModel::Cell(const proto::Span& span, int group, int position) {
  const proto::CacheGroup& spec = limits_.cache_groups(group);
  const int tokens = static_cast<int>(spec.tokens_per_block());
  const int first = FirstVisibleBlock(spec, static_cast<int>(span.position()));
  return memory_.At(group, span.groups(group).blocks(position / tokens - first), position % tokens);
}

TokenList SimulatedModel::TokensOf(const proto::Span& span) {
  TokenList tokens(span.token_ids().begin(), span.token_ids().end());
  if (tokens.empty()) tokens.push_back(slots_[span.slot()].latest_sample);
  Require(tokens[0] >= 0, "a slot's latest sample exists when a span stands for it");
  tokens.insert(tokens.end(), span.draft_ids().begin(), span.draft_ids().end());
  if (span.model_drafts() == 0) return tokens;
  uint64_t hash = 0;
  for (int position = 0; position < static_cast<int>(span.position()); ++position)
    hash = Mix(hash, Cell(span, 0, position).hash);
  while (tokens.size() <= span.model_drafts()) {
    hash = Mix(hash, tokens.back());
    const int wrong = static_cast<int>(Mix(hash, 1) % 100) < capacity_.percent_right ? 0 : 1;
    tokens.push_back(
        (Draw(hash, slots_[span.slot()].sampling, hash, capacity_.vocab_size) + wrong) %
        capacity_.vocab_size);
  }
  return tokens;
}

// The logits after each of the span's tokens.
std::vector<SimulatedModel::Value> SimulatedModel::Forward(const proto::Span& span,
                                                           const TokenList& tokens,
                                                           bool tentative) {
  int position = 0;
  Value attention{.fault = std::exchange(pending_fault_, 0)};
  while (position < static_cast<int>(span.position())) Absorb(attention, Cell(span, 0, position++));
  std::vector<Value> logits;
  for (const int32_t token : tokens) {
    Value& entry = Cell(span, 0, position++);
    entry = {.hash = static_cast<uint64_t>(token), .fault = attention.fault};
    Absorb(attention, entry);
    logits.push_back(attention);
  }
  for (int group = 1; group < span.groups_size(); ++group) {
    if (HoldsStates(limits_.cache_groups(group))) {
      Recur(span, group, tokens, logits, tentative);
    } else {
      Attend(span, group, logits);
    }
  }
  return logits;
}

void SimulatedModel::Recur(const proto::Span& span, int group, const TokenList& tokens,
                           std::vector<Value>& logits, bool tentative) {
  size_t row = 0;
  for (const proto::Segment& segment : span.groups(group).segments()) {
    const int32_t from = segment.from_state();
    Value state = from == kZeroState ? Value{} : memory_.At(group, from);
    for (uint32_t i = 0; i < segment.length(); ++i, ++row) {
      Absorb(state, {.hash = static_cast<uint64_t>(tokens[row]), .fault = logits[row].fault});
      Require(state.hash == logits[row].hash, "the state is that of the tokens in the KV blocks");
      logits[row] = state;
    }
    if (!tentative) memory_.At(group, segment.to_state()) = state;
  }
}

// Beyond the first group, a cell is the hash of all tokens up to its own, so no other sequence's
// can pass for it.
void SimulatedModel::Attend(const proto::Span& span, int group, std::vector<Value>& logits) {
  const int start = static_cast<int>(span.position());
  const int window = static_cast<int>(limits_.cache_groups(group).window());
  Value prefix;
  int fault = 0;
  for (int position = 0; position < start; ++position) {
    Absorb(prefix, Cell(span, 0, position));
    if (window > 0 && position <= start - window) continue;
    const Value& cell = Cell(span, group, position);
    Require(cell.hash == prefix.hash, "every group holds the tokens that the first does");
    fault = std::max(fault, cell.fault);
  }
  int position = start;
  for (Value& row : logits) {
    if (row.fault == 0) row.fault = fault;
    Cell(span, group, position++) = row;
  }
}

proto::SpanResult SimulatedModel::WriteGarbage(const proto::Span& span) {
  const int start = static_cast<int>(span.position());
  for (int group = 0; group < span.groups_size(); ++group) {
    for (const proto::Segment& segment : span.groups(group).segments())
      memory_.At(group, segment.to_state()) = SimulatedMemory::kGarbage;
    if (HoldsStates(limits_.cache_groups(group))) continue;
    for (int position = start; position < start + Length(span); ++position)
      Cell(span, group, position) = SimulatedMemory::kGarbage;
  }
  Slot& slot = slots_[span.slot()];
  slot.latest_sample = -1;
  slot.history = SimulatedMemory::kGarbage.hash;

  if (span.masked()) masked_drafts_.resize(masked_drafts_.size() + Drafts(span));

  proto::SpanResult result;
  for (int i = 0; i < span.score_ids_size(); ++i) result.add_scores();
  if (span.sample()) result.add_token_ids(0);
  result.set_non_finite(start % 2 == 0);
  return result;
}

void SimulatedModel::Replay(const proto::Span& kept) {
  CheckSpan(kept);
  Slot& slot = slots_[kept.slot()];
  Require(Length(kept) <= std::ssize(slot.tokens), "what is kept is a part of the round before");
  for (int group = 0; group < kept.groups_size(); ++group)
    Recur(kept, group, slot.tokens, slot.logits, /*tentative=*/false);
  for (const int32_t token : kept.token_ids()) slot.history = Mix(slot.history, token);
}

proto::SpanResult SimulatedModel::RunRoundSpan(const proto::Span& span, uint64_t number) {
  Slot& slot = slots_[span.slot()];
  slot.tokens = TokensOf(span);
  slot.logits = Forward(span, slot.tokens, /*tentative=*/true);
  slot.latest_sample = -1;
  if (span.masked())
    masked_drafts_.insert(masked_drafts_.end(), slot.tokens.begin() + 1, slot.tokens.end());

  proto::SpanResult result;
  uint64_t history = slot.history;
  for (size_t row = 0; row < slot.tokens.size(); ++row) {
    if (row > 0 && result.token_ids(static_cast<int>(row) - 1) != slot.tokens[row]) break;
    const int32_t token = Draw(slot.logits[row].hash, slot.sampling, history, capacity_.vocab_size);
    history = Mix(history, token);
    result.add_token_ids(token);
    if (slot.sampling.has_top_logprobs())
      result.add_logprobs()->set_logprob(Logprob(slot.logits[row].hash, token));
  }
  if (const int fault = slot.logits.front().fault; fault != 0) {
    result.Clear();
    result.set_non_finite(true);
    faults_by_step_[number].insert(fault);
  }
  return result;
}

proto::SpanResult SimulatedModel::RunSpan(const proto::Span& span, uint64_t number) {
  const std::vector<Value> logits = Forward(span, TokensOf(span), /*tentative=*/false);

  proto::SpanResult result;
  for (int i = 0; i < span.score_ids_size(); ++i) {
    result.add_scores()->set_logprob(Logprob(logits[i].hash, span.score_ids(i)));
  }
  const Value& last = logits.back();
  if (span.sample()) {
    Slot& slot = slots_[span.slot()];
    const int32_t token = Draw(last.hash, slot.sampling, slot.history, capacity_.vocab_size);
    slot.latest_sample = token;
    slot.history = Mix(slot.history, token);
    result.add_token_ids(token);
    if (slot.sampling.has_top_logprobs()) {
      result.add_logprobs()->set_logprob(Logprob(last.hash, token));
    }
  }
  if (last.fault != 0 && (span.sample() || span.score_ids_size() > 0)) {
    result.Clear();
    result.set_non_finite(true);
    faults_by_step_[number].insert(last.fault);
  }
  return result;
}

}  // namespace sluice
