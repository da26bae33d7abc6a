#include "engine/memory_plan.h"

#include <algorithm>

#include "common/error.h"
#include "engine/step_buffers.h"

namespace sluice {
namespace {

// Left free on a GPU for recorded graphs and for library code that loads late.
constexpr size_t kDriverReserve = size_t{384} << 20;
// The host's memory has other users, so the KV cache stops here unless one context needs more.
constexpr size_t kHostCacheBytes = size_t{4} << 30;
constexpr size_t kLargeGpuBytes = size_t{20} << 30;
// The fewest rows of logits in a step, so that a prompt is scored in few steps.
constexpr uint32_t kMinLogitRows = 64;

size_t PagesFor(size_t tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

size_t Budget(const Backend& backend, double ratio) {
  const MemoryInfo memory = backend.Memory();
  const size_t reserve = backend.is_host() ? 0 : std::min(kDriverReserve, memory.available);
  const auto share = static_cast<size_t>(static_cast<double>(memory.total) * ratio);
  return std::min(share, memory.available - reserve);
}

proto::ModelLimits ChooseLimits(const Model& model, const Backend& backend,
                                const proto::EngineOptions& options) {
  const auto context = static_cast<uint32_t>(model.context_length());
  if (options.max_model_len() > context) {
    throw Error("--max-model-len is {}, but the model's context is {} tokens: lower it",
                options.max_model_len(), context);
  }
  const auto given_or = [](uint32_t given, uint32_t usual) { return given > 0 ? given : usual; };
  const bool large = backend.Memory().total >= kLargeGpuBytes;
  const uint32_t tokens =
      given_or(options.max_prefill_length(), backend.is_host() ? 512 : (large ? 8192 : 2048));
  const uint32_t sequences =
      given_or(options.max_running_requests(), backend.is_host() || !large ? 32 : 256);

  proto::ModelLimits limits;
  limits.set_device(backend.Describe());
  limits.set_vocab_size(model.vocab_size());
  limits.set_max_model_len(given_or(options.max_model_len(), context));
  limits.set_max_context(limits.max_model_len());
  limits.set_max_step_tokens(tokens);
  limits.set_max_sequences(std::min(sequences, tokens));
  limits.set_max_logit_rows(std::max(limits.max_sequences(), kMinLogitRows));
  return limits;
}

// The blocks that are worth having, however much memory there is.
size_t UsefulBlocks(const proto::ModelLimits& limits, const Backend& backend, size_t block_bytes) {
  const size_t one_context = PagesFor(limits.max_model_len());
  if (backend.is_host()) return std::max(one_context, kHostCacheBytes / block_bytes);
  return one_context * std::max(limits.max_sequences(), 256U);
}

}  // namespace

MemoryPlan PlanMemory(const Model& model, const ModelSource& source, const Backend& backend,
                      const proto::EngineOptions& options) {
  MemoryPlan plan{.weight_bytes = source.weights.bytes(),
                  .limits = ChooseLimits(model, backend, options)};
  proto::ModelLimits& limits = plan.limits;
  plan.step_bytes = StepBuffers::Bytes(limits, model, backend);

  const size_t block_bytes = source.kv.bytes_per_block();
  const size_t budget = Budget(backend, options.memory_ratio());
  const size_t fixed = plan.weight_bytes + plan.step_bytes + block_bytes;
  const size_t room = budget > fixed ? (budget - fixed) / block_bytes : 0;
  const size_t asked = PagesFor(options.kv_cache_tokens());
  // Without a flag, a context that shrinks to less than this is no use to anybody.
  const size_t least = asked > 0 ? asked : PagesFor(std::min(limits.max_model_len(), 512U));
  if (room < least) {
    throw Error(
        "the model needs {} for weights, {} of workspace and {} for a KV cache of {} tokens, but "
        "{} has {} to give at --memory-ratio {}: raise that, lower --max-prefill-length, "
        "--max-running-requests or --kv-cache-tokens, or choose a smaller model",
        FormatBytes(plan.weight_bytes), FormatBytes(plan.step_bytes),
        FormatBytes(least * block_bytes), least * kPageTokens, limits.device(), FormatBytes(budget),
        options.memory_ratio());
  }
  const size_t blocks = std::min<size_t>(
      {room, asked > 0 ? asked : UsefulBlocks(limits, backend, block_bytes), 1U << 24});
  plan.kv_bytes = (blocks + 1) * block_bytes;
  limits.set_max_context(std::min<size_t>(limits.max_model_len(), blocks * kPageTokens));
  proto::CacheGroup& kv = *limits.add_cache_groups();
  kv.set_tokens_per_block(kPageTokens);
  kv.set_bytes_per_block(block_bytes);
  kv.set_num_blocks(blocks);
  return plan;
}

std::string MemoryPlan::Describe() const {
  return fmt::format(
      "{}: weights {}, workspace {}, KV cache {} ({} tokens); context {} tokens{}", limits.device(),
      FormatBytes(weight_bytes), FormatBytes(step_bytes), FormatBytes(kv_bytes),
      size_t{limits.cache_groups(0).num_blocks()} * kPageTokens, limits.max_context(),
      limits.max_context() < limits.max_model_len()
          ? fmt::format(" of the model's {}", limits.max_model_len())
          : "");
}

}  // namespace sluice
