// A product's input as bytes: each run of 32 columns is divided by (its largest magnitude / 127),
// and rounded. Rows and panels hold the same bytes and scales, so a token's rounding does not
// depend on how many others there are. A row may also have 16 bits, in two bytes.
#pragma once

#include <bit>

#include "kernels/cpu/simd/code_rows.h"
#include "kernels/cpu/simd/tiles.h"

namespace sluice::SLUICE_SIMD {

#ifdef __AVX512VNNI__
constexpr bool kHasVnni = true;
#else
constexpr bool kHasVnni = false;
#endif

// Without VNNI, two products are summed in 16 bits. This many such sums fit there too, or 0 if
// not even one does. The weights' signs are then moved to the input, and they have no zero point.
constexpr int ChainOf(const CodeTraits& traits) {
  return kHasVnni ? 1 : static_cast<int>(std::bit_floor(32767U / (2 * 127 * traits.most)));
}

template <class Row>
[[gnu::always_inline]] inline Codes UnpackForDots(const Row& row, size_t step, int offset) {
  constexpr uint32_t kFlip = ChainOf(Row::kTraits) == 0 ? 0x80808080 : 0;
  const Codes codes = row.Unpack(step, offset);
  return {codes.first ^ kFlip, codes.second ^ kFlip};
}

// Adds up kSteps products of four bytes in each lane.
template <int kChain, int kSteps>
struct ByteDots {
  [[gnu::always_inline]] void Add([[maybe_unused]] int step, Words weights, Words inputs) {
#ifdef __AVX512VNNI__
    // With the intrinsic, GCC 12 copies each sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(weights), "vm"(inputs));
#else
    constexpr int kLength = std::clamp(kChain, 1, kSteps);
    const auto w = reinterpret_cast<__m256i>(weights);
    const auto x = reinterpret_cast<__m256i>(inputs);
    const __m256i pairs = kChain > 0
                              ? _mm256_maddubs_epi16(w, x)
                              : _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w));
    chain = step % kLength == 0 ? pairs : _mm256_add_epi16(chain, pairs);
    asm("" : "+x"(chain));  // Or GCC adds them all up last, from the stack.
    if ((step + 1) % kLength == 0)
      total += reinterpret_cast<Words>(_mm256_madd_epi16(chain, _mm256_set1_epi16(1)));
#endif
  }

  Words total;
#ifndef __AVX512VNNI__
  __m256i chain{};
#endif
};

// What the input's form depends on.
struct InputForm {
  explicit InputForm(WeightFormat format) {
    WithCodeRow(format, [&]<class Row>(Row) {
      traits = Row::kTraits;
      if (ChainOf(Row::kTraits) == 0) traits.zero = 0;
    });
  }

  CodeTraits traits;
};

// A group of an arranged row is these vectors, each of as many lanes as the group has. It starts at
// GroupAt.
enum GroupPart : uint8_t {
  kFirstBytes,
  kSecondBytes,
  kInputScales,
  // With mins, the sum of the piece's inputs. Otherwise the integer that undoes the zero point.
  kCorrections,
  kGroupParts,
  // With 16 bits, an input is 256 times its byte above plus its byte here.
  kFirstLowBytes = kGroupParts,
  kSecondLowBytes
};

template <int kBits>
constexpr size_t GroupAt(size_t col) {
  return kBits == 8 ? col / 2 : col;
}

// Vector j gets column j of each piece.
[[gnu::always_inline]] inline std::array<Floats, kGroupVectors> LoadColumns(const float* from,
                                                                            int lanes) {
  std::array<Floats, kGroupVectors> vectors;
  for (int j = 0; j < kGroupVectors; ++j)
    vectors[j] = j * kLanes < 8 * lanes ? Load(from + j * kLanes) : Floats{};
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    const std::array<Floats, kGroupVectors> before = vectors;
    for (int j = 0; j < 4; ++j) {
      vectors[j] = EveryOtherLane<0>(before[2 * j], before[2 * j + 1]);
      vectors[4 + j] = EveryOtherLane<1>(before[2 * j], before[2 * j + 1]);
    }
  }
  return vectors;
}

// Sums start from these bits, which makes them floats without a conversion. A scale's last two bits
// are zero, so that its product with this number is exact.
constexpr float kIntegerBase = 0x1.8p23F;

// Of each run of four lanes. A NaN has the largest bits, and so reaches the result.
[[gnu::always_inline]] inline Floats ScalesOf(const std::array<Floats, kGroupVectors>& columns) {
  Ints largest{};
  const auto raise = [&](Ints other) SLUICE_INLINE { largest = other > largest ? other : largest; };
  for (const Floats column : columns) raise(reinterpret_cast<Ints>(column) & 0x7FFFFFFF);
  raise(Permute(largest, LaneIndices() ^ 1));
  raise(Permute(largest, LaneIndices() ^ 2));
  return reinterpret_cast<Floats>(reinterpret_cast<Ints>(reinterpret_cast<Floats>(largest) / 127) &
                                  ~3);
}

