#include "tests/scheduler/simulation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace sluice {
namespace {

constexpr int kMaxSteps = 100'000;
constexpr double kTicksForWeights = 8;

void Append(const proto::SequenceOutput& output, Client& client) {
  Reply& reply = client.reply;
  EXPECT_TRUE(client.open()) << "output after the end of request " << output.request_id();
  EXPECT_TRUE(output.prompt_logprobs().empty() || reply.tokens.empty());
  for (const auto& score : output.prompt_logprobs())
    reply.prompt_logprobs.push_back(score.logprob());
  for (const auto& score : output.logprobs()) reply.logprobs.push_back(score.logprob());
  reply.tokens.insert(reply.tokens.end(), output.token_ids().begin(), output.token_ids().end());
  reply.finish_reason = output.finish_reason();
  client.cached_tokens = static_cast<int>(output.cached_tokens());
  if (output.has_failure()) client.failure = output.failure();
}

template <class T>
void ExpectStartOf(const std::vector<T>& actual, std::vector<T> expected, bool whole) {
  if (!whole && actual.size() < expected.size()) expected.resize(actual.size());
  EXPECT_EQ(actual, expected);
}

}  // namespace

TokenList MakeTokens(int kind, int count) {
  TokenList tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = (kind + 7 * i) % Capacity().vocab_size;
  return tokens;
}

TokenList operator+(TokenList first, const TokenList& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

proto::Submit MakeSubmit(uint64_t id, const TokenList& prompt, int max_tokens) {
  proto::Submit submit;
  submit.set_request_id(id);
  submit.mutable_prompt_ids()->Add(prompt.begin(), prompt.end());
  submit.set_max_tokens(max_tokens);
  submit.mutable_sampling()->set_seed(id);
  return submit;
}

proto::Resize MakeResize(uint64_t number, uint32_t group, uint32_t blocks) {
  proto::Resize resize;
  resize.set_number(number);
  (*resize.mutable_blocks())[group] = blocks;
  return resize;
}

Simulation::Simulation(const Capacity& capacity, int depth)
    : capacity_(capacity),
      depth_(depth),
      scheduler_(MakeLimits(capacity)),
      model_(capacity),
      stage_ends_(capacity.stages) {}

const Client& Simulation::Submit(const proto::Submit& submit, std::unique_ptr<TokenFilter> filter) {
  Client& client = clients_[submit.request_id()] = {.submit = submit};
  client.reply.tokens.assign(submit.reply_ids().begin(), submit.reply_ids().end());
  scheduler_.Submit(submit, std::move(filter));
  DeliverOutputs();
  return client;
}

void Simulation::Cancel(uint64_t id) {
  scheduler_.Cancel(id);
  clients_.at(id).cancelled = true;
}

std::optional<proto::StepPlan> Simulation::Launch() {
  std::optional<proto::StepPlan> plan = scheduler_.Plan();
  if (plan) in_flight_.push_back(model_.Run(*plan));
  if (plan) Time(*plan);
  if (plan && std::ranges::any_of(plan->spans(), &proto::Span::masked)) {
    while (!scheduler_.MasksAreDue()) Commit();
    scheduler_.Masks(model_.masked_drafts());
  }
  return plan;
}

void Simulation::Time(const proto::StepPlan& plan) {
  double ticks = kTicksForWeights;
  for (const proto::Span& span : plan.spans()) ticks += std::max(span.token_ids_size(), 1);
  double time = now_;
  for (double& end : stage_ends_) time = end = std::max(time, end) + ticks / capacity_.stages;
  step_ends_.push_back(time);
}

void Simulation::Commit() {
  now_ = step_ends_.front();
  step_ends_.pop_front();
  model_.NoteCommitted(in_flight_.front().number());
  scheduler_.Commit(std::move(in_flight_.front()));
  in_flight_.pop_front();
  DeliverOutputs();
}

void Simulation::Step() {
  if (scheduler_.steps_in_flight() < depth_ && Launch()) return;
  if (!in_flight_.empty()) Commit();
}

void Simulation::RunUntilIdle() {
  for (int steps = 0; !scheduler_.idle(); ++steps) {
    if (steps == kMaxSteps) throw std::logic_error("the scheduler never falls idle");
    Step();
  }
  const proto::SchedulerLoad load = scheduler_.load();
  EXPECT_EQ(load.blocks_in_use(), 0);
  EXPECT_EQ(load.running() + load.waiting(), 0);
  for (int index = 0; index < load.pools_size(); ++index) {
    const proto::PoolUse& pool = load.pools(index);
    EXPECT_EQ(pool.running(), 0);
    EXPECT_LE(pool.idle(), pool.size());
    EXPECT_EQ(pool.size(), model_.memory().size(index));
  }
  for (const auto& [id, client] : clients_) EXPECT_FALSE(client.open()) << "request " << id;
}

const Client& Simulation::Run(const proto::Submit& submit) {
  const Client& client = Submit(submit);
  RunUntilIdle();
  return client;
}

void Simulation::ExpectReferenceReplies() const {
  for (const auto& [id, client] : clients_) {
    SCOPED_TRACE(testing::Message() << "request " << id);
    const Reply& actual = client.reply;
    const Reply expected = ReferenceReply(client.submit, capacity_.vocab_size);
    const bool finished = actual.finish_reason != proto::FINISH_REASON_NONE;
    ExpectStartOf(actual.prompt_logprobs, expected.prompt_logprobs, finished);
    ExpectStartOf(actual.tokens, expected.tokens, finished);
    ExpectStartOf(actual.logprobs, expected.logprobs, finished);
    if (finished) {
      EXPECT_EQ(actual.finish_reason, expected.finish_reason);
    }
  }
}

void Simulation::DeliverOutputs() {
  for (const auto& [tokenizer, step] : scheduler_.TakeOutputs()) {
    for (const proto::SequenceOutput& output : step.sequences()) {
      Client& client = clients_.at(output.request_id());
      EXPECT_EQ(tokenizer, client.submit.tokenizer());
      Append(output, client);
    }
  }
}

}  // namespace sluice
