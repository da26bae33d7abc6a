#include <algorithm>
#include <utility>

#include "kernels/check/experts_case.h"

namespace sluice {
namespace {

// As GGUF files mix them.
void AddGguf(std::vector<KernelCheck>& checks) {
  using enum WeightFormat;
  for (const bool int8_input : {false, true}) {
    for (const int tokens : {1, 5, 150}) {
      const auto add = [&](WeightFormat gate, std::optional<WeightFormat> up, WeightFormat down,
                           int inner) {
        Add(checks, {.stored = gate,
                     .tokens = tokens,
                     .experts = 4,
                     .choices = 2,
                     .inner = inner,
                     .up = up,
                     .down = down,
                     .int8_input = int8_input});
      };
      add(kQ4_K, {}, kQ6_K, 256);
      add(kIQ3_S, kQ5_K, kQ5_0, 96);
      add(kQ8_0, {}, kMxfp4, 160);
    }
  }
  for (const WeightFormat format : kGgufFormats) {
    const int inner = InfoOf(format).col_multiple == 32 ? 352 : 256;
    for (const int tokens : {2, 14, 90})
      Add(checks,
          {.stored = format, .tokens = tokens, .experts = 16, .choices = 2, .inner = inner});
  }
}

// The types that have kernels of their own for a few tokens.
void AddCommonGguf(std::vector<KernelCheck>& checks) {
  using enum WeightFormat;
  for (const auto& [gate_up, down] :
       {std::pair{kQ4_K, kQ5_K}, {kQ5_K, kQ6_K}, {kQ6_K, kQ8_0}, {kQ8_0, kQ4_K}}) {
    for (const int tokens : {1, 2, 4}) {
      ExpertsCase c{.stored = gate_up,
                    .tokens = tokens,
                    .experts = 12,
                    .choices = tokens == 1 ? 9 : 3,
                    .hidden = tokens == 1 ? 2304 : 256,
                    .inner = down == kQ8_0 ? 352 : 512,
                    .favourites = 11,
                    .down = down};
      c.present = 2;
      Add(checks, c);
      c.present = {};
      c.routed = true;
      c.shared = kQ8_0;
      Add(checks, c);
    }
  }
}

// Whole units of 256 columns, and at most two choices for each expert.
void AddSparse(std::vector<KernelCheck>& checks) {
  using enum WeightFormat;
  for (const WeightFormat format : {kNvfp4, kQ4_K}) {
    const auto add = [&](ExpertsCase c) {
      c.stored = format;
      c.down = format == kQ4_K ? kQ5_K : format;
      c.hidden = std::max(c.hidden, 512);
      c.inner = std::max(c.inner, 256);
      Add(checks, c);
    };
    for (const int tokens : {1, 2, 8, 9, 28, 56}) {
      add({.tokens = tokens, .experts = 257, .choices = 9, .favourites = 20, .routed = true});
      add({.tokens = tokens,
           .experts = 120,
           .choices = 4,
           .in_place = false,
           .padding = 1,
           .present = 5});
      add({.tokens = tokens,
           .experts = 60,
           .choices = 2,
           .favourites = 7,
           .routed = true,
           .shared = kQ8_0});
    }
    for (const int tokens : {1, 12}) {
      add({.tokens = tokens, .experts = 40, .present = 0});
      add({.tokens = tokens, .experts = 300, .favourites = 9, .routed = true});
      add({.tokens = tokens, .experts = 12, .choices = 2, .hidden = 2048, .inner = 512});
    }
    add({.tokens = 50, .experts = 256, .choices = 8, .favourites = 255});
  }
}

// Biases and the limit, with widths that end inside a tile.
void AddGptOss(std::vector<KernelCheck>& checks) {
  using enum WeightFormat;
  const auto add = [&](ExpertsCase c) {
    c.biased = true;
    c.activation = {Activation::Kind::kLimitedSwiglu, 7};
    Add(checks, c);
  };
  for (const WeightFormat format : {kBF16, kMxfp4}) {
    for (const int tokens : {1, 3, 8, 20, 130, 600}) {
      add({.stored = format, .tokens = tokens, .choices = 4, .hidden = 160, .inner = 96});
      add({.stored = format, .tokens = tokens, .hidden = 64, .inner = 32, .in_place = false});
    }
    for (const int tokens : {1, 9, 100}) {
      add({.stored = format,
           .tokens = tokens,
           .experts = 2,
           .choices = 2,
           .hidden = 2880,
           .inner = 96});
      add({.stored = format,
           .tokens = tokens,
           .experts = 2,
           .choices = 2,
           .hidden = 96,
           .inner = 2880});
    }
  }
  add({.stored = kMxfp4,
       .tokens = 1,
       .experts = 128,
       .choices = 4,
       .hidden = 2880,
       .inner = 2880,
       .present = 1});
  for (const int tokens : {1, 6, 70}) {
    add({.stored = kMxfp4,
         .tokens = tokens,
         .experts = 32,
         .choices = 4,
         .hidden = 96,
         .inner = 160,
         .present = tokens == 1 ? 2 : 12});
    Add(checks, {.stored = kMxfp4, .tokens = tokens, .hidden = 32, .inner = 64});
    Add(checks, {.stored = kNvfp4, .tokens = tokens, .biased = true});
    Add(checks, {.stored = kFp8Block,
                 .tokens = tokens,
                 .activation = {Activation::Kind::kLimitedSwiglu, 3}});
  }
}

// Tables with null records, as when the other experts are on another device.
void AddAbsent(std::vector<KernelCheck>& checks, WeightFormat format) {
  for (const int present : {0, 1, 4}) {
    Add(checks, {.stored = format,
                 .tokens = 1,
                 .experts = 257,
                 .choices = 9,
                 .in_place = present != 1,
                 .present = present});
  }
  for (const int tokens : {2, 8, 33, 300}) {
    for (const int present : {0, 3})
      Add(checks,
          {.stored = format, .tokens = tokens, .in_place = tokens != 8, .present = present});
  }
}

// Gemma's activation and widths, and experts whose matrices differ in format.
void AddRaggedAndMixed(std::vector<KernelCheck>& checks) {
  using enum WeightFormat;
  for (const int tokens : {1, 3, 7, 40, 300}) {
    for (const WeightFormat format : {kBF16, kFp8, kNvfp4, kInt4}) {
      Add(checks, {.stored = format,
                   .tokens = tokens,
                   .hidden = 160,
                   .inner = tokens == 1 ? 704 : 352,
                   .activation = {Activation::Kind::kGeglu}});
    }
    Add(checks, {.stored = kNvfp4, .tokens = tokens, .inner = 96, .down = kFp8});
    Add(checks, {.stored = kBF16, .tokens = tokens, .present = 5, .down = kInt4});
    Add(checks, {.stored = kFp8, .tokens = tokens, .biased = true, .up = kNvfp4, .down = kBF16});
    Add(checks,
        {.stored = kFp8Block, .tokens = tokens, .inner = 192, .present = 5, .up = kFp8Block});
  }
}

// DeepSeek's and GLM's activation, and Kimi's with its 16 choices.
void AddBounded(std::vector<KernelCheck>& checks) {
  for (const int tokens : {1, 3, 7, 40, 300}) {
    for (const WeightFormat format : {WeightFormat::kMxfp4, WeightFormat::kNvfp4}) {
      Add(checks, {.stored = format,
                   .tokens = tokens,
                   .activation = {Activation::Kind::kClampedSwiglu, 10}});
      Add(checks, {.stored = format,
                   .tokens = tokens,
                   .experts = 20,
                   .choices = kMaxChoices,
                   .activation = {Activation::Kind::kSitu, 4, 6}});
    }
  }
}

// A dense MLP, as one expert.
void AddDense(std::vector<KernelCheck>& checks) {
  for (const int tokens : {1, 5, 70}) {
    Add(checks, {.stored = WeightFormat::kFp8Block,
                 .tokens = tokens,
                 .experts = 1,
                 .choices = 1,
                 .hidden = tokens == 1 ? 1024 : 128,
                 .inner = 17408});
  }
}

}  // namespace

void AddExpertsChecks(std::vector<KernelCheck>& checks) {
  const auto add = [&](const ExpertsCase& c) { Add(checks, c); };
  using enum WeightFormat;
  for (const WeightFormat format : {kBF16, kFp8, kFp8Block, kNvfp4, kMxfp4, kInt4}) {
    // From under one token an expert to hundreds, since that decides the size of the tiles.
    for (const int tokens : {1, 2, 4, 5, 8, 32, 128, 600}) add({format, tokens});
    for (const int tokens : {3, 17, 150}) {
      add({.stored = format,
           .tokens = tokens,
           .experts = 6,
           .choices = 2,
           .hidden = 128,
           .inner = 384,
           .in_place = false,
           .padding = 3});
      add({.stored = format,
           .tokens = tokens,
           .experts = 257,
           .choices = 9,
           .hidden = 128,
           .favourites = 12});
    }
    add({.stored = format, .tokens = 1500, .experts = 40, .choices = 7, .hidden = 128});
    add({.stored = format, .tokens = 70, .experts = 1, .choices = 1});
    add({.stored = format,
         .tokens = 300,
         .experts = 256,
         .choices = 8,
         .hidden = 128,
         .long_tail = true});
    AddAbsent(checks, format);
    // The shape of real models.
    for (const int tokens : {1, 9, 100}) {
      add({.stored = format,
           .tokens = tokens,
           .experts = 2,
           .choices = 2,
           .hidden = 2048,
           .inner = 512});
    }
  }
  for (const int tokens : {1, 4, 5, 40, 200}) {
    add({.stored = kBF16, .tokens = tokens, .hidden = 72, .inner = 40});
    add({.stored = kBF16,
         .tokens = tokens,
         .experts = kMaxExperts,
         .choices = kMaxChoices,
         .hidden = 64,
         .inner = 32});
  }
  for (const int tokens : {2, 33}) {
    add({.stored = kF16, .tokens = tokens, .hidden = 64, .inner = 48});
    add({.stored = kF32, .tokens = tokens, .hidden = 64, .inner = 48});
  }
  add({.stored = kNvfp4,
       .tokens = 1,
       .experts = 257,
       .choices = 9,
       .hidden = 2048,
       .inner = 512,
       .favourites = 256});
  add({.stored = kNvfp4,
       .tokens = 1100,
       .experts = 65,
       .choices = 9,
       .hidden = 128,
       .favourites = 64});
  for (const int tokens : {1, 2, 4, 20}) {
    for (const int experts : {13, 257, 300})
      add({.stored = kNvfp4,
           .tokens = tokens,
           .experts = experts,
           .choices = 9,
           .favourites = 12,
           .routed = true});
  }
  AddGptOss(checks);
  AddRaggedAndMixed(checks);
  AddBounded(checks);
  AddDense(checks);
  AddGguf(checks);
  AddCommonGguf(checks);
  AddSparse(checks);
}

}  // namespace sluice
