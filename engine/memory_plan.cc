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
// Without a flag, a context that shrinks to less than this is no use to anybody.
constexpr uint32_t kLeastContext = 512;
constexpr size_t kLeastCheckpoints = 4;
constexpr size_t kUsefulStatesPerSequence = 8;
// The checkpoints that one step can leave inside its spans.
constexpr uint32_t kCutsPerStep = 64;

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
  return std::min<size_t>(one_context * std::max(limits.max_sequences(), 256U), 1U << 24);
}

// Divides the room that the weights and the workspace leave. After the least that is of any use,
// one full context comes first. Recurrent states get half of what remains, and KV blocks the rest.
class CacheDivision {
 public:
  CacheDivision(const ModelSource& source, const proto::ModelLimits& limits,
                const proto::EngineOptions& options)
      : options_(options),
        block_bytes_(std::max<size_t>(source.kv.bytes_per_block(), 1)),
        state_bytes_(source.states.bytes_per_block()),
        blocks_(PagesFor(options.kv_cache_tokens() > 0
                             ? options.kv_cache_tokens()
                             : std::min(limits.max_model_len(), kLeastContext))) {
    if (state_bytes_ == 0) return;
    const size_t sequences = options.max_running_requests() > 0 ? limits.max_sequences() : 1;
    states_ =
        options.state_cache_size() > 0 ? options.state_cache_size() : sequences + kLeastCheckpoints;
    if (states_ < sequences + 2) {
      throw Error(
          "--state-cache-size is {}, but must be at least {}: two more than the running requests",
          states_, sequences + 2);
    }
  }

  size_t kv_tokens() const { return blocks_ * kPageTokens; }
  size_t kv_bytes() const { return (blocks_ + 1) * block_bytes_; }
  size_t state_bytes() const { return (states_ + 1) * state_bytes_; }

  void Grow(size_t room, const proto::ModelLimits& limits, const Backend& backend) {
    const auto spare = [&] { return room - kv_bytes() - state_bytes(); };
    const auto grow_blocks = [&](size_t wanted) {
      if (options_.kv_cache_tokens() == 0)
        blocks_ = std::min(wanted, blocks_ + spare() / block_bytes_);
    };
    grow_blocks(PagesFor(limits.max_model_len()));
    if (state_bytes_ > 0 && options_.state_cache_size() == 0) {
      const size_t share = backend.is_host() ? std::min(spare() / 2, kHostCacheBytes) : spare() / 2;
      states_ = std::min(states_ + share / state_bytes_,
                         kUsefulStatesPerSequence * std::max(limits.max_sequences(), 32U));
    }
    grow_blocks(UsefulBlocks(limits, backend, block_bytes_));
  }

  void WriteTo(proto::ModelLimits& limits) const {
    const auto add_group = [&](proto::CacheGroup::Retention retention, size_t bytes, size_t count) {
      proto::CacheGroup& group = *limits.add_cache_groups();
      group.set_retention(retention);
      group.set_tokens_per_block(kPageTokens);
      group.set_bytes_per_block(bytes);
      group.set_num_blocks(count);
    };
    limits.set_max_context(std::min<size_t>(limits.max_model_len(), kv_tokens()));
    add_group(proto::CacheGroup::EVERYTHING, block_bytes_, blocks_);
    if (state_bytes_ == 0) return;
    add_group(proto::CacheGroup::CHECKPOINTS, state_bytes_, states_);
    if (options_.max_running_requests() == 0) {
      // Leaves each running request a state for a checkpoint.
      limits.set_max_sequences(std::clamp<size_t>(states_ / 2 - 1, 1, limits.max_sequences()));
    }
  }

 private:
  const proto::EngineOptions& options_;
  size_t block_bytes_;
  size_t state_bytes_;
  size_t blocks_;
  size_t states_ = 0;
};

}  // namespace

MemoryPlan PlanMemory(const Model& model, const ModelSource& source, const Backend& backend,
                      const proto::EngineOptions& options) {
  MemoryPlan plan{.weight_bytes = source.weights.bytes(),
                  .budget_bytes = Budget(backend, options.memory_ratio()),
                  .limits = ChooseLimits(model, backend, options)};
  proto::ModelLimits& limits = plan.limits;
  if (source.states.bytes_per_block() > 0)
    limits.set_max_segments(limits.max_sequences() + kCutsPerStep);
  plan.step_bytes = StepBuffers::Bytes(limits, model, backend);

  CacheDivision caches(source, limits, options);
  const size_t fixed = plan.weight_bytes + plan.step_bytes;
  if (fixed + caches.kv_bytes() + caches.state_bytes() > plan.budget_bytes) {
    throw Error(
        "the model needs {} for weights, {} of workspace and {} of cache for {} tokens, but "
        "{} has {} to give at --memory-ratio {}: raise that, lower --max-prefill-length, "
        "--max-running-requests or --kv-cache-tokens, or choose a smaller model",
        FormatBytes(plan.weight_bytes), FormatBytes(plan.step_bytes),
        FormatBytes(caches.kv_bytes() + caches.state_bytes()), caches.kv_tokens(), limits.device(),
        FormatBytes(plan.budget_bytes), options.memory_ratio());
  }
  caches.Grow(plan.budget_bytes - fixed, limits, backend);
  caches.WriteTo(limits);
  plan.kv_bytes = caches.kv_bytes();
  plan.state_bytes = caches.state_bytes();
  return plan;
}

std::string MemoryPlan::Describe() const {
  std::string text =
      fmt::format("{}: weights {}, workspace {}, KV cache {} ({} tokens)", limits.device(),
                  FormatBytes(weight_bytes), FormatBytes(step_bytes), FormatBytes(kv_bytes),
                  size_t{limits.cache_groups(0).num_blocks()} * kPageTokens);
  if (state_bytes > 0)
    text += fmt::format(", recurrent states {} ({})", FormatBytes(state_bytes),
                        limits.cache_groups(1).num_blocks());
  text += fmt::format("; context {} tokens", limits.max_context());
  if (limits.max_context() < limits.max_model_len())
    text += fmt::format(" of the model's {}", limits.max_model_len());
  return text;
}

}  // namespace sluice
