// What sampling takes and gives, and the arithmetic that every back end shares.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/ops/tensor.h"
#include "proto/constants.h"

namespace sluice {

constexpr int32_t kNoToken = -1;
constexpr int32_t kNoMask = -1;
// The score of a token that a mask forbids: far below what a penalty can make of any other.
constexpr float kMaskedScore = -1e38F;

// Bit i % 32 of a mask's word i / 32 allows token i.
SLUICE_HOST_DEVICE constexpr size_t MaskWords(size_t vocab_size) { return (vocab_size + 31) / 32; }
SLUICE_HOST_DEVICE inline bool Allows(const uint32_t* mask, size_t token) {
  return (mask[token / 32] >> token % 32 & 1) != 0;
}

// What a sequence has seen of one token: the top bit says that it is in the prompt, and the other
// bits count it in the reply, up to kMaxReplyCount.
using TokenCount = uint16_t;
constexpr TokenCount kInPrompt = 0x8000;
constexpr TokenCount kMaxReplyCount = 0x7FFF;

struct LogitBias {
  int32_t token;
  float bias;
};

// What to do with one row of logits.
struct SampleRow {
  // What becomes of the draw, beside its result.
  enum class Use : uint8_t {
    kFinal,   // It is the slot's latest token, and if the row has a penalty, it is counted.
    kVerify,  // Nothing.
    kDraft,   // It is written after the row's drafts.
  };

  uint64_t seed = 0;
  int32_t position = 0;  // Of the token to draw.
  int32_t slot = 0;
  int32_t given_token = kNoToken;  // If set, it is scored, nothing is drawn and no state changes.
  int32_t top_logprobs = -1;       // -1: no log-probabilities are needed.
  float temperature = 1;           // 0 is greedy.
  int32_t top_k = 0;               // 0 is off.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  int32_t first_bias = 0;  // In SampleOp::biases. A row names a token once at most.
  int32_t num_biases = 0;
  int32_t mask = kNoMask;  // Which of SampleOp::masks.
  // In SampleOp::drafts. Penalties take them for tokens of the reply.
  int32_t first_draft = 0;
  int32_t num_drafts = 0;
  Use use = Use::kFinal;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot index a std::array.
struct SampleResult {
  int32_t token;  // kNoToken if a logit was not finite.
  float logprob;
  int32_t top_ids[kMaxTopLogprobs];  // Likeliest first; among equals, the lowest id first.
  float top_logprobs[kMaxTopLogprobs];
};
// NOLINTEND(modernize-avoid-c-arrays)

SLUICE_HOST_DEVICE inline bool HasPenalty(const SampleRow& row) {
  return row.repetition_penalty != 1 || row.frequency_penalty != 0 || row.presence_penalty != 0;
}

// Whether its scores differ from its logits.
SLUICE_HOST_DEVICE inline bool IsAdjusted(const SampleRow& row) {
  return row.given_token == kNoToken &&
         (row.num_biases > 0 || row.mask != kNoMask || HasPenalty(row));
}

SLUICE_HOST_DEVICE inline float Penalize(float logit, TokenCount seen, const SampleRow& row) {
  if (seen == 0) return logit;
  logit = logit > 0 ? logit / row.repetition_penalty : logit * row.repetition_penalty;
  const int count = seen & kMaxReplyCount;
  if (count > 0) logit -= row.frequency_penalty * static_cast<float>(count) + row.presence_penalty;
  // An extreme penalty must not make an infinity.
  return fminf(fmaxf(logit, -1e30F), 1e30F);
}

SLUICE_HOST_DEVICE inline TokenCount CountOneMore(TokenCount seen) {
  return (seen & kMaxReplyCount) == kMaxReplyCount ? seen : static_cast<TokenCount>(seen + 1);
}

// SplitMix64's finaliser.
SLUICE_HOST_DEVICE inline uint64_t MixBits(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// The random bits behind GumbelNoise, which is below -log(bits / 2^32).
SLUICE_HOST_DEVICE inline uint32_t NoiseBits(uint64_t seed, int32_t position, int32_t token) {
  constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;
  const uint64_t counter = static_cast<uint64_t>(position) << 32 | static_cast<uint32_t>(token);
  return static_cast<uint32_t>(MixBits(MixBits(seed + kGolden) + counter * kGolden) >> 32);
}

// The token whose score / temperature + noise is largest is a draw from the softmax. Unlike a walk
// along the cumulative distribution, that needs no order and seldom changes with rounding.
SLUICE_HOST_DEVICE inline float GumbelNoise(uint64_t seed, int32_t position, int32_t token) {
  const uint32_t bits = NoiseBits(seed, position, token);
  // Small values decide which rare tokens win, and a float resolves them finely.
  const float uniform = fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 0x1.fffffep-1F);
  return -logf(-log1pf(-uniform));
}

// Lists the tokens of one rank's part of the vocabulary that may decide each row's draw: the kSize
// with the largest KeyOf, and among equals the lowest. They are in ascending order, as pairs of a
// token and its logit. The rest of a short list is kNoToken and 0.
struct ShortlistOp {
  static constexpr int kSize = 128;

  // Whether all ranks' lists give the row the result that its whole logits would. For that, half of
  // a list is room for ties with the k-th best.
  SLUICE_HOST_DEVICE static bool Suffices(const SampleRow& row) {
    return row.given_token == kNoToken && row.top_logprobs < 0 && !IsAdjusted(row) &&
           (row.temperature == 0 || IsUnfiltered(row) || (row.top_k > 0 && 2 * row.top_k <= kSize));
  }
  SLUICE_HOST_DEVICE static bool IsUnfiltered(const SampleRow& row) {
    return row.temperature > 0 && row.top_k == 0 && row.top_p >= 1 && row.min_p == 0;
  }
  SLUICE_HOST_DEVICE static float KeyOf(const SampleRow& row, int32_t token, float logit) {
    if (!std::isfinite(logit)) return INFINITY;  // The sampler must see it.
    if (!IsUnfiltered(row)) return logit;
    return fmaf(row.temperature, GumbelNoise(row.seed, row.position, token), logit);
  }

  Activations logits;  // FP32
  int first_token = 0;
  const SampleRow* rows = nullptr;
  Activations lists;  // FP32 [rows, 2 * kSize]
};

// Makes whole rows of such lists, side by side. Other tokens get kMaskedScore.
struct ScatterLogitsOp {
  Activations lists;
  Activations logits;
};

// GumbelNoise spans less than this, so a token this far (times the temperature) below the best one
// is never drawn.
constexpr float kNoiseRange = 32;

}  // namespace sluice
