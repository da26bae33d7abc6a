// The contracts of the ops. kernels/reference/ holds the naive form of each.
//
// Sums, norms and softmax are FP32. "Native" activations have the back end's activation_type().
// Every buffer starts at a multiple of 256 bytes.
#pragma once

#include <cstdint>
#include <variant>

#include "kernels/batch.h"
#include "kernels/sampling.h"
#include "kernels/tensor.h"

namespace sluice {

// output[i] = table[tokens[i]]. A negative entry stands for latest_tokens[~entry].
struct EmbedOp {
  Weight table;
  const int32_t* tokens = nullptr;
  const int32_t* latest_tokens = nullptr;  // [slots]
  Activations output;                      // FP32
};

// output[i] = input[rows[i]]
struct GatherOp {
  Activations input;  // FP32
  const int32_t* rows = nullptr;
  Activations output;  // FP32
};

// y = norm(input) * weight^T + bias
struct LinearOp {
  enum class Result : uint8_t {
    kStore,  // output = y. It is native or FP32.
    kAdd,    // output += y. It is FP32.
    kGated,  // output = silu(y's first half) * y's second half. It is native.
  };

  Activations input;  // FP32 with a norm, native without.
  RmsNorm norm;
  Weight weight;
  const float* bias = nullptr;  // [weight.rows], optional.
  Result result = Result::kStore;
  Activations output;
};

// Rotates elements i and i + dim / 2 of a head, for i < dim / 2, by the angle
// float(position) * frequencies[i], and multiplies both by `scale`.
struct Rope {
  const float* frequencies = nullptr;
  int dim = 0;  // A multiple of 8, up to the head's size.
  float scale = 1;
};

// Norms and rotates each query and key head, writes the keys and values to the cache, and then lets
// each token attend to the cache up to its own position. Query head h uses KV head
// h / (num_heads / num_kv_heads). Cache rows past a sequence's end may hold anything, NaN included.
struct AttentionOp {
  Batch batch;
  Activations qkv;  // Native: all query heads, all key heads, all value heads. May be overwritten.
  int num_heads = 0;
  int num_kv_heads = 0;
  int head_dim = 0;  // A multiple of 8, up to 256.
  RmsNorm query_norm;
  RmsNorm key_norm;
  Rope rope;
  float scale = 1;  // Of the scores.
  int window = 0;   // If not 0, a token sees this many positions, its own included.
  // BF16 [block][kv head][keys, values][kPageTokens][head_dim]
  void* cache = nullptr;
  Activations output;  // Native [tokens, num_heads * head_dim]
};

// For each row: score = Penalize(logit + bias). Temperature 0 takes the best score, and among
// equals the lowest id. Otherwise scores are divided by the temperature and filtered, in this
// order:
//   top_k  keeps the scores that are at least the k-th best;
//   top_p  of those, keeps the fewest best ones that hold this share of their mass, ties included;
//   min_p  keeps those at least this likely, relative to the best.
// The one whose score plus GumbelNoise is largest is drawn. It goes into latest_tokens[slot] (0 in
// place of kNoToken) and, if the row has a penalty, into the slot's counts.
// Log-probabilities are those of the untouched logits.
struct SampleOp {
  Activations logits;  // FP32 [rows, vocabulary]
  const SampleRow* rows = nullptr;
  const LogitBias* biases = nullptr;
  TokenCount* counts = nullptr;      // [slots, vocabulary]
  int32_t* latest_tokens = nullptr;  // [slots]
  SampleResult* results = nullptr;   // [rows]
};

using Op = std::variant<EmbedOp, GatherOp, LinearOp, AttentionOp, SampleOp>;

}  // namespace sluice
