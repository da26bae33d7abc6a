#include "cli/flags/flag_checks.h"

#include <set>

#include "cli/flags/flag_layout.h"
#include "cli/flags/override_flags.h"
#include "common/error.h"

namespace sluice {
namespace {

void CheckNodes(uint32_t num_nodes, const NodeFlags& flags) {
  if (flags.rank >= num_nodes) {
    throw Error("--node-rank {} must be less than --nnodes {}", flags.rank, num_nodes);
  }
  if (num_nodes > 1 && flags.host.empty()) {
    throw Error("--nnodes {} needs --dist-init-addr", num_nodes);
  }
}

void TakeOneGpu(std::string_view command, std::vector<uint32_t>& gpus) {
  if (gpus.size() > 1) {
    throw Error("--gpu: sluice {} takes one GPU at a time", command);
  }
  gpus.resize(1);
}

void Finish(ControlCommand& command) {
  if (command.action.empty()) {
    throw Error("say what to do: health, stats, cache, requests or generate");
  }
  const bool is_cache = command.action == "cache";
  const std::string& operand = command.operand;
  if (command.resizes() && (!is_cache || operand == "status")) {
    throw Error("only `sluice ctl cache` sets the size of a pool");
  }
  if (is_cache && operand == "rebuild" && !command.resizes()) {
    throw Error("`sluice ctl cache rebuild` needs a size, such as --kv 32K, or --automatic");
  }
  if (!operand.empty() && command.action != "generate" &&
      !(is_cache && (operand == "status" || operand == "rebuild"))) {
    throw Error("`sluice ctl {}` does not take '{}'", command.action, operand);
  }
}

void Finish(ServeCommand& serve) {
  PlaceRanks(serve.engine);
  CheckNodes(serve.engine.parallel.num_nodes, serve.node);
}
void Finish(CheckCommand& check) {
  EngineFlags& engine = check.serve.engine;
  PlaceRanks(engine);
  FinishOverrides(engine);
  if (!check.assumed_gpu_bytes.empty() && engine.device.kind == "cpu")
    throw Error("--assume-gpu plans for a GPU, and --device cpu for none: give one");
}
void Finish(ProfileCommand& profile) {
  TakeOneGpu("profile", profile.engine.device.gpus);
  CheckSizesByRank("--gpu-memory", profile.engine.gpu_memory, profile.engine);
}
void Finish(DoctorCommand& doctor) { TakeOneGpu("doctor", doctor.device.gpus); }
void Finish(PullCommand& pull) {
  if (pull.model.model.empty()) throw Error("name a model, such as OWNER/NAME");
}
void Finish(RemoveCommand& remove) {
  if (remove.ids.empty()) throw Error("name a model that `sluice list` shows");
}
void Finish(LaunchCommand& launch) {
  if (launch.agent.empty()) throw Error("name an agent: claude, codex or opencode");
}
void Finish(auto& /*command*/) {}

}  // namespace

void FinishFlags(Command& command) {
  std::visit(
      [](auto& value) {
        Finish(value);
        if constexpr (requires { value.engine; }) FinishOverrides(value.engine);
      },
      command);
}

void CheckModelList(const ServeCommand& serve) {
  if (serve.engine.parallel.num_nodes > 1 &&
      (!serve.further_models.empty() || serve.sleep_idle_seconds > 0)) {
    throw Error(
        "with --nnodes, a server keeps one model loaded: list one, and leave out "
        "--sleep-idle-seconds");
  }
  std::set<std::string> taken;
  const auto take_names = [&](const ServeCommand& one) {
    std::set names(one.model_aliases.begin(), one.model_aliases.end());
    if (!one.served_model_name.empty()) names.insert(one.served_model_name);
    if (names.empty()) names.insert(one.model.model);
    for (const std::string& name : names) {
      if (taken.insert(name).second) continue;
      throw Error(
          "two models are named {}: give each its own served-model-name, under its [[models]]",
          name);
    }
  };
  take_names(serve);
  for (const ServeCommand& further : serve.further_models) take_names(further);
}

}  // namespace sluice
