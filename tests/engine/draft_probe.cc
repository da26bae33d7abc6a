// draft_probe FOLDER DEVICE DRAFTS [SLOTS]
//
// Takes greedy requests from its input, a line each: max_tokens, and then the prompt's ids. For
// each it prints the logits of every draft, and then the reply, as lines of JSON.
#include <fmt/format.h>

#include <iostream>
#include <sstream>
#include <string>

#include "engine/loading/planned_model.h"
#include "scheduler/scheduler.h"

namespace sluice {
namespace {

void RunAndPrintDrafts(Backend& backend, StepRunner::Stage stage, const Program& program) {
  for (const OpCall& call : program) {
    backend.Run(call.op, call.scratch);
    const auto* sample = std::get_if<SampleOp>(&call.op);
    if (stage != StepRunner::Stage::kDrafts || sample == nullptr) continue;
    SampleRow row;
    std::vector<float> logits(sample->logits.cols);
    backend.Copy(&row, sample->rows, sizeof(row));
    backend.Copy(logits.data(), sample->logits.data, logits.size() * sizeof(float));
    fmt::print(R"({{"position": {}, "earlier_drafts": {}, "logits": [{}]}}{})", row.position,
               row.num_drafts, fmt::join(logits, ", "), '\n');
  }
}

void Answer(const std::string& line, Scheduler& scheduler, StepRunner& runner) {
  std::istringstream numbers(line);
  proto::Submit submit;
  int number = 0;
  numbers >> number;
  submit.set_max_tokens(number);
  while (numbers >> number) submit.add_prompt_ids(number);
  scheduler.Submit(submit);
  std::vector<int32_t> reply;
  uint32_t cached = 0;
  while (const std::optional<proto::StepPlan> plan = scheduler.Plan()) {
    runner.LaunchThrough(*plan, [&](StepRunner::Stage stage, const Program& program) {
      RunAndPrintDrafts(runner.backend(), stage, program);
    });
    scheduler.Commit(runner.Collect());
  }
  Scheduler::Outputs outputs = scheduler.TakeOutputs();
  for (const proto::SequenceOutput& output : outputs[0].sequences()) {
    reply.insert(reply.end(), output.token_ids().begin(), output.token_ids().end());
    cached = output.cached_tokens();
  }
  fmt::print(R"({{"reply": [{}], "cached_tokens": {}}}{})", fmt::join(reply, ", "), cached, '\n');
}

}  // namespace
}  // namespace sluice

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape)
  using namespace sluice;
  proto::EngineOptions options;
  options.set_device(arguments[2]);
  options.set_speculation(proto::SPECULATION_MTP);
  options.set_draft_tokens(std::stoi(arguments[3]));
  if (count > 4) options.set_moe_cache_size(std::stoi(arguments[4]));
  options.set_bf16_activations(true);
  options.set_memory_ratio(0.9);
  options.set_max_prefill_length(50);
  options.set_kv_cache_tokens(2048);
  options.set_state_cache_size(32);
  const auto runner =
      PlannedModel(arguments[1], options).Load([](const std::string&, uint64_t, uint64_t) {});
  Scheduler scheduler(runner->limits());
  for (std::string line; std::getline(std::cin, line);) Answer(line, scheduler, *runner);
}
