#include "tests/kernels/routing_traces.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <set>
#include <utility>

#include "kernels/check/random.h"

namespace sluice {
namespace {

class Router {
 public:
  Router(const TraceShape& shape, Random& random)
      : shape_(shape), lengths_(random.Bells(shape.experts, 0.6F)), latest_(shape.batch) {
    for (float& length : lengths_) length = std::exp(length);
  }

  // Appends the choices of a sequence's next token.
  void Route(int sequence, Random& random, std::vector<int>& chosen) {
    std::vector<float> logits = random.Bells(shape_.experts);
    for (int i = 0; i < shape_.experts; ++i) logits[i] *= lengths_[i];
    std::vector<int>& best = latest_[sequence];
    for (const int expert : best) {
      if (random.Between(0, 1) < shape_.repeats) logits[expert] = INFINITY;
    }
    best.resize(shape_.experts);
    std::iota(best.begin(), best.end(), 0);
    std::ranges::partial_sort(best, best.begin() + shape_.top_k, {},
                              [&](int expert) { return std::pair(-logits[expert], expert); });
    best.resize(shape_.top_k);
    chosen.insert(chosen.end(), best.begin(), best.end());
  }

 private:
  TraceShape shape_;
  std::vector<float> lengths_;
  std::vector<std::vector<int>> latest_;  // Of each sequence.
};

// For each routing, its distinct experts, numbered through all layers, each with the worth that it
// has from then on. The cached expert of least worth is evicted.
using Uses = std::vector<std::vector<std::pair<int64_t, int>>>;

Uses UsesOf(const TraceShape& shape, const std::vector<Routing>& trace) {
  Uses uses;
  for (const auto& [layer, experts] : trace) {
    auto& of_layer = uses.emplace_back();
    for (const int expert : std::set(experts.begin(), experts.end()))
      of_layer.emplace_back(std::ssize(uses), layer * shape.experts + expert);
  }
  return uses;
}

double HitRate(const TraceShape& shape, const Uses& uses) {
  std::set<std::pair<int64_t, int>> cached;
  std::vector<int64_t> worth(shape.layers * shape.experts);
  double hits = 0;
  double total = 0;
  for (const auto& of_layer : uses) {
    Uses::value_type held;
    Uses::value_type missed;
    for (const auto& use : of_layer)
      (cached.erase({worth[use.second], use.second}) > 0 ? held : missed).push_back(use);
    hits += static_cast<double>(held.size());
    total += static_cast<double>(of_layer.size());
    std::ranges::sort(missed, std::greater());
    for (const auto& use : missed) {
      if (std::ssize(held) < shape.slots) held.push_back(use);
    }
    while (std::ssize(cached) + std::ssize(held) > shape.slots) cached.erase(cached.begin());
    for (const auto& use : held) worth[use.second] = cached.insert(use).first->first;
  }
  return hits / total;
}

}  // namespace

std::vector<Routing> MakeTrace(const TraceShape& shape) {
  Random random(1);
  std::vector<Router> routers;
  std::vector<Routing> trace;
  const auto add_step = [&](int sequences, int tokens) {
    for (int layer = 0; layer < shape.layers; ++layer) {
      std::vector<int> chosen;
      for (int i = 0; i < sequences * tokens; ++i) routers[layer].Route(i / tokens, random, chosen);
      trace.push_back({layer, std::move(chosen)});
    }
  };
  for (int step = 0; step < shape.steps; ++step) {
    const bool halfway = step == shape.steps / 2;
    if (halfway && shape.changes_halfway) routers.clear();
    while (std::ssize(routers) < shape.layers) routers.emplace_back(shape, random);
    if (halfway && shape.prompt > 0) add_step(1, shape.prompt);
    add_step(shape.batch, 1);
  }
  return trace;
}

double LruHitRate(const TraceShape& shape, const std::vector<Routing>& trace) {
  return HitRate(shape, UsesOf(shape, trace));
}

double OptimalHitRate(const TraceShape& shape, const std::vector<Routing>& trace) {
  Uses uses = UsesOf(shape, trace);
  std::vector<int64_t> next_use(shape.layers * shape.experts, std::ssize(uses));
  for (int64_t time = std::ssize(uses) - 1; time >= 0; --time) {
    for (auto& [worth, expert] : uses[time]) worth = -std::exchange(next_use[expert], time);
  }
  return HitRate(shape, uses);
}

}  // namespace sluice
