#include "engine/memory/memory_plan.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/error.h"
#include "common/round_up.h"
#include "engine/memory/block_memory.h"
#include "engine/memory/cache_division.h"
#include "engine/memory/host_plan.h"

namespace sluice {
namespace {

// Left free on a GPU for recorded graphs and for library code that loads late.
constexpr size_t kDriverReserve = size_t{384} << 20;
// What is in use on a GPU at the start is taken for our own context, up to this.
constexpr size_t kMostContextBytes = size_t{768} << 20;
constexpr size_t kLargeGpuBytes = size_t{16} << 30;
// The fewest rows of logits in a step, so that a prompt is scored in few steps.
constexpr uint32_t kMinLogitRows = 64;
// Recurrent layers keep their inputs for each token of a round, over 1 MB in all for a large model.
constexpr uint32_t kMostRoundTokens = 256;
constexpr uint32_t kFewRoundTokens = 32;
// So that its stages overlap, a pipeline may cut a step of prompts into this many.
constexpr uint32_t kMostCutsOfStep = 4;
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

size_t RanksOnDevice(const DeviceFacts& device, const proto::EngineOptions& options) {
  const proto::ParallelOptions& parallel = options.parallel();
  return std::max(device.is_host ? parallel.ranks_on_host() : parallel.ranks_on_gpu(), 1U);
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

std::string DescribePlace(const PipelineStage& stage, const DeviceFacts& device,
                          const proto::EngineOptions& options) {
  const uint32_t ranks = options.parallel().size() / stage.count;
  std::string place =
      ranks > 1 ? fmt::format("each of {} ranks on {}", ranks, device.name) : device.name;
  if (stage.count == 1) return place;
  return fmt::format("stage {} (layers {} to {}) on {}", stage.index, stage.first_layer,
                     stage.end_layer - 1, place);
}

// Returns what a block of each group takes here, and gives the limits the sums over the stages.
std::vector<size_t> SumBlockBytes(MemoryPlan& plan, Agreement agreement) {
  std::vector<size_t> own(plan.layouts.size());
  std::ranges::transform(plan.layouts, own.begin(), &CacheLayout::bytes_per_block);
  std::vector<size_t> sums(own.size());
  for (const Agreement::Numbers& stage : agreement.ByStage(own)) {
    CHECK_EQ(stage.size(), sums.size());
    std::ranges::transform(stage, sums, sums.begin(), std::plus());
  }
  for (int i = 0; i < std::ssize(sums); ++i) {
    if (sums[i] > 0) plan.limits.mutable_cache_groups(i)->set_bytes_per_block(sums[i]);
  }
  return own;
}

// `block_bytes` and `room` are this stage's.
void GrowCaches(CacheDivision& caches, std::vector<size_t> block_bytes, size_t room, bool on_host,
                Agreement agreement) {
  if (agreement.num_stages() == 1) return caches.Grow(room, on_host);
  block_bytes.push_back(room);
  std::vector<CacheDivision::Stage> stages;
  for (const Agreement::Numbers& stage : agreement.ByStage(block_bytes))
    stages.push_back({stage.back(), {stage.begin(), stage.end() - 1}});
  caches.Grow(stages, on_host);
}

// With `max_slots` and `start_slots` as they would be if memory had no end.
ExpertPlan BeginExpertPlan(const ModelCosts::Experts& experts, const RecordLayout& records,
                           const DeviceFacts& device, const proto::EngineOptions& options) {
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

// An upper bound on what groups that change their sizes lose by taking whole chunks. Those that
// trade may each have all that the weights leave.
size_t RoundingBytes(const MemoryPlan& plan, const DeviceFacts& device, bool elastic, bool trade) {
  if (!elastic && !trade) return 0;
  const size_t of_group =
      Minus(plan.budget_bytes, plan.weight_bytes) / BlockMemory::MostChunks(elastic);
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

// The stage that can spare the least decides.
void SetElasticity(MemoryPlan& plan, Agreement agreement) {
  auto& groups = *plan.limits.mutable_cache_groups();
  const size_t most_slot_bytes =
      plan.experts ? plan.experts->records.BytesOfFirst(plan.experts->start_slots) : 0;
  const size_t idle = std::max(
      plan.pool_bytes / (plan.host_cache_bytes > 0 ? kIdleDivisorWithHostCache : kIdleDivisor),
      Minus(plan.pool_bytes, plan.step_bytes + most_slot_bytes));
  for (size_t index = 0; proto::CacheGroup& group : groups) {
    const size_t block_bytes = std::max<size_t>(plan.layouts[index++].bytes_per_block(), 1);
    const auto blocks_in = [&](size_t bytes) {
      const size_t own = plan.experts ? bytes / groups.size() / block_bytes : SIZE_MAX;
      return std::clamp<size_t>(agreement.Least(own), 1, group.num_blocks());
    };
    group.mutable_elasticity()->set_idle_blocks(blocks_in(idle));
    group.mutable_elasticity()->set_step_blocks(
        blocks_in(std::min(plan.pool_bytes / kStepDivisor, size_t{256} << 20)));
  }
}

// Empty if there is none.
std::string DescribeShortfall(const MemoryPlan& plan, const MemoryInfo& memory, size_t slot_bytes,
                              size_t cache_bytes, size_t kv_tokens) {
  const size_t least = plan.weight_bytes + plan.step_bytes + slot_bytes + cache_bytes;
  if (least <= plan.budget_bytes) return "";
  std::string text = fmt::format(
      "the model needs {} for weights{}, {} of workspace and {} of cache for {} tokens, but "
      "{} has {} to give at {}: raise that, lower --max-prefill-length, "
      "--max-running-requests or --kv-cache-tokens, or choose a smaller model",
      FormatBytes(plan.weight_bytes + slot_bytes),
      plan.experts ? " even with all it can on the host" : "", FormatBytes(plan.step_bytes),
      FormatBytes(cache_bytes), kv_tokens, plan.limits.device(), FormatBytes(plan.budget_bytes),
      plan.budget_flag);
  if (memory.available < least) {
    text += fmt::format(". Only {} of its {} is free", FormatBytes(memory.available),
                        FormatBytes(memory.total));
  }
  return text;
}

// Returns the room of the cache groups. Two layers' slots let a prompt's experts travel while the
// layer before is computed, so those are kept if they take no more than half of what is spare.
size_t DivideWithExperts(ExpertPlan& experts, int per_layer, size_t spare) {
  const size_t least = experts.DeviceBytes(experts.min_slots);
  experts.reserved_slots =
      std::min({2 * per_layer, experts.SlotsIn(least + spare / 2), experts.start_slots});
  return spare + least - experts.DeviceBytes(experts.reserved_slots);
}

size_t WorkspaceFor(const ModelCosts& model, proto::ModelLimits limits, uint32_t tokens,
                    bool with_images, Agreement agreement) {
  if (!with_images) limits.mutable_vision()->clear_max_tile_tokens();
  return agreement.MostOfStage(model.workspace_bytes(limits, static_cast<int>(tokens)));
}

// Where some stage caches experts, which this one may lack. Returns the least bytes of its slots.
size_t AddExpertCache(MemoryPlan& plan, const ModelCosts& model, const DeviceFacts& device,
                      const proto::EngineOptions& options, Agreement agreement) {
  const std::vector<size_t> record_bytes =
      agreement.MostOfStage(model.experts ? model.experts->record_bytes : std::vector<size_t>());
  const size_t least_step_bytes =
      WorkspaceFor(model, plan.limits, std::max(kLeastWorkspaceTokens, plan.limits.max_sequences()),
                   /*with_images=*/false, agreement);
  agreement.Together([&] {
    if (model.experts)
      plan.experts = BeginExpertPlan(*model.experts, RecordLayout(record_bytes), device, options);
  });
  if (!plan.experts) return 0;
  plan.weight_bytes += plan.experts->table_bytes;
  plan.workspace_chunk_bytes = 8 * device.least_chunk_bytes;
  plan.step_bytes = RoundUpTo(plan.step_bytes, plan.workspace_chunk_bytes);
  plan.least_step_bytes = RoundUpTo(least_step_bytes, plan.workspace_chunk_bytes);
  plan.pool_bytes = Minus(plan.budget_bytes, plan.weight_bytes);
  return plan.experts->DeviceBytes(plan.experts->min_slots);
}

}  // namespace

Budget BudgetOf(const DeviceFacts& device, const proto::EngineOptions& options) {
  const MemoryInfo& memory = device.memory;
  const size_t ranks = RanksOnDevice(device, options);
  const size_t reserve = device.is_host ? 0 : ranks * kDriverReserve;
  const auto share =
      static_cast<size_t>(static_cast<double>(memory.total) * options.memory_ratio());
  Budget budget{std::min(share, Minus(memory.available, reserve)) / ranks,
                fmt::format("--memory-ratio {}", options.memory_ratio())};
  if (!options.has_gpu_memory()) return budget;
  const size_t context =
      device.is_host ? 0 : std::min(memory.total - memory.available, ranks * kMostContextBytes);
  const size_t cap = options.gpu_memory() / (options.parallel().gpu_memories().empty() ? ranks : 1);
  const size_t capped = Minus(cap, (context + reserve) / ranks);
  if (capped >= budget.bytes) return budget;
  return {capped, fmt::format("--gpu-memory {}", FormatBytes(options.gpu_memory()))};
}

proto::ModelLimits ChooseLimits(const ModelCosts& model, const DeviceFacts& device,
                                const proto::EngineOptions& options, const AllStages& all) {
  const auto context = static_cast<uint32_t>(model.context_length);
  if (options.max_model_len() > context) {
    throw Error("--max-model-len is {}, but the model's context is {} tokens: lower it",
                options.max_model_len(), context);
  }
  const auto given_or = [](uint32_t given, uint32_t usual) { return given > 0 ? given : usual; };
  const bool large = all.least_budget >= kLargeGpuBytes;
  // Each step of a prompt fetches nearly all missing experts, however few tokens it has.
  const bool long_steps = large || all.cache_experts;
  const uint32_t tokens =
      given_or(options.max_prefill_length(), device.is_host ? 512 : (long_steps ? 8192 : 2048));
  const uint32_t sequences =
      given_or(options.max_running_requests(), device.is_host || !large ? 32 : 256);

  proto::ModelLimits limits;
  limits.set_device(DescribePlace(model.stage, device, options));
  limits.set_max_steps_in_flight(std::max(model.stage.count, 2));
  if (model.stage.count > 1) {
    limits.mutable_pipeline()->set_stages(model.stage.count);
    limits.mutable_pipeline()->set_least_chunk_tokens(
        all.cache_experts ? tokens : std::max(tokens / kMostCutsOfStep, 1U));
  }
  limits.set_vocab_size(model.vocab_size);
  limits.set_max_model_len(given_or(options.max_model_len(), context));
  limits.set_max_context(limits.max_model_len());
  limits.set_max_step_tokens(tokens);
  limits.set_max_sequences(std::min(sequences, tokens));
  limits.set_max_logit_rows(std::max(limits.max_sequences(), kMinLogitRows));
  if (options.speculation() != proto::SPECULATION_OFF) {
    proto::Speculation& speculation = *limits.mutable_speculation();
    speculation.set_mtp(all.have_mtp);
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

MemoryPlan PlanMemory(const ModelCosts& model, const DeviceFacts& device,
                      const proto::EngineOptions& options, Agreement agreement) {
  const Budget budget = BudgetOf(device, options);
  MemoryPlan plan{.budget_bytes = agreement.LeastOfStage(budget.bytes),
                  .budget_flag = budget.flag,
                  .weight_bytes = agreement.MostOfStage(model.weight_bytes),
                  .layouts = model.caches};
  const AllStages all{.least_budget = agreement.Least(budget.bytes),
                      .cache_experts = agreement.Most(model.experts ? 1 : 0) > 0,
                      .have_mtp = agreement.Most(model.has_mtp ? 1 : 0) > 0};
  proto::ModelLimits& limits = plan.limits;
  limits = ChooseLimits(model, device, options, all);
  const std::vector<size_t> block_bytes = SumBlockBytes(plan, agreement);
  plan.step_bytes =
      WorkspaceFor(model, limits, limits.max_step_tokens(), /*with_images=*/true, agreement);
  CacheDivision caches(limits, options);

  size_t slot_bytes =
      all.cache_experts ? AddExpertCache(plan, model, device, options, agreement) : 0;
  slot_bytes += RoundingBytes(plan, device, all.cache_experts, caches.trades());
  const size_t cache_bytes = caches.BytesAt(block_bytes);
  plan.shortfall = agreement.FirstText(
      DescribeShortfall(plan, device.memory, slot_bytes, cache_bytes, caches.kv_tokens()));
  if (!plan.shortfall.empty()) return plan;
  size_t spare = plan.budget_bytes - plan.weight_bytes - plan.step_bytes - slot_bytes - cache_bytes;
  if (plan.experts) spare = DivideWithExperts(*plan.experts, model.experts->per_layer, spare);
  GrowCaches(caches, block_bytes, cache_bytes + spare, device.is_host, agreement);
  limits = caches.Limits();

  size_t empty_bytes = plan.least_step_bytes;
  for (size_t i = 0; proto::CacheGroup& group : *limits.mutable_cache_groups()) {
    if (all.cache_experts) group.mutable_elasticity();  // Its numbers depend on the host cache.
    const CacheLayout& layout = plan.layouts[i++];
    plan.cache_bytes.push_back(
        BlockMemory::BytesFor(layout, group, device.least_chunk_bytes, StartingBlocks(group)));
    empty_bytes += BlockMemory::BytesFor(layout, group, device.least_chunk_bytes, 0);
  }
  if (auto& experts = plan.experts) {
    experts->max_slots = experts->SlotsIn(plan.pool_bytes - empty_bytes);
    experts->start_slots = std::min(experts->start_slots, experts->max_slots);
  }
  PlanHostMemory(plan, model, device, options, agreement);
  if (all.cache_experts) SetElasticity(plan, agreement);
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
