#include "engine/parallel/layer_division.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <ranges>

#include "common/error.h"

namespace sluice {
namespace {

constexpr double kImpossible = std::numeric_limits<double>::infinity();
// A request's own state, and some places to resume.
constexpr size_t kUsualStates = 8;
constexpr size_t kUsualWindows = 3;
// For what the memory plan loses by rounding.
constexpr double kContextMargin = 1.25;
// Offloading leaves room for a context of this many tokens.
constexpr size_t kContextBesideExperts = 32768;

using Cost = std::function<double(size_t stage, size_t first, size_t end)>;

// The division whose costs have the least sum, or none if every one is impossible. With squares for
// costs, that is the most even one.
std::vector<size_t> Cheapest(std::span<const LayerMark> marks, size_t stages, const Cost& cost) {
  const size_t layers = marks.size() - 1;
  // By the number of stages, and of the layers in them.
  std::vector least(stages + 1, std::vector(layers + 1, kImpossible));
  std::vector last_begins(stages + 1, std::vector<size_t>(layers + 1));
  least[0][0] = 0;
  for (size_t stage = 0; stage < stages; ++stage) {
    for (size_t first = 0; first < layers; ++first) {
      if (least[stage][first] == kImpossible || (first > 0 && !marks[first].may_begin_stage))
        continue;
      for (size_t end = first + 1; end <= layers; ++end) {
        const double sum = least[stage][first] + cost(stage, first, end);
        if (sum > least[stage + 1][end]) continue;
        least[stage + 1][end] = sum;
        last_begins[stage + 1][end] = first;
      }
    }
  }
  if (least[stages][layers] == kImpossible) return {};
  std::vector<size_t> firsts(stages + 1, layers);
  for (size_t stage = stages; stage > 0; --stage)
    firsts[stage - 1] = last_begins[stage][firsts[stage]];
  return firsts;
}

void RefuseTooManyStages(std::span<const LayerMark> marks, size_t stages) {
  const size_t layers = marks.size() - 1;
  const size_t most = 1 + std::ranges::count_if(marks.first(layers) | std::views::drop(1),
                                                &LayerMark::may_begin_stage);
  if (stages <= most) return;
  throw Error("a pipeline of {} stages does not divide the model: its {} layers make {} at most",
              stages, layers, most);
}

double BytesOf(const Footprint& footprint, size_t pages) {
  return static_cast<double>(footprint.weights + footprint.fixed + pages * footprint.per_page);
}

}  // namespace

Footprint Footprint::Of(size_t weight_bytes, std::span<const CacheLayout> caches) {
  Footprint footprint{.weights = weight_bytes};
  for (const CacheLayout& layout : caches) {
    const auto [retention, tokens, window] = layout.kind;
    const size_t bytes = layout.bytes_per_block();
    if (retention == proto::CacheGroup::EVERYTHING) {
      footprint.per_page += bytes * kPageTokens / tokens;
    } else {
      footprint.fixed +=
          bytes * (window > 0 ? kUsualWindows * (window / tokens + 1) : kUsualStates);
    }
  }
  return footprint;
}

std::vector<size_t> DivideByMemory(std::span<const LayerMark> marks,
                                   std::span<const StageRoom> stages, size_t context) {
  RefuseTooManyStages(marks, stages.size());
  const auto load = [&](size_t first, size_t end, size_t pages) {
    return BytesOf(marks[end].before, pages) - BytesOf(marks[first].before, pages);
  };
  const auto room = [&](size_t stage, size_t pages) {
    return static_cast<double>(stages[stage].budget) - BytesOf(stages[stage].ends, pages);
  };
  const auto fitting = [&](size_t pages) {
    return Cheapest(marks, stages.size(), [&](size_t stage, size_t first, size_t end) {
      if (load(first, end, pages) > room(stage, pages)) return kImpossible;
      const auto work =
          static_cast<double>(marks[end].before.weights - marks[first].before.weights);
      return work * work / static_cast<double>(stages[stage].budget);
    });
  };
  const auto wanted = static_cast<int>(kContextMargin * static_cast<double>(context) / kPageTokens);
  const auto tried = std::views::iota(0, wanted + 1);
  const auto fits =
      std::ranges::partition_point(tried, [&](int pages) { return !fitting(pages).empty(); }) -
      tried.begin();
  if (fits > 0) return fitting(fits - 1);

  const size_t pages = std::min(context, kContextBesideExperts) / kPageTokens;
  return Cheapest(marks, stages.size(), [&](size_t stage, size_t first, size_t end) {
    const double bytes = load(first, end, pages);
    return bytes * bytes / std::max(room(stage, pages), 1.0);
  });
}

std::vector<size_t> DivideByShares(std::span<const LayerMark> marks,
                                   std::span<const double> shares) {
  RefuseTooManyStages(marks, shares.size());
  return Cheapest(marks, shares.size(), [&](size_t stage, size_t first, size_t end) {
    return static_cast<double>((end - first) * (end - first)) / shares[stage];
  });
}

}  // namespace sluice
