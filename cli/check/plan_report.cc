#include "cli/check/plan_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "common/error.h"

namespace sluice {
namespace {

void PrintBytes(std::string_view label, size_t bytes, const std::string& note = "") {
  PrintFact(label, fmt::format("{:>9}{}{}", FormatBytes(bytes), note.empty() ? "" : "  ", note));
}

void PrintCaches(const MemoryPlan& plan, const EngineFlags& flags, std::string_view bound) {
  for (int i = 0; i < plan.limits.cache_groups_size(); ++i) {
    const proto::CacheGroup& group = plan.limits.cache_groups(i);
    if (plan.limits.has_pipeline() && plan.layouts[i].parts.empty()) continue;
    const uint64_t tokens = uint64_t{StartingBlocks(group)} * group.tokens_per_block();
    std::string note = fmt::format("{} tokens in {}", tokens, flags.fp8_kv_cache ? "FP8" : "BF16");
    if (group.window() > 0)
      note = fmt::format("{} tokens, for windows of {}", tokens, group.window());
    if (HoldsStates(group))
      note = fmt::format("{} of {}", StartingBlocks(group),
                         FormatBytes(plan.layouts[i].bytes_per_block()));
    if (group.has_share()) {
      note += fmt::format(", and by trading up to {}",
                          uint64_t{group.num_blocks()} * std::max(group.tokens_per_block(), 1U));
    }
    PrintBytes(LabelOf(group), plan.cache_bytes[i], fmt::format("{}{}", bound, note));
  }
}

void PrintHostExperts(const ExpertPlan& experts) {
  PrintBytes("host memory", experts.host_bytes(),
             fmt::format("{} experts, {} of them pinned{}", experts.on_host, experts.pinned,
                         experts.file_buffers > 0
                             ? fmt::format(", and {} buffers for the others", experts.file_buffers)
                             : ""));
  if (const int others = experts.num_experts - experts.on_host; others > 0) {
    PrintBytes("only in files",
               experts.records.BytesOfFirst(experts.num_experts) -
                   experts.records.BytesOfFirst(experts.on_host),
               fmt::format("{} experts, read when they are needed and not in a slot", others));
  }
}

}  // namespace

void PrintFact(std::string_view label, std::string_view text) {
  std::cout << fmt::format("{:<18}{}\n", label, text) << std::flush;
}

void PrintPlan(const MemoryPlan& plan, const MemoryInfo& memory, const EngineFlags& flags) {
  const proto::ModelLimits& limits = plan.limits;
  PrintFact("device", fmt::format("{}, with {} of {} free", limits.device(),
                                  FormatBytes(memory.available), FormatBytes(memory.total)));
  const std::string_view bound = plan.experts ? "at most: " : "";
  PrintBytes("weights", plan.weight_bytes, plan.experts ? "without the experts" : "");
  PrintBytes("workspace", plan.step_bytes,
             fmt::format("{}steps of {} tokens and {} sequences", bound, limits.max_step_tokens(),
                         limits.max_sequences()));
  PrintCaches(plan, flags, bound);
  size_t pools = plan.step_bytes + plan.all_cache_bytes();
  if (const auto& experts = plan.experts) {
    const size_t slots = experts->DeviceBytes(experts->start_slots);
    PrintBytes("expert slots", slots,
               fmt::format("{}{} of {} experts of {}, and never fewer than {}", bound,
                           experts->start_slots, experts->num_experts,
                           FormatBytes(experts->records.mean()), experts->reserved_slots));
    pools = std::min(pools + slots, plan.pool_bytes);
    PrintBytes("pools together", pools, "at most: the slots borrow what the others do not use");
  }
  PrintBytes("total", plan.weight_bytes + pools,
             fmt::format("of {} at {}", FormatBytes(plan.budget_bytes), plan.budget_flag));
  if (plan.experts) PrintHostExperts(*plan.experts);
  if (plan.host_cache_bytes > 0)
    PrintBytes("host cache", plan.host_cache_bytes, "at most: prefixes that the device evicts");
}

void PrintLimits(const proto::ModelLimits& limits) {
  if (const proto::Vision& vision = limits.vision(); limits.has_vision()) {
    PrintFact("images", fmt::format("up to {} tokens {}", vision.max_tile_tokens(),
                                    vision.has_squares() ? "a square" : "each"));
  }
  PrintFact("context", limits.max_context() == limits.max_model_len()
                           ? fmt::format("{} tokens", limits.max_context())
                           : fmt::format("{} tokens of {}, as the KV cache holds no more",
                                         limits.max_context(), limits.max_model_len()));
}

}  // namespace sluice
