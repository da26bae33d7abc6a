#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "engine/loading/transfers.h"
#include "engine/memory/arena.h"
#include "model_files/quantisation/stored_experts.h"

namespace sluice {

// A linear layer in the checkpoint, such as "model.layers.0.mlp.up_proj", and the wanted outputs.
struct Projection {
  std::string module;
  Slice rows;
};

// Layers ask it for their weights. It checks each against the headers and gives it its place at
// once, but reads nothing: it lists the transfers that will.
class WeightLoader {
 public:
  // `host_arena`, if there is one, is host memory that the device can read.
  WeightLoader(const Checkpoint& checkpoint, const Backend& backend, Arena arena,
               std::optional<Arena> host_arena = std::nullopt);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Backend& backend() const { return backend_; }

  // The parts, one below the other, as few matrices as their formats allow.
  std::vector<Weight> Matrices(const Stack& stack);
  std::vector<Weight> Matrices(const std::vector<Projection>& projections, Slice cols) {
    return Matrices(Find(projections, cols));
  }
  // A matrix that an EmbedOp takes, whatever the checkpoint has.
  // One of which a step reads only a few rows is `sparse`, and goes to the host arena if there is
  // one.
  Weight PlainMatrix(const Projection& projection, int cols, bool sparse);

  // For a GroupedLinearOp: a matrix of each of the module's `groups` of rows, which have one size.
  Weight GroupMatrices(const std::string& module, const std::vector<Slice>& groups, int cols);
  // Likewise, but each is transposed, and has an identity of `passed` rows after it on the
  // diagonal.
  Weight TransposedGroupMatrices(const std::string& module, const std::vector<Slice>& groups,
                                 int cols, int passed);

  // A matrix that only drafts may be rounded to four bits, if it has more and its width suits.
  static bool CanNarrow(const Weight& shape);
  Weight NarrowMatrix(const Projection& projection, int cols);
  // From now on, so are experts and all large matrices.
  void NarrowTheRest() { narrows_ = true; }

  // From now on, the CPU may round a product's input to 8 bits where the weights are much coarser.
  void AllowInt8Inputs();

  // An op with only the sizes, the formats and `biased` of the record that all of them can have.
  ExpertsOp ExpertLayout(std::span<const StoredExpert> experts) const;
  // Places one expert's record among the weights.
  const std::byte* Expert(const StoredExpert& expert, const ExpertsOp& layout);
  // For a record that lies elsewhere: the transfers that fill it, which transfers() leaves out.
  // They are in order, and lie within layout.record_bytes() of `record`.
  std::vector<Transfer> ExpertTransfers(const StoredExpert& expert, const ExpertsOp& layout,
                                        std::byte* record);

  // For another rank's, whose tensors then do not count as unused.
  void Skip(const StoredExpert& expert);
  // Likewise, for those whose names start so, such as a drafter's.
  void Skip(std::string_view prefix);
  // RouteOp::fixed_experts
  const int32_t* FixedExperts(const std::string& tensor, int tokens, const RouteOp& route);

  // The projections' biases, one after the other.
  const float* Biases(const std::vector<Projection>& projections);
  // The `parts` of its first axis, one after the other.
  const float* Floats(const std::string& tensor, const std::vector<Slice>& parts,
                      const Shape& other_axes = {});
  // The same of the weights of several modules.
  const float* StackedFloats(const std::vector<Projection>& modules, const Shape& other_axes);
  // With each element multiplied by `factor`, and `offset` added.
  const float* Scales(const std::string& tensor, int size, float factor, float offset);
  // Each of the `dividends`, over that element of the tensor.
  const float* Quotients(std::vector<float> dividends, const std::string& tensor);
  template <class T>
  const T* Constant(const std::vector<T>& values) {
    return reinterpret_cast<const T*>(Constant(std::as_bytes(std::span(values))));
  }

  size_t bytes() const { return arena_.peak(); }
  size_t host_bytes() const { return host_arena_ ? host_arena_->peak() : 0; }
  // Of the matrices that are quantised in the checkpoint but not in memory.
  size_t unpacked_bytes() const { return unpacked_bytes_; }
  const std::unordered_set<const StoredTensor*>& used() const { return used_; }
  const std::vector<Transfer>& transfers() const { return transfers_; }
  const std::vector<Transfer>& host_transfers() const { return host_transfers_; }

 private:
  const std::byte* Constant(std::span<const std::byte> bytes);
  Stack Find(const std::vector<Projection>& projections, Slice cols) const;
  // A Weight with only a format and a group: the part's own if the kernels take it, or a plain one.
  Weight KindOf(const StoredLinear& part) const;
  // One that holds both.
  Weight Widest(const Weight& a, const Weight& b) const;
  Weight WithRounding(Weight weight) const;
  // A plain format in which the part loses the least.
  Weight PlainKindOf(const StoredLinear& part) const;
  Weight Matrix(const Stack& stack, const Weight& kind);
  void PlaceMatrix(const Stack& stack, const Weight& weight, std::byte* record,
                   std::vector<Transfer>& transfers);
  // Returns the end of what it has placed.
  float* PlaceFloats(const std::string& name, Slice rows, const Shape& other_axes, float* place);
  void NoteUse(const StoredLinear& part);

  const Checkpoint& checkpoint_;
  const Backend& backend_;
  Arena arena_;
  std::vector<Transfer> transfers_;
  std::optional<Arena> host_arena_;
  std::vector<Transfer> host_transfers_;
  std::unordered_set<const StoredTensor*> used_;
  size_t unpacked_bytes_ = 0;
  bool narrows_ = false;
  int most_bits_for_int8_ = 0;  // Of the elements of a matrix whose input may be rounded.
};

}  // namespace sluice
