// The only file that includes CLI11, which is slow to compile.
#include "tools/cli/command_line.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <iostream>

#include "common/build_id.h"

namespace sluice {
namespace {

constexpr int kUsageError = 2;
constexpr uint64_t kMaxCount = 1'000'000'000;
constexpr double kDaySeconds = 24 * 60 * 60;

template <class Number>
bool ParseNumber(const std::string& text, Number& number) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  return error == std::errc() && stop == end;
}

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

void AddModelFlags(CLI::App& app, ModelFlags& flags) {
  app.option_defaults()->group("Model");
  AddText(app, "model,--model,--model-path", flags.model, "A folder or a Hugging Face id");
  AddText(app, "--revision", flags.revision, "The branch, tag or commit of a Hugging Face model");
}

void AddEngineFlags(CLI::App& app, EngineFlags& flags) {
  app.option_defaults()->group("Engine");
  AddText(app, "--device", flags.device, "auto takes a GPU if there is one")
      ->check(CLI::IsMember({"auto", "cuda", "cpu"}));
  AddInteger(app, "--gpu", flags.gpu, 0, 1023, "Which of the visible GPUs to use");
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
  AddInteger(app, "--cpu-threads", flags.cpu_threads, 1, 4096,
             "Threads that compute on the CPU (default: chosen from the cores)");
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
  AddEngineFlags(serve_app, serve.engine);

  WorkerCommand worker;
  CLI::App& worker_app = *app.add_subcommand("worker")->group("");  // Hidden from the help.
  worker_app.add_option("name", worker.name)->required();
  worker_app.add_option("--build", worker.supervisor_build)->required();

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return ExitCommand{app.exit(error) == 0 ? 0 : kUsageError};
  }
  if (serve_app.parsed()) return serve;
  if (worker_app.parsed()) return worker;
  std::cerr << app.help();
  return ExitCommand{kUsageError};
}

}  // namespace sluice
