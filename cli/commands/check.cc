#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <limits>
#include <optional>
#include <set>

#include "cli/check/plan_report.h"
#include "cli/check/verdict.h"
#include "cli/commands/commands.h"
#include "cli/commands/trial.h"
#include "cli/flags/flag_layout.h"
#include "cli/flags/flags.h"
#include "cli/hub/locate_model.h"
#include "common/error.h"
#include "common/logging.h"
#include "common/platform/run_directory.h"
#include "supervisor/model/stand_in_tokenizer.h"
#include "tokenizer_worker/model/model_text.h"
#include "tokenizer_worker/requests/admission.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kUnlimited = std::numeric_limits<int32_t>::max();

// A template can parse and still fail, so it is given a conversation as the server would give it.
void TryChat(const ModelText& text, uint32_t vocab_size) {
  proto::Generate request;
  request.set_echo(true);
  request.mutable_conversation()->set_add_generation_prompt(true);
  proto::Message& message = *request.mutable_conversation()->add_messages();
  message.set_role("user");
  message.set_content("What is a sluice for?");
  proto::ModelLimits limits;
  limits.set_vocab_size(vocab_size);
  limits.set_max_model_len(kUnlimited);
  limits.set_max_context(kUnlimited);
  try {
    if (Admit(request, text, limits).echoed_text.find(message.content()) == std::string::npos) {
      throw Error("it leaves the message out of the prompt");
    }
  } catch (const Error& error) {
    throw Error("the chat template fails on a single user message: {}", error.what());
  }
}

void CheckText(const fs::path& folder, const proto::TokenizerOptions& options,
               uint32_t vocab_size) {
  const ModelText text = LoadModelText(folder, options);
  std::string ends;
  for (const TokenId id : std::set(text.eos_ids.begin(), text.eos_ids.end())) {
    if (static_cast<uint32_t>(id) < vocab_size)
      ends += fmt::format("{}{}", ends.empty() ? "" : ", ", id);
  }
  PrintFact("end of sequence", ends.empty() ? "no token: replies run on to max_tokens" : ends);
  if (!text.chat_format.has_template()) {
    return PrintFact("chat template", "none: only /v1/completions works");
  }
  TryChat(text, vocab_size);
  PrintFact("chat template", "renders");
}

// The faults of one model, each once.
class Faults {
 public:
  // One part's fault does not hide another's.
  void Attempt(const std::function<void()>& part) {
    try {
      part();
    } catch (const Error& fault) {
      if (std::ranges::count(texts, fault.what()) == 0) texts.emplace_back(fault.what());
    }
  }

  std::vector<std::string> texts;
};

// Returns the verdict, which holds only if there is no fault.
std::string CheckFolder(const fs::path& folder, const CheckCommand& command,
                        const ServeCommand& serve, const fs::path& scratch, Faults& faults) {
  const Trial trial = ToTrial(serve);
  std::string verdict;
  uint32_t vocab_size = kUnlimited;
  faults.Attempt([&] {
    const PlanRequest request{folder, trial.engine, command.assumed_gpu_bytes,
                              command.assumed_ram_bytes};
    const std::vector<DevicePlan> stages = MakePlans(request);
    for (const DevicePlan& stage : stages) PrintPlan(stage.plan, stage.memory, serve.engine);
    PrintLimits(stages.front().plan.limits);
    vocab_size = stages.front().plan.limits.vocab_size();
    verdict = Judge(request, stages);
  });
  faults.Attempt([&] {
    if (!serve.model.dummy_weights || HasTokenizer(folder))
      return CheckText(folder, trial.tokenizer, vocab_size);
    PrintFact("tokenizer", "none: a built-in one with a token for each byte stands in");
    CheckText(WriteStandInTokenizer(folder, scratch), trial.tokenizer, vocab_size);
  });
  if (serve.model.dummy_weights) PrintFact("dummy weights", "random, so every reply is noise");
  return verdict;
}

std::vector<std::string> CheckModel(const CheckCommand& command, const ServeCommand& serve) {
  const ModelFlags& flags = serve.model;
  Trial trial = ToTrial(serve);
  trial.tolerated = ModelFault::Kind::kMemory;
  const RunDirectory scratch;
  Faults faults;
  std::string verdict;
  faults.Attempt([&] {
    const std::optional<fs::path> folder =
        command.download ? FetchModelShowingProgress(flags, trial)
                         : FindLocalModel(flags.model, flags.revision, NeedsOf(flags));
    if (folder) {
      PrintFact(is_directory(*folder) ? "folder" : "file", folder->string());
      verdict = CheckFolder(*folder, command, serve, scratch.path(), faults);
      return;
    }
    const ModelPreview preview = PreviewModelShowingProgress(flags, trial, scratch.path());
    PrintFact("hub", fmt::format("{}, with {} of weights to download", flags.model,
                                 FormatBytes(preview.missing_bytes)));
    verdict = CheckFolder(preview.model, command, serve, scratch.path(), faults);
    for (std::string& fault : faults.texts)
      fault = WithId(fault, preview.folder, HubModel(flags.model).id);
    // Another machine has another disk.
    const bool is_for_here = command.assumed_gpu_bytes.empty() && !command.assumed_ram_bytes;
    if (is_for_here && !preview.disk_fault.empty()) throw Error("{}", preview.disk_fault);
  });
  if (faults.texts.empty()) std::cout << "No fault found.\n";
  PrintFact("verdict", faults.texts.empty() ? verdict : "does not run as asked");
  return faults.texts;
}

}  // namespace

void ExpectServable(const proto::WorkerLaunch& launch) {
  const fs::path folder = launch.model_directory();
  if (!launch.engine().dummy_weights() || HasTokenizer(folder))
    CheckText(folder, launch.tokenizer(), kUnlimited);
  MakePlans({folder, launch.engine()});  // Last, so that a lack of memory hides no other fault.
}

int Run(const CheckCommand& command) {
  StartLogging("sluice");
  std::vector<std::string> faults;
  const auto check = [&](const ServeCommand& given) {
    const ServeCommand serve = WithEveryGpu(given, command.assumed_gpu_bytes.size());
    CheckSizesByRank("--assume-gpu", command.assumed_gpu_bytes, serve.engine);
    const bool is_one = command.serve.further_models.empty();
    for (const std::string& fault : CheckModel(command, serve))
      faults.push_back(is_one ? fault : fmt::format("{}: {}", serve.model.model, fault));
  };
  check(command.serve);
  for (const ServeCommand& further : command.serve.further_models) {
    std::cout << '\n';
    check(further);
  }
  if (!faults.empty()) throw Error("{}", fmt::join(faults, "\n"));
  return EXIT_SUCCESS;
}

}  // namespace sluice
