// The contracts of the ops. kernels/reference/ holds the naive form of each.
//
// Sums, norms and softmax are FP32. "Native" activations have the back end's activation_type().
// Every buffer starts at a multiple of 256 bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "kernels/formats/weight.h"
#include "kernels/ops/batch.h"
#include "kernels/ops/collective.h"
#include "kernels/ops/expert_cache.h"
#include "kernels/ops/kda.h"
#include "kernels/ops/latent.h"
#include "kernels/ops/residuals.h"
#include "kernels/ops/rows.h"
#include "kernels/ops/sampling.h"
#include "kernels/ops/state_space.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/vision.h"

namespace sluice {

// output[i] = scale * table[tokens[i] - first_token], or zeros if the table has no such row. A
// negative entry stands for latest_tokens[~entry].
struct EmbedOp {
  // Or -1.
  SLUICE_HOST_DEVICE int TableRowOf(int i) const {
    const int row = (tokens[i] < 0 ? latest_tokens[~tokens[i]] : tokens[i]) - first_token;
    return row >= 0 && row < table.rows ? row : -1;
  }

  Weight table;  // Not quantised, unless in one of GGUF's own formats.
  const int32_t* tokens = nullptr;
  const int32_t* latest_tokens = nullptr;  // [slots]
  Activations output;                      // FP32
  int first_token = 0;
  float scale = 1;
};

// y = norm(input) * weight^T + bias
// Where Backend::QuantisesInput says so, the `fp8_rows` of norm(input) are first rounded to E4M3:
// each run of columns is divided by (its largest magnitude / 448), rounded, and multiplied back.
struct LinearOp {
  enum class Result : uint8_t {
    kStore,          // output = y. It is native or FP32.
    kAdd,            // output += y. It is FP32.
    kGated,          // output = activation(y's first half, y's second half). It is native.
    kGatedByOutput,  // output = activation(output, y). It is native.
    kSquaredRelu,    // output = max(y, 0)^2. It is native.
  };

  // It is as long as the weight's own scales reach.
  SLUICE_HOST_DEVICE int rounded_run() const {
    return weight.format == WeightFormat::kFp8Block ? kFp8BlockSize : weight.cols;
  }

