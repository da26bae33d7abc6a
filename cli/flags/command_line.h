#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace sluice {

struct ModelFlags {
  std::string model = "HuggingFaceTB/SmolLM2-360M-Instruct";  // A folder or a Hugging Face id.
  std::string revision = "main";
  bool dummy_weights = false;
};

struct DeviceFlags {
  std::string kind = "auto";
  std::vector<uint32_t> gpus;  // One for each rank of this host. Never empty once it is parsed.
  uint32_t cpu_threads = 0;
};

struct ParallelFlags {
  uint32_t tensor_size = 0;  // 0 if it is not named, as is the next.
  uint32_t pipeline_size = 0;
  std::string split_mode = "auto";
  std::vector<double> tensor_split;
  bool expert_parallel = false;
  std::string sum_dtype = "auto";
  uint32_t num_nodes = 1;

  // What those come to once they are parsed, as in proto::ParallelOptions.
  uint32_t size = 1;
  uint32_t stages = 1;
  bool automatic = false;
  bool takes_every_gpu = false;  // It stands for one until they have been counted.
};

// As proto::EngineOptions, where 0 leaves a value to the engine.
struct EngineFlags {
  DeviceFlags device;
  ParallelFlags parallel;
  double memory_ratio = 0.9;
  uint32_t max_running_requests = 0;
  uint32_t max_prefill_length = 0;
  uint32_t max_model_len = 0;
  uint64_t kv_cache_tokens = 0;
  bool fp8_kv_cache = false;
  std::string activation_dtype = "auto";
  bool enforce_eager = false;
  std::string speculation = "auto";
  uint32_t draft_tokens = 0;
  uint32_t state_cache_size = 0;
  std::string moe_strategy = "auto";
  std::optional<double> moe_cache_rate;
  std::optional<uint32_t> moe_cache_size;
  uint32_t moe_cpu_threads = 0;
  std::vector<uint64_t> gpu_memory;  // One for all, or one for each rank of this host.
  std::optional<uint64_t> host_memory;
  std::optional<uint64_t> pinned_memory;
  std::optional<uint64_t> host_cache;
  bool text_model_only = false;
  bool enable_vision = false;
  uint32_t max_image_tokens = 0;
  std::string tower_file;
  // JSON objects, or empty. Once they are parsed, the first includes the second.
  std::string config_overrides;
  std::string rope_scaling;
};

struct AccessFlags {
  std::vector<std::string> api_keys;
  std::string api_key_file;
  bool require_api_key = false;
  std::vector<std::string> cors_origins;
};

// As proto::ImageOptions.
struct ImageFlags {
  std::vector<std::string> hosts;
  std::string folder;
  uint32_t max_images = 256;
};

struct NodeFlags {
  uint32_t rank = 0;
  std::string host;  // Node 0's, with no brackets.
  uint16_t port = 0;
  std::string secret_file;
};

// For requests that leave these out. What is not set here is left to the checkpoint.
struct DefaultFlags {
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<uint32_t> top_k;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<uint32_t> reasoning_budget;
  std::string template_arguments;  // A JSON object, or empty.
  std::string chat_template;       // Its source, or empty.
};

struct ServeCommand {
  DefaultFlags defaults;
  ModelFlags model;
  EngineFlags engine;
  AccessFlags access;
  ImageFlags images;
  NodeFlags node;
  std::string tool_call_parser;  // Empty leaves each of these two to the checkpoint.
  std::string reasoning_parser;
  std::string served_model_name;  // Empty stands for the first alias, or the model as it was typed.
  std::vector<std::string> model_aliases;
  bool disable_prefix_caching = false;
  std::string host = "127.0.0.1";
  uint16_t port = 1919;
  uint32_t num_tokenizers = 1;
  uint64_t max_body_bytes = 32 << 20;
  uint32_t max_open_requests = 1024;
  double idle_timeout_seconds = 60;
  double keep_alive_seconds = 5;
  double drain_timeout_seconds = 30;
  double hang_timeout_seconds = 600;
  double sleep_idle_seconds = 0;
  std::string log_format = "text";
  std::vector<std::string> warnings;  // About the settings, for the log once it has its format.
  // The command as it is for each further model that the config file lists.
  std::vector<ServeCommand> further_models;
};

struct CheckCommand {
  ServeCommand serve;
  bool download = false;
  std::vector<uint64_t> assumed_gpu_bytes;  // As EngineFlags::gpu_memory.
  std::optional<uint64_t> assumed_ram_bytes;
};

struct ProfileCommand {
  struct Step {
    int sequences = 1;
    int tokens = 1;
    int context = 0;
  };

  ModelFlags model;
  EngineFlags engine;
  std::vector<Step> steps;  // Empty stands for one decode step and one prefill step.
};

struct DoctorCommand {
  DeviceFlags device;
  std::string only;  // A part of the names of the kernel checks to run.
  bool verbose = false;
};

struct PullCommand {
  ModelFlags model;
};

struct ListCommand {};

struct RemoveCommand {
  std::vector<std::string> ids;
};

// Which running server to talk to.
struct ClientFlags {
  std::string url = "http://127.0.0.1:1919";
  bool has_url = false;  // It is not the default.
  AccessFlags access;    // Only its keys.
  std::string config_file;
};

struct ShellCommand {
  ClientFlags client;
  std::vector<std::string> serve_arguments;  // With any, the shell starts a server of its own.
  std::string system_prompt;
  uint32_t max_tokens = 0;  // 0 is until the context is full.
  std::optional<double> temperature;
  bool by_line = false;
};

struct ControlCommand {
  ClientFlags client;
  std::string action;
  std::string operand;  // The prompt of `generate`, or what `cache` does.
  bool json = false;
  uint32_t timeout_seconds = 10;
  std::map<std::string, uint64_t> sizes;  // By their fields in /v1/cache/rebuild.
  std::optional<double> moe_cache_rate;
  bool automatic = false;
  double wait_seconds = 300;
  uint64_t since = 0;
  uint32_t limit = 512;
  uint32_t max_tokens = 16;
  bool ignore_eos = false;

  bool resizes() const { return !sizes.empty() || moe_cache_rate || automatic; }
};

struct BenchCommand {
  ClientFlags client;
  std::vector<std::string> cases;  // Empty stands for the quick ones.
  std::string model;               // Empty stands for the first that the server lists.
  uint32_t runs = 3;
  uint32_t timeout_seconds = 600;
  bool json = false;
};

struct LaunchCommand {
  std::string agent;
  std::vector<std::string> agent_arguments;
  ClientFlags client;
  bool dry_run = false;
};

// How the supervisor starts its workers. Every build must keep reading this form, so that it can
// tell a supervisor of another build what is wrong.
struct WorkerCommand {
  std::string name;
  std::string supervisor_build;
};

// The help, the version or a usage error has been printed, and nothing is left to do.
struct ExitCommand {
  int status = 0;
};

using Command = std::variant<ServeCommand, CheckCommand, ProfileCommand, DoctorCommand, PullCommand,
                             ListCommand, RemoveCommand, ShellCommand, ControlCommand, BenchCommand,
                             LaunchCommand, WorkerCommand, ExitCommand>;

Command ParseCommandLine(int argc, const char* const* argv);

}  // namespace sluice
