// The only file that includes CLI11, which is slow to compile.
#include "tools/cli/command_line.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <set>

#include "common/build_id.h"
#include "common/error.h"
#include "tools/cli/byte_size.h"
#include "tools/cli/flag_values.h"
#include "tools/cli/settings.h"

namespace sluice {
namespace {

constexpr int kUsageError = 2;
constexpr uint32_t kMaxRanks = 256;
constexpr double kDaySeconds = 24 * 60 * 60;

// CLI11's own range lets NaN through, and it reads 010 as octal. This rewrites what it accepts.
template <class Number>
CLI::Validator Between(Number low, Number high, const char* kind) {
  const auto check = [=](std::string& text) -> std::string {
    Number number{};
    if (!ParseNumber(text, number) || !(low <= number && number <= high)) {
      return fmt::format("must be {} from {} to {}, not '{}'", kind, low, high, text);
    }
    text = fmt::format("{}", number);
    return "";
  };
  return {check, ""};
}

template <class Integer>
CLI::Option* AddInteger(CLI::App& app, const char* names, Integer& value, uint64_t low,
                        uint64_t high, const char* help) {
  CLI::Option* option = app.add_option(names, value, help)->type_name("N");
  if (value >= low) option->capture_default_str();
  return option->transform(Between(low, high, "a whole number"));
}

CLI::Option* AddReal(CLI::App& app, const char* names, double& value, double low, double high,
                     const char* help) {
  return app.add_option(names, value, help)
      ->type_name("X")
      ->capture_default_str()
      ->transform(Between(low, high, "a number"));
}

CLI::Option* AddText(CLI::App& app, const char* names, std::string& value, const char* help) {
  const auto check = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
  return app.add_option(names, value, help)->capture_default_str()->check(check);
}

void AddSize(CLI::App& app, const char* name, std::optional<uint64_t>& bytes, const char* help) {
  const auto parse = [name, &bytes](const std::string& text) {
    try {
      bytes = ParseByteSize(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  app.add_option_function<std::string>(name, parse, help)->type_name("SIZE");
}

void AddModelFlags(CLI::App& app, ModelFlags& flags) {
  app.option_defaults()->group("Model");
  AddText(app, "model,--model,--model-path", flags.model, "A folder or a Hugging Face id");
  AddText(app, "--revision", flags.revision, "The branch, tag or commit of a Hugging Face model");
}

void AddDeviceFlags(CLI::App& app, DeviceFlags& flags, const char* help) {
  AddText(app, "--device", flags.kind, help)->check(CLI::IsMember({"auto", "cuda", "cpu"}));
  app.add_option_function<std::string>(
         "--gpu", [&flags](const std::string& text) { flags.gpus = ParseGpus(text); },
         "Which of the visible GPUs to use, one for each rank of this host (default: the first)")
      ->type_name("N,...");
  AddInteger(app, "--cpu-threads", flags.cpu_threads, 1, 4096,
             "Threads that compute on the CPU (default: chosen from the cores)");
}

void AddOffloadingFlags(CLI::App& app, EngineFlags& flags) {
  app.option_defaults()->group("Offloading");
  AddText(app, "--moe-strategy,--moe-backend", flags.moe_strategy,
          "An expert that is not on the GPU is fetched (offload), computed by the CPU (cpu) or "
          "either (hybrid); fused keeps all on the GPU")
      ->check(CLI::IsMember({"auto", "fused", "offload", "cpu", "hybrid"}));
  CLI::Option* rate =
      app.add_option("--moe-cache-rate", flags.moe_cache_rate,
                     "The largest share of the experts on the GPU (default: all that fit)")
          ->type_name("X")
          ->transform(Between(0.0, 1.0, "a number"));
  app.add_option("--moe-cache-size", flags.moe_cache_size,
                 "The same as a number of experts, of all layers together")
      ->type_name("N")
      ->transform(Between(uint64_t{0}, kMaxCount, "a whole number"))
      ->excludes(rate);
  AddInteger(app, "--moe-cpu-threads", flags.moe_cpu_threads, 1, 4096,
             "Threads that compute experts beside the GPU (default: chosen from the cores)");
  AddSize(app, "--gpu-memory", flags.gpu_memory,
          "The most that Sluice takes of the GPU's memory, such as 7.5G or 512M; G and M are "
          "binary, as nvidia-smi counts, and GB and MB decimal");
  AddSize(app, "--host-memory", flags.host_memory,
          "The most host memory for experts (default: chosen from the free memory)");
  AddSize(app, "--pinned-memory", flags.pinned_memory,
          "The most of that which is pinned (default: all that the system allows)");
}

void AddEngineFlags(CLI::App& app, EngineFlags& flags) {
  app.option_defaults()->group("Engine");
  AddDeviceFlags(app, flags.device, "auto takes a GPU if there is one");
  AddReal(app, "--memory-ratio,--gpu-memory-utilization", flags.memory_ratio, 0.001, 1,
          "The share of the device's memory that Sluice may take");
  AddInteger(app, "--max-running-requests,--max-num-seqs", flags.max_running_requests, 1, 65536,
             "Sequences that run together; more wait (default: chosen for the device)");
  AddInteger(app, "--max-prefill-length,--max-num-batched-tokens", flags.max_prefill_length, 1,
             1 << 20, "Tokens in one step (default: chosen for the device)");
  AddInteger(app, "--max-model-len", flags.max_model_len, 1, kMaxCount,
             "Tokens in a prompt and its reply together (default: the model's context)");
  AddInteger(app, "--kv-cache-tokens", flags.kv_cache_tokens, 1, kMaxCount,
             "Tokens that the KV cache holds (default: chosen from the free memory)");
  app.add_option_function<std::string>(
         "--kv-cache-dtype",
         [&flags](const std::string& text) { flags.fp8_kv_cache = IsFp8(text); },
         "auto is bf16; fp8 holds twice the tokens, less exactly")
      ->type_name("auto|bf16|fp8");
  AddInteger(app, "--state-cache-size", flags.state_cache_size, 1, 1 << 20,
             "Recurrent states that a hybrid model keeps (default: chosen from the free memory)");
  AddOffloadingFlags(app, flags);
}

void AddParallelFlags(CLI::App& app, ParallelFlags& flags) {
  app.option_defaults()->group("Parallelism");
  AddInteger(app, "--tp-size,--tensor-parallel-size", flags.size, 1, kMaxRanks,
             "Ranks that share the model, on all hosts together");
  app.add_flag("--enable-expert-parallel", flags.expert_parallel,
               "Give each rank whole experts, and not a part of every one");
  AddInteger(app, "--nnodes", flags.num_nodes, 1, kMaxRanks, "Hosts that share the ranks equally");
}

void AddNodeFlags(CLI::App& app, NodeFlags& flags) {
  AddInteger(app, "--node-rank", flags.rank, 0, kMaxRanks - 1,
             "This host's number; node 0 serves HTTP");
  app.add_option_function<std::string>(
         "--dist-init-addr", [&flags](const std::string& text) { ParseNodeAddress(text, flags); },
         "Where the other hosts reach node 0, which uses this port and the next")
      ->type_name("HOST:PORT");
  AddText(app, "--dist-secret-file", flags.secret_file,
          "A file with the secret that all hosts share (default: SLUICE_DIST_SECRET)");
}

void AddServerFlags(CLI::App& app, ServeCommand& serve) {
  app.option_defaults()->group("Server");
  AddText(app, "--host", serve.host, "The address to listen on; 0.0.0.0 is every interface");
  AddInteger(app, "--port", serve.port, 0, 65535, "The port to listen on; 0 picks a free one");
  AddText(app, "--served-model-name", serve.served_model_name,
          "The model's name in the API (default: the model as typed)");
  AddInteger(app, "--num-tokenizer", serve.num_tokenizers, 1, 64, "Tokenizer worker processes");
  AddInteger(app, "--max-body-bytes", serve.max_body_bytes, 1, 1 << 30, "The largest request body");
  AddInteger(app, "--max-open-requests", serve.max_open_requests, 1, kMaxCount,
             "Requests running and queued together; more are refused");
  AddReal(app, "--idle-timeout", serve.idle_timeout_seconds, 0.001, kDaySeconds,
          "Seconds until a silent connection is closed");
  AddReal(app, "--keep-alive-interval", serve.keep_alive_seconds, 0.001, kDaySeconds,
          "Seconds between comments on a stream that has nothing to send");
  AddReal(app, "--drain-timeout", serve.drain_timeout_seconds, 0, kDaySeconds,
          "Seconds that open requests get to finish after SIGTERM");
  AddReal(app, "--hang-timeout", serve.hang_timeout_seconds, 0, kDaySeconds,
          "Seconds on one piece of work after which a worker is restarted; 0 is never");
  AddText(app, "--log-format", serve.log_format, "json writes one object on each line")
      ->check(CLI::IsMember({"text", "json"}));
  AddText(app, "--tool-call-parser", serve.tool_call_parser,
          "The syntax of the model's tool calls (default: chosen from the checkpoint)");
  AddText(app, "--reasoning-parser", serve.reasoning_parser,
          "The syntax of the model's reasoning (default: chosen from the checkpoint)");
}

void AddAccessFlags(CLI::App& app, AccessFlags& flags) {
  app.option_defaults()->group("Access");
  app.add_option("--api-key", flags.api_keys,
                 "A key that requests must carry; may be repeated (default: SLUICE_API_KEY)")
      ->type_name("KEY")
      ->allow_extra_args(false)  // Or it would take the model too.
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  AddText(app, "--api-key-file", flags.api_key_file, "A file of such keys, one on each line");
  const auto add_origins = [&flags](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) flags.cors_origins.push_back(ParseOrigin(text));
  };
  app.add_option_function<std::vector<std::string>>(
         "--cors-origins", add_origins,
         "The origins whose web pages may call the server, or * for all (default: none)")
      ->type_name("ORIGIN,...")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void AddProfileFlags(CLI::App& app, ProfileCommand& profile) {
  app.option_defaults()->group("Profile");
  const auto add_steps = [&profile](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) profile.steps.push_back(ParseStep(text));
  };
  app.add_option_function<std::vector<std::string>>(
         "--step", add_steps,
         "A step to time; may be repeated (default: 1x1@1024 and 1x8192, cut to the limits)")
      ->type_name("SEQUENCESxTOKENS[@CONTEXT]")
      ->allow_extra_args(false)  // Or it would take the model too.
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void AddDoctorFlags(CLI::App& app, DoctorCommand& doctor) {
  AddDeviceFlags(app, doctor.device, "auto checks the CPU, and the GPU if there is one");
  AddText(app, "--only", doctor.only,
          "Run only the kernel checks whose names contain this, and measure no bandwidth");
  app.add_flag("--verbose", doctor.verbose, "Name each kernel check before it runs");
}

void AddLaunchFlags(CLI::App& app, LaunchCommand& launch) {
  app.add_option("agent", launch.agent, "The agent, which must be on the PATH")
      ->required()
      ->check(CLI::IsMember({"claude", "codex", "opencode"}));
  AddText(app, "--url", launch.url, "The server's address");
  CLI::Option* key = app.add_option_function<std::string>(
      "--api-key", [&launch](const std::string& text) { launch.access.api_keys = {text}; },
      "The server's key (default: SLUICE_API_KEY)");
  AddText(app, "--api-key-file", launch.access.api_key_file, "A file whose first line is that key")
      ->excludes(key->type_name("KEY"));
  app.add_flag("--dry-run", launch.dry_run, "Print the command and its environment instead");
  app.footer("Arguments after -- go to the agent.");
}

// Cuts off what follows the -- of `sluice launch`. CLI11 would take some of it for its own.
std::vector<std::string> TakeAgentArguments(int& argc, const char* const* argv) {
  if (argc < 2 || std::string_view(argv[1]) != "launch") return {};
  const char* const* end = argv + argc;
  const char* const* mark = std::find(argv, end, std::string_view("--"));
  argc = static_cast<int>(mark - argv);
  return {mark == end ? end : mark + 1, end};
}

std::vector<KnownFlag> ListFlags(const std::vector<CLI::App*>& commands) {
  std::vector<KnownFlag> flags;
  for (CLI::App* command : commands) {
    for (const CLI::Option* option : command->get_options()) {
      if (option->get_lnames().empty() || option == command->get_help_ptr()) continue;
      const std::string type = option->get_type_name();
      const bool is_number = type == "N" || type == "N,..." || type == "X" || type == "SIZE";
      flags.push_back(
          {.names = option->get_lnames(),
           .kind = option->get_expected_max() == 0 ? KnownFlag::Kind::kSwitch
                   : is_number                     ? KnownFlag::Kind::kNumber
                                                   : KnownFlag::Kind::kText,
           .repeats = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll});
    }
  }
  return flags;
}

// Flags that give one thing in two ways have one topic, so that either overrides the other.
std::string TopicOf(const std::string& flag) {
  if (flag == "moe-cache-size") return "moe-cache-rate";
  return flag.ends_with("-file") ? flag.substr(0, flag.rfind('-')) : flag;
}

// Applies the settings whose topics are not `settled` yet, and settles them.
void Apply(const std::vector<Setting>& settings, CLI::App& command,
           std::set<std::string>& settled) {
  for (const Setting& setting : settings) {
    CLI::Option* option = command.get_option_no_throw("--" + setting.flag);
    if (option == nullptr || setting.values.empty() || settled.contains(TopicOf(setting.flag))) {
      continue;
    }
    try {
      for (const CLI::Option* rival : option->get_excludes()) {
        if (rival->count() > 0) throw CLI::ExcludesError(option->get_name(), rival->get_name());
      }
      option->add_result(setting.values)->run_callback();
    } catch (const std::runtime_error& error) {
      throw Error("{}: {}", setting.source, error.what());
    }
  }
  for (const Setting& setting : settings) settled.insert(TopicOf(setting.flag));
}

// Takes what the command line left out from the variables, and then from the file.
void ApplySettings(CLI::App& command, const std::vector<KnownFlag>& flags,
                   std::vector<std::string>& warnings) {
  std::set<std::string> settled;
  for (const CLI::Option* option : command.get_options()) {
    if (option->count() > 0) settled.insert(TopicOf(option->get_single_name()));
  }
  Apply(ReadVariables(flags, warnings), command, settled);
  if (const CLI::Option& config = *command.get_option("--config"); config.count() > 0) {
    Apply(ReadConfigFile(config.results().back(), flags), command, settled);
  }
}

}  // namespace

Command ParseCommandLine(int argc, const char* const* argv) {
  CLI::App app("Sluice serves language models.", "sluice");
  app.set_version_flag("--version", fmt::format("sluice {}", BuildId()));
  app.require_subcommand(0, 1);
  // A script can set a flag and let its caller override it.
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);

  ServeCommand serve;
  CLI::App& serve_app = *app.add_subcommand("serve", "Serve a model over HTTP");
  AddModelFlags(serve_app, serve.model);
  AddServerFlags(serve_app, serve);
  AddAccessFlags(serve_app, serve.access);
  AddEngineFlags(serve_app, serve.engine);
  AddParallelFlags(serve_app, serve.engine.parallel);
  AddNodeFlags(serve_app, serve.node);

  CheckCommand check;
  CLI::App& check_app = *app.add_subcommand(
      "check", "Find faults in a model's files and plan its memory, without loading it");
  AddModelFlags(check_app, check.model);
  check_app.add_flag("--download", check.download, "Download what the hub cache lacks of it");
  AddEngineFlags(check_app, check.engine);
  AddParallelFlags(check_app, check.engine.parallel);

  ProfileCommand profile;
  CLI::App& profile_app =
      *app.add_subcommand("profile", "Time each op of a model's steps, beside its floor");
  AddModelFlags(profile_app, profile.model);
  AddProfileFlags(profile_app, profile);
  AddEngineFlags(profile_app, profile.engine);

  DoctorCommand doctor;
  CLI::App& doctor_app = *app.add_subcommand(
      "doctor", "Describe this machine, and check every kernel on it against the reference");
  AddDoctorFlags(doctor_app, doctor);

  LaunchCommand launch{.agent_arguments = TakeAgentArguments(argc, argv)};
  CLI::App& launch_app =
      *app.add_subcommand("launch", "Start a coding agent against a running server");
  AddLaunchFlags(launch_app, launch);

  const std::vector commands = {&serve_app, &check_app, &profile_app, &doctor_app, &launch_app};
  for (CLI::App* command : commands) {
    command
        ->add_option("--config", "A TOML file of flags; variables such as SLUICE_PORT override it")
        ->type_name("FILE")
        ->group("Options");
  }

  WorkerCommand worker;
  CLI::App& worker_app = *app.add_subcommand("worker")->group("");  // Hidden from the help.
  worker_app.add_option("name", worker.name)->required();
  worker_app.add_option("--build", worker.supervisor_build)->required();

  try {
    app.parse(argc, argv);
    for (CLI::App* command : commands) {
      if (command->parsed()) ApplySettings(*command, ListFlags(commands), serve.warnings);
    }
    PlaceRanks(serve.engine.parallel, serve.engine.device.gpus);
    CheckNodes(serve.engine.parallel.num_nodes, serve.node);
    PlaceRanks(check.engine.parallel, check.engine.device.gpus);
    TakeOneGpu("profile", profile.engine.device.gpus);
    TakeOneGpu("doctor", doctor.device.gpus);
  } catch (const CLI::ParseError& error) {
    return ExitCommand{app.exit(error) == 0 ? 0 : kUsageError};
  } catch (const Error& error) {
    std::cerr << error.what() << "\nRun with --help for more information.\n";
    return ExitCommand{kUsageError};
  }
  if (serve_app.parsed()) return serve;
  for (const std::string& warning : serve.warnings)
    std::cerr << "sluice: warning: " << warning << '\n';
  if (check_app.parsed()) return check;
  if (profile_app.parsed()) return profile;
  if (doctor_app.parsed()) return doctor;
  if (launch_app.parsed()) return launch;
  if (worker_app.parsed()) return worker;
  std::cerr << app.help();
  return ExitCommand{kUsageError};
}

}  // namespace sluice