  Activations input;  // FP32 with a norm, native without.
  RmsNorm norm;
  Weight weight;
  const float* bias = nullptr;  // [weight.rows], optional.
  Result result = Result::kStore;
  Activations output;
  Activation activation;
  RowRange fp8_rows;
};

// Two products of one input with one norm, which may share a kernel. Their outputs differ.
struct LinearPairOp {
  LinearOp large;
  LinearOp small;
};

// A product whose rows are several matrices, as when q, k and v differ in format. Gated ones are
// the gate and the up.
struct MixedLinearOp {
  LinearOp whole;                    // Its weight does not count. It is gated, or stores.
  std::span<const Weight> matrices;  // The list is on the host.
  void* temporary = nullptr;         // Unless it is gated, room for any one matrix's output.
  LinearOp small;                    // As in a pair, if it has a weight.
};

// Rotates elements i and i + dim / 2 of a head, for i < dim / 2, by the angle
// float(position) * frequencies[i], and multiplies both by `scale`. See Batch::RopePositionOf.
struct Rope {
  const float* frequencies = nullptr;
  int dim = 0;  // A multiple of 8, from 0 up to the head's size.
  float scale = 1;
};

// E4M3 has no scale here: it is rounded to the nearest, and saturates at 448.
enum class KvType : uint8_t { kBF16, kE4M3 };

SLUICE_HOST_DEVICE constexpr size_t SizeOf(KvType type) { return type == KvType::kBF16 ? 2 : 1; }

constexpr int kMaxHeadDim = 512;

// Norms and rotates each query and key head, writes the keys and values to the cache, and then lets
// each token attend to the cache up to its own position. Query head h uses KV head
// h / (num_heads / num_kv_heads). Cache rows past a sequence's end may hold anything, NaN included.
struct AttentionOp {
  Batch batch;
  Activations qkv;  // Native: all query heads, all key heads, all value heads. May be overwritten.
  int num_heads = 0;
  int num_kv_heads = 0;
  int head_dim = 0;  // A multiple of 8, up to kMaxHeadDim.
  RmsNorm query_norm;
  RmsNorm key_norm;
  Rope rope;
  float scale = 1;  // Of the scores.
  int window = 0;   // If not 0, a token sees this many positions, its own included.
  // [num_heads], optional: one more score in each softmax, not scaled, whose value is zero.
  const float* sinks = nullptr;
  // Each query head is followed in `qkv` by a gate of its size, and its output is multiplied by the
  // gate's sigmoid.
  bool gated = false;
  bool norms_values = false;  // With key_norm's epsilon, and no scale.
  KvType cache_type = KvType::kBF16;
  // [block][kv head][keys, values][kPageTokens][head_dim]
  void* cache = nullptr;
  Activations output;  // Native [tokens, num_heads * head_dim]
  // For a batch of decodes: no later token sees the cache before this position.
  int first_position = 0;
};

// An AttentionOp with no query head and no output, which only fills the cache.
struct WriteCacheOp {
  AttentionOp keys;
};

// A gated delta net, between its projections. For each token of a sequence, in order:
//   q, k, v = silu(sum over j of taps[j] * (the input of kConvTaps - 1 - j tokens ago))
//   q = q / sqrt(sum(q^2) + 1e-6) / sqrt(key_dim), k = k / sqrt(sum(k^2) + 1e-6), head by head
// and for each value head h, which uses key_head_of(h):
//   S *= exp(-exp(a_log[h]) * softplus(a[h] + dt_bias[h]))
//   S += sigmoid(b[h]) * (v - S k) k^T
//   output = norm(S q) * silu(z)
struct DeltaNetOp {
  // The channels that the convolution covers: q, k and v.
  SLUICE_HOST_DEVICE int channels() const {
    return 2 * num_key_heads * key_dim + num_value_heads * value_dim;
  }
  SLUICE_HOST_DEVICE int key_head_of(int value_head) const {
    return value_head / (key_run * num_value_heads / num_key_heads) * key_run +
           value_head % key_run;
  }
  // One value head's state: S as [value_dim][key_dim], then the last inputs of its q, k and v as
  // [kConvTaps - 1, oldest first][2 * key_dim + value_dim]. Heads that share q and k each have a
  // copy, so that each can update its state in place by itself. Its log comes last.
  SLUICE_HOST_DEVICE int log_offset() const {
    return value_dim * key_dim + (kConvTaps - 1) * (2 * key_dim + value_dim);
  }
  // A log spares writing S for most tokens. It has the updates S = decay * S + u k^T that are still
  // to be applied, oldest first: a header with their number and then their decays, and then the k
  // and the u of each. An op may leave any log that makes the right S.
  SLUICE_HOST_DEVICE int log_entry_offset(int entry) const {
    return log_offset() + kLogHeaderFloats + entry * (key_dim + value_dim);
  }
  SLUICE_HOST_DEVICE int head_state_floats() const {
    return log_entries > 0 ? log_entry_offset(log_entries) : log_offset();
  }

  static constexpr int kLogHeaderFloats = 32;
  static constexpr int kGpuLogEntries = 7;  // With which a decode moves the fewest bytes.

  Batch batch;
  Activations qkvz;  // Native: all heads of q, then of k, of v and of z.
  Activations ba;    // FP32: b, then a, of each value head.
  int num_key_heads = 0;
  int num_value_heads = 0;
  int key_dim = 0;  // Both are multiples of 8, up to 128.
  int value_dim = 0;
  int log_entries = 0;          // The back end's delta_log_entries().
  const float* taps = nullptr;  // [channels][kConvTaps]
  const float* a_log = nullptr;
  const float* dt_bias = nullptr;
  RmsNorm norm;             // Over one value head.
  float* states = nullptr;  // [block][value head][head_state_floats]
  Activations output;       // Native [tokens, num_value_heads * value_dim]
  // So many key heads take turns among their value heads. It divides their number, and is above 1
  // only beside one of GGUF's own formats, whose blocks fix the order of the output's columns.
  int key_run = 1;
};

// Chooses each token's top_k experts, best first and among equals the lowest first. Logits that are
// not finite still give distinct, valid experts.
struct RouteOp {
  // What makes the chosen experts' weights.
  enum class Scoring : uint8_t {
    kSoftmaxOverAll,
    kSoftmaxOverChosen,
    // These score each expert by itself. The best have the largest score plus choice_bias, and a
    // weight is scale * its score / (the sum of the chosen scores + kLeastTotal).
    kSigmoid,
    kSqrtSoftplus,
  };
  enum class SharedExpert : uint8_t {
    kNone,
    // Every token also chooses expert num_experts, with the sigmoid of that column of the logits.
    kSigmoidGated,
  };

