// The parts of LinearOp.
#pragma once

#include "kernels/cuda/runtime/queue.h"
#include "kernels/ops/ops.h"

namespace sluice::cuda {

// Writes norm(input) as BF16.
void RunNormalize(const Queue& queue, const Activations& input, const RmsNorm& norm, void* output);

// The whole op in one kernel, for a few tokens. `beside`, if given, is a small product of the
// same input, which more blocks of that kernel compute.
bool IsSkinny(const Queue& queue, const LinearOp& op, const LinearOp* beside = nullptr);
void RunSkinnyLinear(const Queue& queue, const LinearOp& op, const LinearOp* beside = nullptr);

// The same for any of GGUF's formats, with one matrix or several. If it does not suit the op, it
// returns false.
bool TryRingLinear(const Queue& queue, const MixedLinearOp& op);

// The same for some dozens of tokens, in up to three kernels.
constexpr int kMaxBatchTokens = 64;
bool IsBatch(const Queue& queue, const LinearOp& op);
size_t BatchLinearScratchBytes(const Queue& queue, const LinearOp& op, const LinearOp* beside);
void RunBatchLinear(const Queue& queue, const LinearOp& op, const LinearOp* beside,
                    Scratch scratch);

size_t TiledLinearScratchBytes(const Queue& queue, const LinearOp& op);
void RunTiledLinear(const Queue& queue, const LinearOp& op, Scratch scratch);

// Writes a quantised weight as BF16.
void RunWiden(const Queue& queue, const Weight& weight, void* output);
void RunWidenGguf(const Queue& queue, const Weight& weight, void* output);
void RunEmbedGguf(const Queue& queue, const EmbedOp& op);
// Writes norm(input) as E4M3, with the scales [run][row]. Without `scales`, it writes the same
// values, multiplied back, as BF16.
void RunQuantise(const Queue& queue, const LinearOp& op, void* output, float* scales);
// output = activation(gate, up), in BF16. The rows of both inputs are `stride` apart.
void RunActivate(const Queue& queue, Activation activation, const void* gate, const void* up,
                 int stride, const Activations& output);

// output = input * weight^T, or with `add`, output += that. By cuBLASLt.
struct BlasProduct {
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;

  // BF16. For an FP8 weight, what RunQuantise wrote, and a multiple of 4 rows.
  const void* input = nullptr;
  const float* input_scales = nullptr;
  Weight weight;
  Activations output;
  bool add = false;
  std::byte* workspace = nullptr;
  int groups = 1;  // As in GroupedLinearOp.
};
void Run(const Queue& queue, const BlasProduct& product);

}  // namespace sluice::cuda
