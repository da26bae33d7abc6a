// One token's routing, by one warp, which holds its logits in registers.
#pragma once

#include "kernels/cuda/runtime/warp.cuh"
#include "kernels/ops/ops.h"

namespace sluice::cuda {

struct BestKey {
  uint32_t key;
  int at;
};

// The first of the largest among kCount keys, found as a tree, whose steps overlap.
template <int kFirst, int kCount>
__device__ BestKey BestOf(const uint32_t* keys) {
  if constexpr (kCount == 1) {
    return {keys[kFirst], kFirst};
  } else {
    const BestKey left = BestOf<kFirst, kCount / 2>(keys);
    const BestKey right = BestOf<kFirst + kCount / 2, kCount / 2>(keys);
    return {max(left.key, right.key), right.key > left.key ? right.at : left.at};
  }
}

// Lane i gets the i-th best expert by key_of(expert), or from top_k on, the shared one. The keys of
// the others are left in `keys`, and the rest of that is 0.
template <int kPerLane>
__device__ BestKey ChooseBest(const RouteOp& op, uint32_t (&keys)[kPerLane], auto key_of) {
  const int first = Lane() * kPerLane;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const uint32_t key = OrderedBits(key_of(min(first + i, op.num_experts - 1)));
    keys[i] = first + i < op.num_experts ? key : 0;
  }
  BestKey mine = {0, op.num_experts};
#pragma unroll 1
  for (int rank = 0; rank < op.top_k; ++rank) {
    const BestKey best = BestOf<0, kPerLane>(keys);
    const uint32_t top = __reduce_max_sync(kAllLanes, best.key);
    const int expert =
        __reduce_min_sync(kAllLanes, best.key == top ? first + best.at : kMaxExperts);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (first + i == expert) keys[i] = 0;
    }
    if (Lane() == rank) mine = {top, expert};
  }
  return mine;
}

// Gives the lane's choice its final weight.
__device__ inline ExpertChoice Weigh(const RouteOp& op, int expert, float share,
                                     float shared_logit) {
  if (Lane() >= op.top_k) return {expert, Sigmoid(shared_logit)};
  return {expert, op.expert_scales != nullptr ? share * op.expert_scales[expert] : share};
}

// These two give lane i choice i.
template <int kPerLane>
__device__ ExpertChoice RouteBySoftmax(const RouteOp& op, int token) {
  const float* logits = TokenRow<float>(op.logits, token);
  const float shared_logit = logits[op.logits.cols - 1];
  uint32_t keys[kPerLane];
  const BestKey mine = ChooseBest(op, keys, [&](int expert) { return logits[expert]; });
  const float best = FromOrderedBits(__shfl_sync(kAllLanes, mine.key, 0));
  const float mass = Lane() < op.top_k ? __expf(FromOrderedBits(mine.key) - best) : 0;
  float total = mass;
  if (op.scoring == RouteOp::Scoring::kSoftmaxOverAll) {
#pragma unroll
    for (const uint32_t key : keys) total += key != 0 ? __expf(FromOrderedBits(key) - best) : 0;
  }
  return Weigh(op, mine.at, __fdividef(mass, WarpSum(total)), shared_logit);
}

template <int kPerLane>
__device__ ExpertChoice RouteByScore(const RouteOp& op, int token) {
  const float* logits = TokenRow<float>(op.logits, token);
  const auto score = [&](int expert) {
    const float x = logits[expert];
    return op.scoring == RouteOp::Scoring::kSigmoid ? Sigmoid(x) : sqrtf(Softplus(x));
  };
  int expert = op.num_experts;
  if (op.fixed_experts == nullptr) {
    uint32_t keys[kPerLane];
    expert = ChooseBest(op, keys, [&](int one) {
               return score(one) + (op.choice_bias != nullptr ? op.choice_bias[one] : 0);
             }).at;
  } else if (Lane() < op.top_k) {
    expert = op.FixedExpertsOf(token)[Lane()];
  }
  const float mass = Lane() < op.top_k ? score(expert) : 0;
  return Weigh(op, expert, op.scale * mass / (WarpSum(mass) + RouteOp::kLeastTotal),
               logits[op.logits.cols - 1]);
}

__device__ inline void WriteChoice(const RouteOp& op, int token, ExpertChoice choice) {
  if (Lane() < op.num_choices()) op.choices[token * op.num_choices() + Lane()] = choice;
}

}  // namespace sluice::cuda