template <int kBits>
void RoundRow(const float* from, int size, WeightFormat format, float* to) {
  using Bytes = std::array<Words, kGroupVectors>;
  const CodeTraits traits = InputForm(format).traits;
  ForEachGroup(size, [&](size_t col, int lanes) SLUICE_INLINE {
    const std::array<Floats, kGroupVectors> columns = LoadColumns(from + col, lanes);
    Floats scales = ScalesOf(columns);
    const Floats inverses = scales > 1e-30F ? 1 / scales : Floats{};
    Bytes bytes;
    Bytes low_bytes;
    Words sums{};
    for (int j = 0; j < kGroupVectors; ++j) {
      const Floats rounded = MultiplyAdd(columns[j], inverses, Broadcast(kIntegerBase));
      Words value = reinterpret_cast<Words>(rounded) - std::bit_cast<uint32_t>(kIntegerBase);
      bytes[j] = value & 0xFF;
      if constexpr (kBits == 16) {
        // -128 has no opposite, which AVX2's products need.
        const Floats rest = MultiplyAdd(columns[j], inverses, kIntegerBase - rounded) * 256;
        const Floats low = Max(Min(rest, Broadcast(127)), Broadcast(-127)) + kIntegerBase;
        low_bytes[j] = reinterpret_cast<Words>(low) & 0xFF;
        value = (value << 8) + reinterpret_cast<Words>(low) - std::bit_cast<uint32_t>(kIntegerBase);
      }
      sums += value;
    }
    float* group = to + GroupAt<kBits>(col);
    const auto store = [&](const Bytes& of, int first_part) SLUICE_INLINE {
      const auto pack = [&](int first, int step) SLUICE_INLINE {
        return reinterpret_cast<Floats>(of[first] | of[first + step] << 8 |
                                        of[first + 2 * step] << 16 | of[first + 3 * step] << 24);
      };
      Store(group + first_part * lanes, traits.in_halves ? pack(0, 1) : pack(0, 2), lanes);
      Store(group + (first_part + 1) * lanes, traits.in_halves ? pack(4, 1) : pack(1, 2), lanes);
    };
    store(bytes, kFirstBytes);
    if constexpr (kBits == 16) {
      store(low_bytes, kFirstLowBytes);
      scales /= 256;
    }
    Store(group + kInputScales * lanes, scales, lanes);
    Store(group + kCorrections * lanes,
          traits.has_min ? ToFloats(sums) * scales
                         : reinterpret_cast<Floats>(sums * static_cast<uint32_t>(-traits.zero)),
          lanes);
  });
}

// For each run of 32 columns, a panel has these rows of kPanelWidth tokens.
enum PanelRow : uint8_t {
  kPanelBytes = 0,  // Eight: both words of each piece.
  kPanelScales = 8,
  kPanelBases,        // The scales times -kIntegerBase.
  kPanelCorrections,  // Two: for each run of sub_cols. Integers include kIntegerBase's bits.
  kPanelRows = 12
};

// `parts` is [kGroupParts][lanes][kPanelWidth], from the run's first lane and some token on.
inline void PackRun(const CodeTraits& traits, const float* parts, int lanes, float* run) {
  const auto part = [&](int kind, int piece) {
    return Load(parts + (kind * lanes + piece) * kPanelWidth);
  };
  for (int word = 0; word < 8; ++word)
    Store(run + (kPanelBytes + word) * kPanelWidth, part(word % 2, word / 2));
  Store(run + kPanelScales * kPanelWidth, part(kInputScales, 0));
  Store(run + kPanelBases * kPanelWidth, part(kInputScales, 0) * -kIntegerBase);
  const int pieces = traits.sub_cols / 8;
  for (int sub = 0; sub * pieces < 4; ++sub) {
    Floats sums{};
    auto starts = reinterpret_cast<Words>(Broadcast(kIntegerBase));
    for (int piece = sub * pieces; piece < (sub + 1) * pieces; ++piece) {
      if (traits.has_min) sums += part(kCorrections, piece);
      starts += reinterpret_cast<Words>(part(kCorrections, piece));
    }
    Store(run + (kPanelCorrections + sub) * kPanelWidth,
          traits.has_min ? sums : reinterpret_cast<Floats>(starts));
  }
}

inline void PackBytes(WeightFormat format, const float* from, size_t stride, int rows,
                      int first_col, int cols, float* panel) {
  const CodeTraits traits = InputForm(format).traits;
  FloatBuffer<kGroupParts * kLanes * kPanelWidth> parts;
  if (rows < kPanelWidth) std::memset(parts.data(), 0, sizeof(parts));
  ForEachGroup(cols, [&](size_t i, int lanes) {
    const size_t col = first_col + i;
    TransposeMatrix(from + col / 2, stride, rows, kGroupParts * lanes, parts.data(), kPanelWidth);
    for (int lane = 0; lane < lanes; lane += 4) {
      float* run = panel + (col / 32 + lane / 4) * kPanelRows * kPanelWidth;
      for (int token = 0; token < rows; token += kLanes)
        PackRun(traits, parts.data() + lane * kPanelWidth + token, lanes, run + token);
    }
  });
}

}  // namespace sluice::SLUICE_SIMD
