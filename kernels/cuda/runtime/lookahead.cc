#include "kernels/cuda/runtime/lookahead.h"

namespace sluice::cuda {
namespace {

std::span<const std::byte> ElementsOf(const Weight& weight) {
  return {static_cast<const std::byte*>(weight.data), weight.rows * RowBytes(weight)};
}

const ExpertsOp* ExpertsOf(const Op& op) {
  const auto* routed = std::get_if<RoutedExpertsOp>(&op);
  return routed != nullptr ? &routed->experts : std::get_if<ExpertsOp>(&op);
}

}  // namespace

std::vector<std::span<const std::byte>> PlanLookahead(const Program& program, size_t cache_bytes) {
  std::vector<std::span<const std::byte>> plan(program.size());
  std::span<const std::byte> upcoming;
  for (size_t i = program.size(); i-- > 0;) {
    if (const auto* product = std::get_if<LinearOp>(&program[i].op)) {
      upcoming = ElementsOf(product->weight);
    } else if (const auto* pair = std::get_if<LinearPairOp>(&program[i].op)) {
      upcoming = ElementsOf(pair->large.weight);
    } else if (const auto* mixed = std::get_if<MixedLinearOp>(&program[i].op)) {
      upcoming = ElementsOf(mixed->matrices.front());
    } else if (const ExpertsOp* experts = ExpertsOf(program[i].op)) {
      const size_t bytes = experts->num_choices * experts->record_bytes() + upcoming.size();
      if (experts->input.rows == 1 && bytes <= cache_bytes) plan[i] = upcoming;
      upcoming = {};
    }
  }
  return plan;
}

}  // namespace sluice::cuda
