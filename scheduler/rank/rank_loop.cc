#include "scheduler/rank/rank_loop.h"

#include <glog/logging.h>

#include <utility>

#include "engine/engine.h"

namespace sluice {
namespace {

constexpr std::chrono::milliseconds kLoadReportInterval{200};

bool SameLoad(const proto::SchedulerLoad& a, const proto::SchedulerLoad& b) {
  return a.SerializeAsString() == b.SerializeAsString();
}

}  // namespace

RankLoop::RankLoop(const proto::WorkerLaunch& launch, Engine& engine, SupervisorLink& supervisor)
    : engine_(engine),
      supervisor_(supervisor),
      scheduler_(engine.limits()),
      inbox_(RankAddress(launch.run_directory())) {
  for (unsigned index = 0; index < launch.num_tokenizers(); ++index) {
    tokenizers_.emplace_back(TokenizerAddress(launch.run_directory(), index));
  }
  ReportLoad();
}

void RankLoop::Turn() {
  ReadInbox(scheduler_.idle() ? kForever : kNoWait);
  while (scheduler_.steps_in_flight() > 0 && engine_.OldestFinished()) CollectOldest();

  std::optional<proto::StepPlan> plan;
  if (scheduler_.steps_in_flight() < Engine::kMaxStepsInFlight) plan = scheduler_.Plan();
  if (plan) {
    ReportLoad();  // Launching can take the CPU a long time.
    engine_.Launch(*plan);
  } else {
    if (scheduler_.steps_in_flight() > 0) CollectOldest();
    ReportLoad();
  }
}

void RankLoop::ReadInbox(std::chrono::milliseconds timeout) {
  for (auto message = inbox_.Receive(timeout); message; message = inbox_.Receive(kNoWait)) {
    if (message->has_cancel()) {
      scheduler_.Cancel(message->cancel().request_id());
    } else if (message->has_submit() && message->submit().tokenizer() < tokenizers_.size()) {
      scheduler_.Submit(std::move(*message->mutable_submit()));
    } else {
      LOG(ERROR) << "dropped a message that names no tokenizer worker to answer";
    }
  }
  SendOutputs();
}

void RankLoop::CollectOldest() {
  scheduler_.Commit(engine_.Collect());
  SendOutputs();
}

void RankLoop::SendOutputs() {
  for (auto& [tokenizer, output] : scheduler_.TakeOutputs()) {
    proto::ToTokenizer message;
    *message.mutable_output() = std::move(output);
    tokenizers_[tokenizer].Send(message);
  }
}

void RankLoop::ReportLoad() {
  const auto now = std::chrono::steady_clock::now();
  if (!scheduler_.idle() && now < next_report_) return;
  const proto::SchedulerLoad load = scheduler_.load();
  if (reported_load_ && SameLoad(load, *reported_load_)) return;
  supervisor_.ReportLoad(load);
  reported_load_ = load;
  // The end of an idle spell is reported at once.
  next_report_ = scheduler_.idle() ? now : now + kLoadReportInterval;
}

}  // namespace sluice
