// The flags of the subcommands that work on a model or a device.
#include "cli/flags/default_flags.h"
#include "cli/flags/flag_layout.h"
#include "cli/flags/flag_table.h"
#include "cli/flags/image_flags.h"
#include "cli/flags/override_flags.h"
#include "proto/constants.h"

namespace sluice {
namespace {

constexpr double kDaySeconds = 24 * 60 * 60;

void AddConfigFlag(Subcommand& table) {
  table.Add("--config", "FILE", "A TOML file of flags; SLUICE_ variables override it",
            [](const std::string& /*path*/) {});  // The parser reads it.
}

void AddTokens(Subcommand& table, std::string_view names, auto& value, std::string help) {
  table.Add(names, "N", std::move(help),
            [&value](const std::string& text) { value = ParseCount(text, 1, 1000); });
}

void AddSizes(Subcommand& table, std::string_view names, std::vector<uint64_t>& sizes,
              std::string help) {
  table.Add(names, "SIZE", std::move(help),
            [&sizes](const std::string& text) { sizes = ParseByteSizes(text); });
}

void AddSourceFlags(Subcommand& table, ModelFlags& flags) {
  table.ModelGroup("Model");
  table.Text("model,--model,--model-path", "MODEL", flags.model, "A folder, GGUF file or hub id");
  table.Text("--revision", "NAME", flags.revision, "The branch, tag or commit of a hub model");
  AddConfigFlag(table);
}

void AddModelFlags(Subcommand& table, ModelFlags& flags) {
  AddSourceFlags(table, flags);
  table.Switch("--dummy-weight", flags.dummy_weights,
               "Make up the weights from config.json, to try its speed");
}

void AddDeviceFlags(Subcommand& table, DeviceFlags& flags) {
  table.Choice("--device", flags.kind, {"auto", "cuda", "cpu"}, "cuda, cpu or auto");
  table.Add("--gpu", "N,...", "Which GPUs to use, one for each rank of this host",
            [&flags](const std::string& text) { flags.gpus = ParseGpus(text); });
  table.Integer("--cpu-threads", flags.cpu_threads, 1, 4096, "Threads that compute on the CPU");
}

void AddOffloadingFlags(Subcommand& table, EngineFlags& flags) {
  table.ModelGroup("Offloading");
  table.Choice("--moe-strategy,--moe-backend", flags.moe_strategy,
               {"auto", "fused", "offload", "cpu", "hybrid"},
               "offload, cpu, hybrid, fused or auto");
  table.Real("--moe-cache-rate", flags.moe_cache_rate, 0, 1,
             "The largest share of the experts on the GPU");
  table.Integer("--moe-cache-size", flags.moe_cache_size, 0, kMaxCount, "The same as a number")
      .excludes = "--moe-cache-rate";
  table.Integer("--moe-cpu-threads", flags.moe_cpu_threads, 1, 4096,
                "Threads that compute experts beside the GPU");
  AddSizes(table, "--gpu-memory", flags.gpu_memory,
           "The most GPU memory to take: 7.5G, or by rank 15G,7G");
  table.Size("--host-memory", flags.host_memory, "The most host memory for experts and prefixes");
  table.Size("--pinned-memory", flags.pinned_memory, "The most of the experts' that is pinned");
  table.Size("--host-cache", flags.host_cache, "Host memory for prefixes that the device evicts");
}

void AddEngineFlags(Subcommand& table, EngineFlags& flags) {
  table.takes_peer_flags = true;
  table.ModelGroup("Engine");
  AddDeviceFlags(table, flags.device);
  table.Real("--memory-ratio,--gpu-memory-utilization", flags.memory_ratio, 0.001, 1,
             "The share of the device's memory to take");
  table.Integer("--max-running-requests,--max-num-seqs", flags.max_running_requests, 1, 65536,
                "Sequences that run together; more wait");
  table.Add("--max-prefill-length,--max-num-batched-tokens", "N", "Tokens in one step",
            [&flags](const std::string& text) {
              flags.max_prefill_length = ParseCount(text, 1, 1000);
              if (flags.max_prefill_length > 1 << 20) throw Error("must be at most 1M");
            });
  AddTokens(table, "--max-model-len", flags.max_model_len, "Tokens in a prompt and its reply");
  AddTokens(table, "--kv-cache-tokens", flags.kv_cache_tokens, "Tokens that the KV cache holds");
  table.Add("--kv-cache-dtype", "NAME", "bf16, or fp8 for twice the tokens, less exactly",
            [&flags](const std::string& text) { flags.fp8_kv_cache = IsFp8(text); });
  table.Integer("--state-cache-size", flags.state_cache_size, 1, 1 << 20,
                "Recurrent states that a hybrid model keeps");
  table.Choice("--activation-dtype", flags.activation_dtype, {"auto", "bf16"},
               "bf16 never rounds a product's input to 8 bits");
  table.Switch("--enforce-eager", flags.enforce_eager, "Record no step as a CUDA graph");
  table.Choice("--speculation", flags.speculation, {"auto", "off", "mtp", "lookup"},
               "Where drafts come from: mtp, lookup, off or auto");
  table.Integer("--draft-tokens", flags.draft_tokens, 1, kMaxDrafts, "Fix the drafts of a round");
  AddOffloadingFlags(table, flags);
  AddOverrideFlags(table, flags);
}

void AddParallelFlags(Subcommand& table, ParallelFlags& flags) {
  table.ModelGroup("Parallelism");
  table.Integer("--tp-size,--tensor-parallel-size", flags.tensor_size, 1, kMaxRanks,
                "Ranks that divide each layer");
  table.Integer("--pp-size,--pipeline-parallel-size", flags.pipeline_size, 1, kMaxRanks,
                "Stages that take the layers in turn");
  table.Choice("--split-mode", flags.split_mode, {"auto", "none", "layer", "row", "tensor"},
               "For several GPUs: layer, row, none or auto");
  table.Add("--tensor-split", "N,...", "Each stage's share of the layers, such as 3,1",
            [&flags](const std::string& text) { flags.tensor_split = ParseShares(text); });
  table.Choice("--tp-sum-dtype", flags.sum_dtype, {"auto", "bf16", "fp32"},
               "How the ranks' sums travel: bf16, fp32 or auto");
  table.Switch("--enable-expert-parallel", flags.expert_parallel, "Give each rank whole experts");
  table.Group("Hosts");
  table.Integer("--nnodes", flags.num_nodes, 1, kMaxRanks, "Hosts that share the ranks equally");
}

void AddNodeFlags(Subcommand& table, NodeFlags& flags) {
  table.Integer("--node-rank", flags.rank, 0, kMaxRanks - 1, "This host's number; 0 serves HTTP");
  table.Add("--dist-init-addr", "HOST:PORT", "Where the other hosts reach node 0",
            [&flags](const std::string& text) { ParseNodeAddress(text, flags); });
  table.Text("--dist-secret-file", "FILE", flags.secret_file,
             "The secret that all hosts share, or SLUICE_DIST_SECRET");
}

void AddApiFlags(Subcommand& table, ServeCommand& serve) {
  table.Text("--served-model-name", "NAME", serve.served_model_name, "The model's name in the API");
  const auto add_aliases = [&serve](const std::string& text) {
    for (const std::string& name : Split(text, ',')) {
      if (!name.empty()) serve.model_aliases.push_back(name);
    }
  };
  table.Add("--model-alias", "NAME,...", "Further names for it", add_aliases).repeats = true;
  table.Text("--tool-call-parser", "NAME", serve.tool_call_parser, "The syntax of its tool calls");
  table.Text("--reasoning-parser", "NAME", serve.reasoning_parser, "The syntax of its reasoning");
}

void AddServerFlags(Subcommand& table, ServeCommand& serve) {
  table.Group("Server");
  table.Text("--host", "ADDRESS", serve.host, "Where to listen; 0.0.0.0 is every interface");
  table.Integer("--port", serve.port, 0, 65535, "0 picks a free one");
  table.Switch("--disable-prefix-caching", serve.disable_prefix_caching,
               "No request finds another's prefix");
  table.Real("--sleep-idle-seconds", serve.sleep_idle_seconds, 0, kMaxCount,
             "Unload the model when idle for so long; 0 is never");
  table.Integer("--num-tokenizer", serve.num_tokenizers, 1, 64, "Tokenizer worker processes");
  table.Choice("--log-format", serve.log_format, {"text", "json"}, "text or json");
}

void AddLimitFlags(Subcommand& table, ServeCommand& serve) {
  table.Group("Limits");
  table.Integer("--max-body-bytes", serve.max_body_bytes, 1, 1 << 30, "The largest request body");
  table.Integer("--max-open-requests", serve.max_open_requests, 1, kMaxCount,
                "Requests running and queued; more are refused");
  table.Real("--idle-timeout", serve.idle_timeout_seconds, 0.001, kDaySeconds,
             "Seconds until a silent connection is closed");
  table.Real("--keep-alive-interval", serve.keep_alive_seconds, 0.001, kDaySeconds,
             "Seconds between comments on a quiet stream");
  table.Real("--drain-timeout", serve.drain_timeout_seconds, 0, kDaySeconds,
             "Seconds that open requests get after SIGTERM");
  table.Real("--hang-timeout", serve.hang_timeout_seconds, 0, kDaySeconds,
             "Seconds until a stuck worker is restarted; 0 is never");
}

void AddAccessFlags(Subcommand& table, AccessFlags& flags) {
  table.Group("Access");
  const auto add_key = [&flags](const std::string& text) { flags.api_keys.push_back(text); };
  table.Add("--api-key", "KEY", "A key that requests must carry, or SLUICE_API_KEY", add_key)
      .repeats = true;
  table.Text("--api-key-file", "FILE", flags.api_key_file, "Such keys, one on each line");
  table.Switch("--require-api-key", flags.require_api_key, "Do not start without a key");
  const auto add_origins = [&flags](const std::string& text) {
    std::string list = text;
    // vLLM's --allowed-origins is a JSON array.
    if (list.starts_with('[') && list.ends_with(']')) list = list.substr(1, list.size() - 2);
    if (list != text) std::erase(list, '"');
    for (const std::string& origin : Split(list, ',')) {
      if (!origin.empty()) flags.cors_origins.push_back(ParseOrigin(origin));
    }
  };
  table.Add("--cors-origins", "ORIGIN,...", "Web pages that may call the server, or *", add_origins)
      .repeats = true;
}

void AddServeFlags(Subcommand& table, ServeCommand& command) {
  AddModelFlags(table, command.model);
  AddApiFlags(table, command);
  AddServerFlags(table, command);
  AddDefaultFlags(table, command.defaults);
  AddAccessFlags(table, command.access);
  AddEngineFlags(table, command.engine);
  AddImageFlags(table, command);
  AddParallelFlags(table, command.engine.parallel);
  AddNodeFlags(table, command.node);
  AddLimitFlags(table, command);
}

}  // namespace

Subcommand Describe(ServeCommand& command) {
  Subcommand table("serve", "[MODEL] [flags]", "Serve a model over HTTP");
  AddServeFlags(table, command);
  table.footer =
      "What has no [default] is chosen from the model and the machine.\n"
      "The flags of FreeToken, vLLM and llama.cpp work too: --help-peers lists them.";
  return table;
}

Subcommand Describe(CheckCommand& command) {
  Subcommand table("check", "[MODEL] [flags]",
                   "Say whether a `serve` command would work, with no download and no load");
  table.Group("Check");
  table.Switch("--download", command.download, "Download what the hub cache lacks of it");
  AddSizes(table, "--assume-gpu", command.assumed_gpu_bytes,
           "Plan for GPUs of this size: 24G, or by rank 16G,8G");
  table.Size("--assume-ram", command.assumed_ram_bytes, "Plan for a host with this much memory");
  AddServeFlags(table, command.serve);
  return table;
}

Subcommand Describe(ProfileCommand& command) {
  Subcommand table("profile", "[MODEL] [flags]",
                   "Time each op of a model's steps, beside its floor");
  AddModelFlags(table, command.model);
  table.Group("Profile");
  const auto add_step = [&](const std::string& text) { command.steps.push_back(ParseStep(text)); };
  table.Add("--step", "SHAPE", "SEQUENCESxTOKENS[@CONTEXT]; repeats [1x1@1024, 1x8192]", add_step)
      .repeats = true;
  AddEngineFlags(table, command.engine);
  return table;
}

Subcommand Describe(DoctorCommand& command) {
  Subcommand table("doctor", "[flags]",
                   "Describe this machine, and check every kernel on it against the reference");
  table.Group("Flags");
  AddDeviceFlags(table, command.device);
  table.Text("--only", "TEXT", command.only, "Run only the checks whose names contain this");
  table.Switch("--verbose", command.verbose, "Name each kernel check before it runs");
  AddConfigFlag(table);
  return table;
}

Subcommand Describe(PullCommand& command) {
  Subcommand table("pull", "MODEL [flags]", "Download a model into the Hugging Face cache");
  command.model.model.clear();
  AddSourceFlags(table, command.model);
  return table;
}

Subcommand Describe(ListCommand& /*command*/) {
  Subcommand table("list", "[flags]", "List the models in the Hugging Face cache");
  table.Group("Flags");
  AddConfigFlag(table);
  return table;
}

Subcommand Describe(RemoveCommand& command) {
  Subcommand table("rm", "ID... [flags]", "Remove models from the Hugging Face cache");
  table.Group("Flags");
  const auto add_id = [&](const std::string& text) { command.ids.push_back(text); };
  table.Add("id", "ID", "A hub id; all its revisions go", add_id).repeats = true;
  AddConfigFlag(table);
  return table;
}

}  // namespace sluice
