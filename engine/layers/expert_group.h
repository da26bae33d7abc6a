#pragma once

#include <optional>
#include <span>

#include "engine/layers/layer.h"

namespace sluice {

// Experts with one layout, which one op computes: among the weights, or through the cache.
class ExpertGroup {
 public:
  // `op` has the norm, the activation and the number of choices among the routed experts. `routed`
  // has those of the router's `numbers`. `shared` is empty, or one that every token also chooses,
  // and which stays among the weights.
  ExpertGroup(ModelSource& source, const ExpertsOp& op, std::span<const StoredExpert> routed,
              Slice numbers, std::span<const StoredExpert> shared);
  // A shared expert by itself, whose number is `number`.
  ExpertGroup(ModelSource& source, const ExpertsOp& op, const StoredExpert& shared, int number);

  // After the route, whose first choices it takes. `shared` is null, or takes the last.
  void Forward(const Pass& pass, const RouteOp& route, Activations input, Activations output,
               const ExpertGroup* shared) const;
  void Forward(const Pass& pass, Activations input, const ExpertChoice* choices, int choice_stride,
               Activations output) const;

 private:
  ExpertsOp Bind(Activations input, const ExpertChoice* choices, int choice_stride,
                 Activations output) const;
  void ForwardThroughCache(const Pass& pass, ExpertsOp experts, bool prefetches) const;

  ExpertsOp op_;
  std::optional<PlaceOp> place_;
};

}  // namespace sluice