  static constexpr float kLeastTotal = 1e-20F;

  SLUICE_HOST_DEVICE bool is_softmax() const {
    return scoring == Scoring::kSoftmaxOverAll || scoring == Scoring::kSoftmaxOverChosen;
  }
  SLUICE_HOST_DEVICE const int32_t* FixedExpertsOf(int row) const {
    const size_t token = tokens[row] < 0 ? latest_tokens[~tokens[row]] : tokens[row];
    return fixed_experts + token * top_k;
  }
  SLUICE_HOST_DEVICE int num_shared() const { return shared == SharedExpert::kNone ? 0 : 1; }
  SLUICE_HOST_DEVICE int num_choices() const { return top_k + num_shared(); }

  Activations logits;  // FP32
  int num_experts = 0;
  int top_k = 0;
  Scoring scoring = Scoring::kSoftmaxOverAll;
  SharedExpert shared = SharedExpert::kNone;
  const float* expert_scales = nullptr;  // [num_experts], optional. They multiply the weights.
  ExpertChoice* choices = nullptr;       // [tokens][num_choices]

  // Not for a softmax:
  float scale = 1;
  const float* choice_bias = nullptr;  // [num_experts], optional.
  // [vocabulary][top_k], optional. A token then chooses those of its id, in that order.
  const int32_t* fixed_experts = nullptr;
  const int32_t* tokens = nullptr;  // As in EmbedOp.
  const int32_t* latest_tokens = nullptr;
};

// Decides where each of a layer's chosen experts is computed, and fills the table of an ExpertsOp.
// One that has a slot stays there. Another is fetched into a slot, or read at its home, or given to
// the CPU, in which case its record is null, as it is for another rank's expert. A step places its
// layers in order.
struct PlaceOp {
  ExpertCache cache;
  int layer = 0;
  size_t slot_bytes = 0;  // Of the layer's experts.
  size_t next_slot_bytes = 0;
  Activations input;  // As in ExpertsOp.
  const ExpertChoice* choices = nullptr;
  int choice_stride = 0;
  int top_k = 0;
  const std::byte* shared_record = nullptr;  // If not null, the table's last entry.
  const std::byte** records = nullptr;
  // Whether all of the next layer's experts start on their way, beside the ops that follow, and
  // whether the layer before did so. Such steps are never recorded.
  bool prefetches_next = false;
  bool was_prefetched = false;
};

// Adds to the output what the CPU made of the last PlaceOp's job, if there was one. The wait is
// bounded: if it expires, the cache counts a failure.
struct JoinOp {
  static constexpr float kSliceNanoseconds = 1e9F;

  ExpertCache cache;
  Activations output;  // FP32
  // If not 0, the wait is this many kernels at most, each no longer than a slice.
  int slices = 0;
};

// With x = norm(input), adds to each token's output the sum over its choices of
// weight * down(activation(gate x, up x)). A token chooses an expert once at most.
struct ExpertsOp {
  // Whether the gate and the up are two matrices, as when their formats differ.
  SLUICE_HOST_DEVICE bool is_split() const { return up.rows > 0; }
  // A record is the expert's gate_up, its up, its down, and with `biased`, their FP32 biases.
  SLUICE_HOST_DEVICE size_t up_offset() const { return WeightBytes(gate_up); }
  SLUICE_HOST_DEVICE size_t down_offset() const { return up_offset() + WeightBytes(up); }
  SLUICE_HOST_DEVICE size_t gate_up_bias_offset() const {
    return down_offset() + WeightBytes(down);
  }
  SLUICE_HOST_DEVICE size_t down_bias_offset() const {
    return gate_up_bias_offset() + (biased ? PartBytes(2 * sizeof(float) * down.cols) : 0);
  }
  SLUICE_HOST_DEVICE size_t record_bytes() const {
    return down_bias_offset() + (biased ? PartBytes(down.rows * sizeof(float)) : 0);
  }
  // Numbered through all tokens.
  SLUICE_HOST_DEVICE const ExpertChoice& choice(int number) const {
    return choices[number / num_choices * choice_stride + number % num_choices];
  }

