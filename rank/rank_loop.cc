#include "rank/rank_loop.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "engine/engine.h"

namespace sluice {
namespace {

constexpr std::chrono::milliseconds kLoadReportInterval{200};
// How often a rank with nothing else to do looks for compiled grammars and slow masks.
constexpr std::chrono::milliseconds kPollInterval{1};
// The longest that a step waits for masks that should be quick. Those that prove slow end the wait.
constexpr std::chrono::milliseconds kMaskPatience{25};

bool SameLoad(const proto::SchedulerLoad& a, const proto::SchedulerLoad& b) {
  return a.SerializeAsString() == b.SerializeAsString();
}

bool HasTokens(const proto::SequenceOutput& output) { return !output.token_ids().empty(); }

}  // namespace

RankLoop::RankLoop(const proto::WorkerLaunch& launch, Engine& engine, SupervisorLink& supervisor)
    : engine_(engine),
      supervisor_(supervisor),
      scheduler_(engine.limits()),
      compiling_(static_cast<int>(engine.limits().vocab_size()), mask_workers_),
      inbox_(RankAddress(launch.run_directory())) {
  for (unsigned index = 0; index < launch.num_tokenizers(); ++index) {
    tokenizers_.emplace_back(TokenizerAddress(launch.run_directory(), index));
  }
  ReportLoad();
}

void RankLoop::Turn() {
  const auto idle_timeout = compiling_.size() > 0 ? kPollInterval : kForever;
  ReadInbox(scheduler_.idle() ? idle_timeout : awaits_masks_ ? kPollInterval : kNoWait);
  while (scheduler_.steps_in_flight() > 0 && engine_.OldestFinished()) CollectOldest();

  std::optional<proto::StepPlan> plan;
  mask_workers_.AwaitQuickLane(kMaskPatience);
  if (std::cmp_less(scheduler_.steps_in_flight(), engine_.limits().max_steps_in_flight()))
    plan = scheduler_.Plan();
  SendOutputs();  // It may want pixels.
  awaits_masks_ = !plan && scheduler_.steps_in_flight() == 0;
  if (plan) {
    ReportLoad();  // Launching can take the CPU a long time.
    Launch(*plan);
  } else {
    if (scheduler_.steps_in_flight() > 0) CollectOldest();
    ReportLoad();
  }
}

// A mask may depend on the step before, which ends while this one's forward pass runs.
void RankLoop::Launch(const proto::StepPlan& plan) {
  if (scheduler_.steps_in_flight() == 1) oldest_began_ = std::chrono::steady_clock::now();
  engine_.Launch(plan);
  if (std::ranges::none_of(plan.spans(), &proto::Span::masked)) return;
  while (!scheduler_.MasksAreDue()) CollectOldest();
  mask_workers_.AwaitQuickLane(kMaskPatience);
  engine_.Sample(scheduler_.Masks(engine_.Drafts()));
}

void RankLoop::ReadInbox(std::chrono::milliseconds timeout) {
  if (timeout == kForever) supervisor_.BeginWait();
  auto message = inbox_.Receive(timeout);
  supervisor_.BeginTurn();
  for (; message; message = inbox_.Receive(kNoWait)) {
    if (message->has_cancel()) {
      scheduler_.Cancel(message->cancel().request_id());
      compiling_.Cancel(message->cancel().request_id());
    } else if (message->has_vocabulary()) {
      compiling_.SetVocabulary(std::move(*message->mutable_vocabulary()));
    } else if (message->has_pixels()) {
      scheduler_.AddPixels(std::move(*message->mutable_pixels()));
    } else if (message->has_resize()) {
      Resize(message->resize());
    } else if (message->has_submit() && message->submit().tokenizer() < tokenizers_.size()) {
      Submit(std::move(*message->mutable_submit()));
    } else {
      LOG(ERROR) << "dropped a message that names no tokenizer worker to answer";
    }
  }
  SubmitCompiled();
  SendOutputs();
}

void RankLoop::Submit(proto::Submit submit) {
  if (!submit.has_constraint()) return scheduler_.Submit(std::move(submit));
  const uint32_t tokenizer = submit.tokenizer();
  if (!compiling_.Add(std::move(submit))) return;
  proto::StepOutput question;
  question.set_wants_vocabulary(true);
  Send(tokenizer, std::move(question));
}

void RankLoop::SubmitCompiled() {
  for (auto& [submit, filter, failure] : compiling_.Poll()) {
    if (filter) {
      scheduler_.Submit(std::move(submit), std::move(filter));
      continue;
    }
    proto::StepOutput output;
    proto::SequenceOutput& refusal = *output.add_sequences();
    refusal.set_request_id(submit.request_id());
    *refusal.mutable_failure() = failure;
    Send(submit.tokenizer(), std::move(output));
  }
}

void RankLoop::Resize(const proto::Resize& resize) {
  scheduler_.Resize(resize);
  const std::optional<proto::ExpertReport> experts = engine_.experts();
  if (!experts) return;
  if (resize.has_expert_slots()) {
    engine_.LimitExpertSlots(
        std::max(std::min(resize.expert_slots(), experts->max_slots()), experts->min_slots()));
  } else if (resize.automatic()) {
    engine_.LimitExpertSlots(std::nullopt);
  }
}

void RankLoop::CollectOldest() {
  proto::StepResult result = engine_.Collect();
  const auto now = std::chrono::steady_clock::now();
  result.set_seconds(
      std::chrono::duration<double>(now - std::exchange(oldest_began_, now)).count());
  scheduler_.Commit(std::move(result));
  SendOutputs();
}

void RankLoop::SendOutputs() {
  for (auto& [tokenizer, output] : scheduler_.TakeOutputs()) {
    if (std::ranges::any_of(output.sequences(), HasTokens)) supervisor_.MarkServed();
    Send(tokenizer, std::move(output));
  }
}

void RankLoop::Send(uint32_t tokenizer, proto::StepOutput output) {
  proto::ToTokenizer message;
  *message.mutable_output() = std::move(output);
  tokenizers_[tokenizer].Send(message);
}

void RankLoop::ReportLoad() {
  const auto now = std::chrono::steady_clock::now();
  const bool just_resized = reported_load_ && reported_load_->resized() != scheduler_.resized();
  if (!scheduler_.idle() && !just_resized && now < next_report_) return;
  proto::SchedulerLoad load = scheduler_.load();
  load.set_waiting(load.waiting() + compiling_.size());
  if (auto experts = engine_.experts()) *load.mutable_experts() = std::move(*experts);
  for (proto::ExpertReport& experts : engine_.experts_by_rank())
    *load.add_rank_experts() = std::move(experts);
  if (reported_load_ && SameLoad(load, *reported_load_)) return;
  supervisor_.ReportLoad(load);
  reported_load_ = load;
  // The end of an idle spell is reported at once.
  next_report_ = scheduler_.idle() ? now : now + kLoadReportInterval;
}

}  // namespace sluice
