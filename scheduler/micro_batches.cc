// How the scheduler keeps every stage of a pipeline busy.
#include <algorithm>

#include "scheduler/scheduler.h"

namespace sluice {
namespace {

// With so many chunks for each stage, a stage is busy for over four fifths of a lone prompt's time.
constexpr int kChunksPerStage = 4;

}  // namespace

// A step takes a stage's share of the decodes: those that have their sample and have waited
// longest.
void Scheduler::DealDecodes() {
  std::vector<RunningRequest*> ready;
  size_t decodes = 0;
  for (RunningRequest& running : running_) {
    const Request& request = *running.request;
    running.sits_out = running.prefilled;
    if (!running.prefilled || running.computed == request.max_computed()) continue;
    ++decodes;
    if (request.samples_in_flight == 0 && !request.awaits_mask()) ready.push_back(&running);
  }
  const size_t stages = limits_.pipeline().stages();
  std::ranges::stable_sort(ready, {}, &RunningRequest::last_step);
  ready.resize(std::min(ready.size(), (decodes + stages - 1) / stages));
  for (RunningRequest* running : ready) running->sits_out = false;
}

int Scheduler::PromptTokensOfStep() {
  const int64_t chunks = kChunksPerStage * limits_.pipeline().stages();
  const int64_t plenty = chunks * limits_.max_step_tokens();
  int64_t tokens = 0;
  for (const RunningRequest& running : running_) {
    if (!running.prefilled) tokens += std::max(running.prefill_tokens, running.work().tokens);
  }
  for (const std::shared_ptr<Request>& request : waiting_) {
    if (tokens >= plenty || slots_.num_free() == 0) break;
    tokens += WorkOf(*request).tokens;
  }
  const int64_t pages =
      (std::min(tokens, plenty) + chunks * kPageTokens - 1) / chunks / kPageTokens;
  return static_cast<int>(
      std::max<int64_t>({pages * kPageTokens, limits_.pipeline().least_chunk_tokens(), 1}));
}

// A round has the pipeline to itself, which is a loss once there are requests to fill it.
bool Scheduler::PipelineAllowsRound() const {
  return in_flight_.empty() && running_.size() <= limits_.pipeline().stages();
}

}  // namespace sluice
