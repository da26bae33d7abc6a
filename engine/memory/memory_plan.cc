#include "engine/memory/memory_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/error.h"
#include "common/round_up.h"
#include "engine/memory/block_memory.h"
#include "engine/memory/cache_division.h"

namespace sluice {
namespace {

// Left free on a GPU for recorded graphs and for library code that loads late.
constexpr size_t kDriverReserve = size_t{384} << 20;
// What is in use on a GPU at the start is taken for our own context, up to this.
constexpr size_t kMostContextBytes = size_t{768} << 20;
// Left free on the host for the server's other needs, and for the system's.
constexpr size_t kHostReserve = size_t{2} << 30;
// Beside a GPU the experts also leave one part in this many. The driver's tables for pinned pages
// and the buffers of the CPU's experts grow with the model.
constexpr size_t kHostMarginDivisor = 16;
// Without a flag, the host cache may take one part in this many of the free host memory.
constexpr size_t kHostCacheDivisor = 4;
// On the CPU, room for so many experts to pass from their files, even if the budget takes all.
constexpr size_t kLeastHostExperts = 8;
constexpr size_t kLargeGpuBytes = size_t{16} << 30;
// The fewest rows of logits in a step, so that a prompt is scored in few steps.
constexpr uint32_t kMinLogitRows = 64;
// Recurrent layers keep their inputs for each token of a round, over 1 MB in all for a large model.
constexpr uint32_t kMostRoundTokens = 256;
constexpr uint32_t kFewRoundTokens = 32;
// The checkpoints that one step can leave inside its spans.
constexpr uint32_t kCutsPerStep = 64;
// Steps up to this size never borrow workspace from the experts.
constexpr uint32_t kLeastWorkspaceTokens = 512;
// Idle prefixes keep one part in this many of what the pools share, or all that the experts cannot
// use. A host cache gives them back so fast that they keep less.
constexpr size_t kIdleDivisor = 4;
constexpr size_t kIdleDivisorWithHostCache = 16;
// An elastic pool changes by about one part in this many of what the pools share.
constexpr size_t kStepDivisor = 64;
// Of one image, unless a flag or the model's own limit says otherwise.
constexpr uint64_t kMostTileTokens = 16384;
constexpr uint64_t kFewTileTokens = 4096;
constexpr uint64_t kLeastTileTokens = 256;

size_t Minus(size_t a, size_t b) { return a - std::min(a, b); }

size_t RanksOnHost(const proto::EngineOptions& options) {
  return std::max(options.parallel().ranks_on_host(), 1U);
}

size_t RanksOnDevice(const DeviceFacts& device, const proto::EngineOptions& options) {
  return device.is_host ? RanksOnHost(options) : std::max(options.parallel().ranks_on_gpu(), 1U);
}

// For all ranks that share the device.
void SetBudget(MemoryPlan& plan, const DeviceFacts& device, const proto::EngineOptions& options) {
  const MemoryInfo& memory = device.memory;
  const size_t ranks = RanksOnDevice(device, options);
  const size_t reserve = device.is_host ? 0 : ranks * kDriverReserve;
  const auto share =
      static_cast<size_t>(static_cast<double>(memory.total) * options.memory_ratio());
  plan.budget_bytes = std::min(share, Minus(memory.available, reserve));
  plan.budget_flag = fmt::format("--memory-ratio {}", options.memory_ratio());
  if (!options.has_gpu_memory()) return;
  const size_t context =
      device.is_host ? 0 : std::min(memory.total - memory.available, ranks * kMostContextBytes);
  const size_t capped = Minus(options.gpu_memory(), context + reserve);
  if (capped >= plan.budget_bytes) return;
  plan.budget_bytes = capped;
  plan.budget_flag = fmt::format("--gpu-memory {}", FormatBytes(options.gpu_memory()));
}

// The tower's workspace grows with the largest tile, and its time with the square of that.
proto::Vision SizeVision(proto::Vision vision, const proto::ModelLimits& limits,
                         const proto::EngineOptions& options, bool is_large_gpu) {
  const uint64_t side = vision.token_side();
  uint64_t tokens = vision.squares().side() / side * (vision.squares().side() / side);
  if (vision.has_whole()) {
    const uint64_t usual = is_large_gpu ? kMostTileTokens : kFewTileTokens;
    const uint64_t allowed = options.max_image_tokens() > 0 ? options.max_image_tokens() : usual;
    // A narrow picture is rounded up to more than its area.
    const uint64_t wanted = std::max(vision.whole().max_pixels() / (side * side), kLeastTileTokens);
    tokens = std::min({wanted, allowed, uint64_t{limits.max_model_len()}});
  }
  vision.set_max_tile_tokens(tokens);
  vision.set_cache_rows(
      std::max(tokens, std::min<uint64_t>(kFewTileTokens, limits.max_model_len())));
  return vision;
}

proto::ModelLimits ChooseLimits(const ModelCosts& model, const DeviceFacts& device,
                                const proto::EngineOptions& options, size_t budget) {
  const auto context = static_cast<uint32_t>(model.context_length);
  if (options.max_model_len() > context) {
    throw Error("--max-model-len is {}, but the model's context is {} tokens: lower it",
                options.max_model_len(), context);
  }
  const auto given_or = [](uint32_t given, uint32_t usual) { return given > 0 ? given : usual; };
  const bool large = budget >= kLargeGpuBytes;
  // Each step of a prompt fetches nearly all missing experts, however few tokens it has.
  const bool long_steps = large || model.experts;
  const uint32_t tokens =
      given_or(options.max_prefill_length(), device.is_host ? 512 : (long_steps ? 8192 : 2048));
  const uint32_t sequences =
      given_or(options.max_running_requests(), device.is_host || !large ? 32 : 256);

  proto::ModelLimits limits;
  const uint32_t ranks = options.parallel().size();
  limits.set_device(ranks > 1 ? fmt::format("each of {} ranks on {}", ranks, device.name)
                              : device.name);
  limits.set_vocab_size(model.vocab_size);
  limits.set_max_model_len(given_or(options.max_model_len(), context));
  limits.set_max_context(limits.max_model_len());
  limits.set_max_step_tokens(tokens);
  limits.set_max_sequences(std::min(sequences, tokens));
  limits.set_max_logit_rows(std::max(limits.max_sequences(), kMinLogitRows));
  if (options.speculation() != proto::SPECULATION_OFF) {
    proto::Speculation& speculation = *limits.mutable_speculation();
    speculation.set_mtp(model.has_mtp);
    speculation.set_lookup(options.speculation() != proto::SPECULATION_MTP);
    speculation.set_draft_tokens(options.draft_tokens());
    speculation.set_max_round_tokens(
        std::min({large ? kMostRoundTokens : kFewRoundTokens, limits.max_logit_rows(), tokens}));
  }
  if (model.vision)
    *limits.mutable_vision() = SizeVision(*model.vision, limits, options, large && !device.is_host);
  DeclareCacheGroups(model.caches, limits);
  if (std::ranges::any_of(limits.cache_groups(), HoldsStates))
    limits.set_max_segments(limits.max_sequences() + kCutsPerStep);
  return limits;
}

// With `max_slots` and `start_slots` as they would be if memory had no end.
ExpertPlan BeginExpertPlan(ModelCosts::Experts experts, const DeviceFacts& device,
                           const proto::EngineOptions& options, Agreement agreement) {
  for (size_t& bytes : experts.record_bytes) bytes = agreement.Most(bytes);
  const RecordLayout records(experts.record_bytes);
  const int count = records.num_layers() * experts.per_layer;
  const size_t least = device.least_chunk_bytes;
  ExpertPlan plan{.strategy = options.moe_strategy() == proto::MOE_AUTO ? proto::MOE_HYBRID
                                                                        : options.moe_strategy(),
                  .records = records,
                  .num_experts = count,
                  .table_bytes = experts.table_bytes,
                  .chunk_bytes = std::clamp<size_t>(16 * records.mean() / least, 1, 16) * least,
                  .min_slots = std::min(experts.top_k, experts.per_layer),
                  .start_slots = count,
                  .max_slots = count};
  if (options.has_moe_cache_size()) {
    if (options.moe_cache_size() < static_cast<uint32_t>(plan.min_slots)) {
      throw Error(
          "--moe-cache-size is {}, but must be at least {}: the experts that a token chooses",
          options.moe_cache_size(), plan.min_slots);
    }
    plan.start_slots =
        static_cast<int>(std::min<int64_t>(options.moe_cache_size(), plan.num_experts));
  } else if (options.has_moe_cache_rate()) {
    const auto slots = static_cast<int>(std::lround(options.moe_cache_rate() * plan.num_experts));
    plan.start_slots = std::max(slots, plan.min_slots);
  }
  return plan;
}

// An upper bound on what groups that change their sizes within `room` lose by taking whole chunks.
// Those that trade may each have all of it.
size_t RoundingBytes(const MemoryPlan& plan, const DeviceFacts& device, size_t room, bool trade) {
  if (!plan.experts && !trade) return 0;
  const size_t of_group = room / BlockMemory::MostChunks(plan.experts.has_value());
  size_t bytes = trade ? 0 : of_group;
  for (const CacheLayout& layout : plan.layouts) {
    if (layout.parts.empty()) continue;
    const size_t least = layout.parts.size() * device.least_chunk_bytes;
    const bool parts_are_alike =
        std::ranges::count(layout.parts, layout.parts.front()) == std::ssize(layout.parts);
    bytes += !trade ? least : parts_are_alike ? std::max(least, of_group) : least + of_group;
  }
  return bytes;
}

void SetElasticity(MemoryPlan& plan) {
  auto& groups = *plan.limits.mutable_cache_groups();
  const size_t most_slot_bytes = plan.experts->records.BytesOfFirst(plan.experts->start_slots);
  const size_t idle = std::max(
      plan.pool_bytes / (plan.host_cache_bytes > 0 ? kIdleDivisorWithHostCache : kIdleDivisor),
      Minus(plan.pool_bytes, plan.step_bytes + most_slot_bytes));
  for (proto::CacheGroup& group : groups) {
    const auto blocks_in = [&](size_t bytes) {
      return std::clamp<size_t>(bytes / groups.size() / group.bytes_per_block(), 1,
                                group.num_blocks());
    };
    group.mutable_elasticity()->set_idle_blocks(blocks_in(idle));
    group.mutable_elasticity()->set_step_blocks(
        blocks_in(std::min(plan.pool_bytes / kStepDivisor, size_t{256} << 20)));
  }
}

// Those that retain everything get twice the share of the others. If one would get no block, none
// gets any, and it returns what that one lacks.
std::optional<std::string> DivideHostCache(MemoryPlan& plan, size_t bytes, size_t ranks,
                                           Agreement agreement) {
  const auto weight_of = [](const CacheLayout& layout) -> size_t {
    return layout.parts.empty()                                     ? 0
           : layout.kind.retention == proto::CacheGroup::EVERYTHING ? 2
                                                                    : 1;
  };
  const size_t weights = std::transform_reduce(plan.layouts.begin(), plan.layouts.end(), size_t{0},
                                               std::plus(), weight_of);
  proto::ModelLimits limits = plan.limits;
  size_t taken = 0;
  for (int index = 0; index < limits.cache_groups_size(); ++index) {
    const CacheLayout& layout = plan.layouts[index];
    proto::CacheGroup& group = *limits.mutable_cache_groups(index);
    const size_t blocks = agreement.Least(
        layout.parts.empty() ? group.num_blocks()
                             : bytes / weights * weight_of(layout) / layout.bytes_per_block());
    if (blocks == 0) {
      return fmt::format(
          "this model's {} would need at least {}", LabelOf(group),
          FormatBytes(ranks * weights * (layout.bytes_per_block() / weight_of(layout) + 1)));
    }
    group.set_host_blocks(std::min<size_t>(blocks, INT32_MAX));
    taken += group.host_blocks() * layout.bytes_per_block();
  }
  plan.limits = limits;
  plan.host_cache_bytes = taken;
  return std::nullopt;
}

// It comes before the experts.
void PlanGivenHostCache(MemoryPlan& plan, const DeviceFacts& device,
                        const proto::EngineOptions& options, Agreement agreement) {
  const std::string flag = fmt::format("--host-cache is {}", FormatBytes(options.host_cache()));
  if (options.has_host_memory() && options.host_cache() > options.host_memory())
    throw Error("{}, but must be a part of --host-memory", flag);
  if (options.host_cache() > device.available_on_host)
    throw Error("{}, but the host has only {} free", flag, FormatBytes(device.available_on_host));
  const size_t ranks = RanksOnHost(options);
  if (const auto lack = DivideHostCache(plan, options.host_cache() / ranks, ranks, agreement))
    throw Error("{}, but {}", flag, *lack);
}

// It has a share of what the experts leave, within the flags' limits.
size_t DefaultHostCacheBytes(const MemoryPlan& plan, const ModelCosts& model,
                             const DeviceFacts& device, const proto::EngineOptions& options) {
  const size_t ranks = RanksOnHost(options);
  if (plan.experts && plan.experts->on_host < plan.experts->num_experts) return 0;
  const size_t experts = plan.experts ? plan.experts->host_bytes() : 0;
  size_t bytes =
      Minus(device.available_on_host / ranks, experts + model.host_weight_bytes + kHostReserve) /
      kHostCacheDivisor;
  if (options.has_host_memory())
    bytes = std::min(bytes, Minus(options.host_memory() / ranks, experts));
  if (options.has_pinned_memory())
    bytes = std::min(bytes, Minus(options.pinned_memory() / ranks, experts));
  return bytes;
}

size_t HostBytesForExperts(const MemoryPlan& plan, const ModelCosts& model,
                           const DeviceFacts& device, const proto::EngineOptions& options) {
  const size_t available = device.available_on_host / RanksOnHost(options);
  size_t taken = model.host_weight_bytes +
                 std::min(kHostReserve + available / kHostMarginDivisor, available / 4);
  if (device.is_host) {
    // The device's memory is the same memory. What its budget leaves is the host's.
    taken = std::min(plan.budget_bytes,
                     plan.weight_bytes + plan.step_bytes + plan.all_cache_bytes() +
                         plan.experts->records.BytesOfFirst(plan.experts->max_slots));
    taken += model.host_weight_bytes;
    taken += Minus(available, taken) / 2;
    taken = std::min(taken, Minus(available, kLeastHostExperts * plan.experts->records.largest()));
  }
  const size_t free = Minus(available, taken);
  const size_t allowed = options.has_host_memory()
                             ? std::min<size_t>(free, options.host_memory() / RanksOnHost(options))
                             : free;
  return Minus(allowed, plan.host_cache_bytes);
}

std::string DescribeShortfall(const MemoryPlan& plan, const CacheDivision& caches,
                              size_t slot_bytes) {
  return fmt::format(
      "the model needs {} for weights{}, {} of workspace and {} of cache for {} tokens, but "
      "{} has {} to give at {}: raise that, lower --max-prefill-length, "
      "--max-running-requests or --kv-cache-tokens, or choose a smaller model",
      FormatBytes(plan.weight_bytes + slot_bytes),
      plan.experts ? " even with all it can on the host" : "", FormatBytes(plan.step_bytes),
      FormatBytes(caches.bytes()), caches.kv_tokens(), plan.limits.device(),
      FormatBytes(plan.budget_bytes), plan.budget_flag);
}

// Returns the room of the cache groups. Two layers' slots let a prompt's experts travel while the
// layer before is computed, so those are kept if they take no more than half of what is spare.
size_t DivideWithExperts(ExpertPlan& experts, int per_layer, size_t spare) {
  const size_t least = experts.DeviceBytes(experts.min_slots);
  experts.reserved_slots =
      std::min({2 * per_layer, experts.SlotsIn(least + spare / 2), experts.start_slots});
  return spare + least - experts.DeviceBytes(experts.reserved_slots);
}

}  // namespace

MemoryPlan PlanMemory(const ModelCosts& model, const DeviceFacts& device,
                      const proto::EngineOptions& options, Agreement agreement) {
  MemoryPlan plan{.weight_bytes = agreement.Most(model.weight_bytes), .layouts = model.caches};
  SetBudget(plan, device, options);
  plan.budget_bytes = agreement.Least(plan.budget_bytes / RanksOnDevice(device, options));
  proto::ModelLimits& limits = plan.limits;
  limits = ChooseLimits(model, device, options, plan.budget_bytes);
  const auto workspace_for = [&](uint32_t tokens, bool with_images = false) {
    proto::ModelLimits of_step = limits;
    if (!with_images) of_step.mutable_vision()->clear_max_tile_tokens();
    return agreement.Most(model.workspace_bytes(of_step, static_cast<int>(tokens)));
  };
  plan.step_bytes = workspace_for(limits.max_step_tokens(), /*with_images=*/true);
  CacheDivision caches(limits, options);

  size_t slot_bytes = 0;
  if (model.experts) {
    plan.experts = BeginExpertPlan(*model.experts, device, options, agreement);
    plan.weight_bytes += plan.experts->table_bytes;
    plan.workspace_chunk_bytes = 8 * device.least_chunk_bytes;
    plan.step_bytes = RoundUpTo(plan.step_bytes, plan.workspace_chunk_bytes);
    plan.least_step_bytes =
        RoundUpTo(workspace_for(std::max(kLeastWorkspaceTokens, limits.max_sequences())),
                  plan.workspace_chunk_bytes);
    plan.pool_bytes = Minus(plan.budget_bytes, plan.weight_bytes);
    slot_bytes = plan.experts->DeviceBytes(plan.experts->min_slots);
  }
  slot_bytes +=
      RoundingBytes(plan, device, Minus(plan.budget_bytes, plan.weight_bytes), caches.trades());
  const size_t least = plan.weight_bytes + plan.step_bytes + slot_bytes + caches.bytes();
  if (least > plan.budget_bytes) {
    plan.shortfall = DescribeShortfall(plan, caches, slot_bytes);
    if (device.memory.available < least) {
      plan.shortfall +=
          fmt::format(". Only {} of its {} is free", FormatBytes(device.memory.available),
                      FormatBytes(device.memory.total));
    }
    return plan;
  }
  size_t spare = plan.budget_bytes - least;
  if (plan.experts) spare = DivideWithExperts(*plan.experts, model.experts->per_layer, spare);
  caches.Grow(caches.bytes() + spare, device.is_host);
  limits = caches.Limits();
  for (proto::CacheGroup& group : *limits.mutable_cache_groups()) {
    if (plan.experts) group.mutable_elasticity();  // Its numbers depend on the host cache.
  }

  size_t empty_bytes = plan.least_step_bytes;
  for (int i = 0; i < limits.cache_groups_size(); ++i) {
    const proto::CacheGroup& group = limits.cache_groups(i);
    plan.cache_bytes.push_back(BlockMemory::BytesFor(
        plan.layouts[i], group, device.least_chunk_bytes, StartingBlocks(group)));
    empty_bytes += BlockMemory::BytesFor(plan.layouts[i], group, device.least_chunk_bytes, 0);
  }
  if (options.host_cache() > 0) PlanGivenHostCache(plan, device, options, agreement);
  if (plan.experts) {
    ExpertPlan& experts = *plan.experts;
    experts.max_slots = experts.SlotsIn(plan.pool_bytes - empty_bytes);
    experts.start_slots = std::min(experts.start_slots, experts.max_slots);
    PlanHostExperts(experts, options, HostBytesForExperts(plan, model, device, options));
  }
  if (!options.has_host_cache() && !device.is_host)
    DivideHostCache(plan, DefaultHostCacheBytes(plan, model, device, options), RanksOnHost(options),
                    agreement);
  if (plan.experts) SetElasticity(plan);
  proto::MemoryUse& memory = *limits.mutable_memory();
  memory.set_total(device.memory.total);
  memory.set_budget(plan.budget_bytes);
  memory.set_weights(plan.weight_bytes);
  memory.set_workspace(plan.step_bytes);
  return plan;
}

const char* LabelOf(const proto::CacheGroup& group) {
  if (HoldsStates(group)) return "recurrent states";
  return group.window() > 0 ? "windows" : "KV cache";
}

size_t MemoryPlan::all_cache_bytes() const {
  return std::reduce(cache_bytes.begin(), cache_bytes.end());
}

std::string MemoryPlan::Describe() const {
  std::string text =
      fmt::format("{}: weights {}, {}workspace {}", limits.device(), FormatBytes(weight_bytes),
                  experts ? "and at most: " : "", FormatBytes(step_bytes));
  for (int i = 0; i < limits.cache_groups_size(); ++i) {
    const proto::CacheGroup& group = limits.cache_groups(i);
    if (cache_bytes[i] == 0) continue;
    text += fmt::format(", {} {} ({}{})", LabelOf(group), FormatBytes(cache_bytes[i]),
                        size_t{StartingBlocks(group)} * std::max(group.tokens_per_block(), 1U),
                        HoldsStates(group) ? "" : " tokens");
  }
  if (std::ranges::any_of(limits.cache_groups(), &proto::CacheGroup::has_share))
    text += ", which trade memory";
  text += fmt::format("; context {} tokens", limits.max_context());
  if (limits.max_context() < limits.max_model_len())
    text += fmt::format(" of the model's {}", limits.max_model_len());
  if (host_cache_bytes > 0) text += "; host cache up to " + FormatBytes(host_cache_bytes);
  if (limits.speculation().mtp()) text += "; the MTP layer drafts";
  if (limits.has_vision()) text += "; it sees images";
  if (experts) text += "; " + experts->Describe();
  return text;
}

}  // namespace sluice