  Activations input;  // FP32
  RmsNorm norm;
  // Token t has choices[t * choice_stride + i] for i < num_choices.
  const ExpertChoice* choices = nullptr;
  int choice_stride = 0;
  int num_choices = 0;
  // The record of each expert that may be chosen, at a multiple of 256 bytes. The table has
  // num_experts entries, and an earlier op of the step may write it. A choice whose record is null
  // adds nothing.
  const std::byte* const* records = nullptr;
  int num_experts = 0;
  // Without their data. The gate's rows come first, and the up's follow unless it is split.
  Weight gate_up;
  Weight up;
  Weight down;
  bool biased = false;
  Activation activation;
  Activations output;  // FP32. It may be the input.
};

// A route, and then experts that take its choices, which may share a kernel. No op writes their
// table of records.
struct RoutedExpertsOp {
  RouteOp route;
  ExpertsOp experts;
  // If it has a choice, the shared expert, whose layout is its own. It has the same output, and
  // takes the input as it was: its own is the same, or room for a copy.
  ExpertsOp shared;
};

// For each row: score = Penalize(logit + bias), or kMaskedScore for a token that its mask forbids.
// Temperature 0 takes the best score, and among equals the lowest id. Otherwise scores are divided
// by the temperature and filtered, in this order:
//   top_k  keeps the scores that are at least the k-th best;
//   top_p  of those, keeps the fewest best ones that hold this share of their mass, ties included;
//   min_p  keeps those at least this likely, relative to the best.
// The one whose score plus GumbelNoise is largest is drawn. Log-probabilities are those of the
// untouched logits.
struct SampleOp {
  SLUICE_HOST_DEVICE TokenCount* counts_of(const SampleRow& row) const {
    return counts + static_cast<size_t>(row.slot) * logits.cols;
  }
  SLUICE_HOST_DEVICE TokenCount Seen(const SampleRow& row, int32_t token) const {
    TokenCount seen = counts_of(row)[token];
    for (int i = 0; i < row.num_drafts; ++i) {
      if (drafts[row.first_draft + i] == token) seen = CountOneMore(seen);
    }
    return seen;
  }
  // Does with a row's token what its use says. 0 stands in for kNoToken.
  SLUICE_HOST_DEVICE void Keep(const SampleRow& row, int32_t token) const {
    if (row.given_token != kNoToken || row.use == SampleRow::Use::kVerify) return;
    const bool is_draft = row.use == SampleRow::Use::kDraft;
    (is_draft ? drafts[row.first_draft + row.num_drafts] : latest_tokens[row.slot]) =
        token != kNoToken ? token : 0;
    if (!is_draft && token != kNoToken && HasPenalty(row))
      counts_of(row)[token] = CountOneMore(counts_of(row)[token]);
  }
  SLUICE_HOST_DEVICE const uint32_t* mask_of(const SampleRow& row) const {
    return masks + row.mask * MaskWords(logits.cols);
  }

  Activations logits;  // FP32 [rows, vocabulary]
  const SampleRow* rows = nullptr;
  const LogitBias* biases = nullptr;
  TokenCount* counts = nullptr;      // [slots, vocabulary]
  int32_t* latest_tokens = nullptr;  // [slots]
  SampleResult* results = nullptr;   // [rows]
  const uint32_t* masks = nullptr;   // [masks, MaskWords(vocabulary)]. Each allows some token.
  int32_t* drafts = nullptr;
};

// Counts one more in each of the listed cells of SampleOp::counts. One may be listed many times.
struct CountOp {
  const int64_t* cells = nullptr;
  int num_cells = 0;
  TokenCount* counts = nullptr;
};

using Op = std::variant<
    EmbedOp, GatherOp, CopyOp, ClearOp, NormOp, ShiftOp, AddNormedOp, SoftCapOp, LinearOp,
    LinearPairOp, MixedLinearOp, AttentionOp, WriteCacheOp, DeltaNetOp, ConvOp, Mamba1Op, Mamba2Op,
    GroupNormOp, RouteOp, PlaceOp, ExpertsOp, RoutedExpertsOp, JoinOp, StoreRowsOp, PoolOp, IndexOp,
    LatentAttentionOp, GroupedLinearOp, KdaOp, HyperConnectionOp, AttentionResidualOp, SampleOp,
    ShortlistOp, ScatterLogitsOp, CountOp, AllReduceOp, GatherColumnsOp, BroadcastOp, SendOp,
    ReceiveOp, PatchifyOp, PatchPositionsOp, LayerNormOp, GeluOp, PatchAttentionOp, SpliceOp>;

// An op, and memory that it may use for as many bytes as Backend::ScratchBytes says.
struct OpCall {
  Op op;
  std::byte* scratch = nullptr;
};

// One stage of a step.
using Program = std::vector<OpCall>;

}  // namespace sluice
