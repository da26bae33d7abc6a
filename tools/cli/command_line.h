#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace sluice {

struct ModelFlags {
  std::string model = "HuggingFaceTB/SmolLM2-360M-Instruct";  // A folder or a Hugging Face id.
  std::string revision = "main";
};

struct DeviceFlags {
  std::string kind = "auto";
  std::vector<uint32_t> gpus;  // One for each rank of this host. Never empty once it is parsed.
  uint32_t cpu_threads = 0;
};

struct ParallelFlags {
  uint32_t size = 1;
  bool expert_parallel = false;
  uint32_t num_nodes = 1;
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
  uint32_t state_cache_size = 0;
  std::string moe_strategy = "auto";
  std::optional<double> moe_cache_rate;
  std::optional<uint32_t> moe_cache_size;
  uint32_t moe_cpu_threads = 0;
  std::optional<uint64_t> gpu_memory;
  std::optional<uint64_t> host_memory;
  std::optional<uint64_t> pinned_memory;
};

struct AccessFlags {
  std::vector<std::string> api_keys;
  std::string api_key_file;
  std::vector<std::string> cors_origins;
};

struct NodeFlags {
  uint32_t rank = 0;
  std::string host;  // Node 0's, with no brackets.
  uint16_t port = 0;
  std::string secret_file;
};

struct ServeCommand {
  ModelFlags model;
  EngineFlags engine;
  AccessFlags access;
  NodeFlags node;
  std::string tool_call_parser;  // Empty leaves each of these two to the checkpoint.
  std::string reasoning_parser;
  std::string served_model_name;  // Empty stands for the model as it was typed.
  std::string host = "127.0.0.1";
  uint16_t port = 1919;
  uint32_t num_tokenizers = 1;
  uint64_t max_body_bytes = 32 << 20;
  uint32_t max_open_requests = 1024;
  double idle_timeout_seconds = 60;
  double keep_alive_seconds = 5;
  double drain_timeout_seconds = 30;
  double hang_timeout_seconds = 600;
  std::string log_format = "text";
  std::vector<std::string> warnings;  // About the settings, for the log once it has its format.
};

struct CheckCommand {
  ModelFlags model;
  EngineFlags engine;
  bool download = false;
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

struct LaunchCommand {
  std::string agent;
  std::vector<std::string> agent_arguments;
  std::string url = "http://127.0.0.1:1919";
  AccessFlags access;  // Only its keys.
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

using Command = std::variant<ServeCommand, CheckCommand, ProfileCommand, DoctorCommand,
                             LaunchCommand, WorkerCommand, ExitCommand>;

Command ParseCommandLine(int argc, const char* const* argv);

}  // namespace sluice
