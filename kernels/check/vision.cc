#include <cmath>

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/trial.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

constexpr FloatType kF32 = FloatType::kF32;

void RunBoth(Trial& trial, const auto& make_op) {
  trial.RunOnDevice(make_op(Side::kDevice));
  reference::Run(make_op(Side::kReference));
}

// FP32 arithmetic, of which each side rounds the result once.
Tolerance OneRounding(const Trial& trial) {
  return {.of_row = 0x1p-16F, .of_element = 2 * trial.rounding()};
}

void CheckPatchify(Trial& trial, PatchGrid grid, int patch_side, int frames) {
  const FloatType native = trial.native();
  const int cols = 3 * frames * patch_side * patch_side;
  std::vector<uint8_t> pixels(grid.size() * cols / frames);
  for (uint8_t& pixel : pixels) pixel = trial.random().Below(256);
  Twin& rgb = trial.Add("rgb", pixels);
  Twin& scales = trial.Add("scales", std::vector<float>{0.008F, 0.015F, 0.02F, -1, -1.8F, -2.1F});
  Twin& output = trial.AddPoison("output", SizeOf(native) * grid.size() * cols);
  RunBoth(trial, [&](Side side) {
    return PatchifyOp{.rgb = rgb.On<uint8_t>(side),
                      .grid = grid,
                      .side = patch_side,
                      .frames = frames,
                      .scales = scales.On<float>(side),
                      .output = {output.On(side), native, grid.size(), cols}};
  });
  ExpectClose(output, native, {cols}, OneRounding(trial));
}

void CheckPositions(Trial& trial, PatchGrid grid, int table_side, int cols) {
  Twin& table = trial.Add("table", trial.random().Bells(table_side * table_side * cols));
  Twin& output = trial.AddPoison("output", sizeof(float) * grid.size() * cols);
  RunBoth(trial, [&](Side side) {
    return PatchPositionsOp{
        table.On<float>(side), table_side, grid, {output.On(side), kF32, grid.size(), cols}};
  });
  ExpectClose(output, kF32, {cols}, {.of_row = 0x1p-18F});
}

void CheckLayerNorm(Trial& trial, int rows, int cols) {
  Random& random = trial.random();
  const FloatType native = trial.native();
  Twin& input = trial.Add("input", random.Bells(rows * cols, 0.2F, 0.5F));
  Twin& scale = trial.Add("scale", random.Bells(cols, 0.3F, 1));
  Twin& bias = trial.Add("bias", random.Bells(cols));
  Twin& output = trial.AddPoison("output", SizeOf(native) * rows * cols);
  RunBoth(trial, [&](Side side) {
    return LayerNormOp{.input = {input.On(side), kF32, rows, cols},
                       .scale = scale.On<float>(side),
                       .bias = bias.On<float>(side),
                       .epsilon = 0.01F,
                       .output = {output.On(side), native, rows, cols}};
  });
  ExpectClose(output, native, {cols}, OneRounding(trial));
}

void CheckGelu(Trial& trial, int rows, int cols) {
  const FloatType native = trial.native();
  for (const bool exact : {false, true}) {
    Twin& values = trial.AddFloats("values", trial.random().Bells(rows * cols, 3), native);
    Twin& bias = trial.Add("bias", trial.random().Bells(cols));
    RunBoth(trial, [&](Side side) {
      return GeluOp{{values.On(side), native, rows, cols}, bias.On<float>(side), exact};
    });
    Tolerance tolerance = OneRounding(trial);
    tolerance.least_rms = 1;
    ExpectClose(values, native, {cols}, tolerance);
  }
}

void CheckSplice(Trial& trial, int rows, int cols) {
  const FloatType native = trial.native();
  for (const auto& kind : {std::pair{native, false}, {kF32, false}, {kF32, true}}) {
    Twin& from = trial.AddFloats("from", trial.random().Bells((rows + 3) * (cols + 8)), native);
    Twin& to = trial.AddFloats("to", trial.random().Bells((rows + 5) * (cols + 12)), kind.first);
    RunBoth(trial, [&](Side side) {
      return SpliceOp{.from = {from.On(side), native, rows + 3, cols + 8},
                      .from_row = 2,
                      .from_col = 4,
                      .to = {to.On(side), kind.first, rows + 5, cols + 12},
                      .to_row = 3,
                      .to_col = 8,
                      .rows = rows,
                      .cols = cols,
                      .adds = kind.second};
    });
    ExpectClose(to, kind.first, {cols + 12}, {.of_element = kind.second ? 0x1p-22F : 0});
  }
}

void CheckAttention(Trial& trial, PatchGrid grid, int heads, int dim, bool rotates) {
  constexpr float kScoreDeviation = 2.5F;
  const FloatType native = trial.native();
  const int rows = grid.size();
  const int cols = heads * dim;
  std::vector<float> rates(rotates ? dim / 4 : 0);
  for (int i = 0; i < std::ssize(rates); ++i)
    rates[i] = static_cast<float>(std::pow(1e4, -4.0 * i / dim));
  Twin& frequencies = trial.Add("frequencies", rates);
  Twin& qkv = trial.AddFloats("qkv", trial.random().Bells(rows * 3 * cols), native);
  Twin& output = trial.AddPoison("output", SizeOf(native) * rows * cols);
  RunBoth(trial, [&](Side side) {
    return PatchAttentionOp{.qkv = {qkv.On(side), native, rows, 3 * cols},
                            .grid = grid,
                            .num_heads = heads,
                            .head_dim = dim,
                            .frequencies = frequencies.On<float>(side),
                            .scale = kScoreDeviation / std::sqrt(static_cast<float>(dim)),
                            .output = {output.On(side), native, rows, cols}};
  });
  // As for AttentionOp, but the reference has the keys as they were before their rounding too.
  const float of_row = 4 + 3 * kScoreDeviation * (rotates ? 1.5F : 1);
  ExpectClose(output, native, {dim, heads},
              {.of_row = of_row * trial.rounding(),
               .of_element = 3 * trial.rounding(),
               .rows_together = dim < 32 ? heads : 1});
}

}  // namespace

void AddVisionChecks(std::vector<KernelCheck>& checks) {
  const auto add = [&](const std::string& name, auto check, auto... arguments) {
    checks.push_back({"Vision_" + name, [=](Trial& trial) { check(trial, arguments...); }});
  };
  add("Patchify_TwoFrames", CheckPatchify, PatchGrid{6, 10, 2}, 16, 2);
  add("Patchify_Merge4", CheckPatchify, PatchGrid{8, 4, 4}, 4, 1);
  add("Positions_Stretched", CheckPositions, PatchGrid{6, 22, 2}, 8, 1152);
  add("Positions_SameSize", CheckPositions, PatchGrid{8, 8, 4}, 8, 72);
  add("Positions_OneRow", CheckPositions, PatchGrid{1, 5, 1}, 3, 72);
  for (const auto& [rows, cols] : {std::pair{1, 4608}, {37, 1152}, {130, 72}, {5, 4304}}) {
    const std::string size = fmt::format("_{}x{}", rows, cols);
    add("LayerNorm" + size, CheckLayerNorm, rows, cols);
    add("Gelu" + size, CheckGelu, rows, cols);
    add("Splice" + size, CheckSplice, rows, cols);
  }
  for (const int dim : {16, 64, 72, 80, 128}) {
    // On both sides of the edges of the tiles of keys and of queries.
    for (const PatchGrid grid : {PatchGrid{2, 2, 2}, {8, 8, 4}, {6, 22, 2}, {18, 18, 2}}) {
      add(fmt::format("Attention_Dim{}_{}Patches", dim, grid.size()), CheckAttention, grid, 3, dim,
          dim != 64);
    }
  }
  add("Attention_Dim72_16Heads", CheckAttention, PatchGrid{10, 14, 2}, 16, 72, true);
  add("Attention_Dim72_Long", CheckAttention, PatchGrid{34, 38, 2}, 1, 72, true);
  add("Attention_Dim64_Long", CheckAttention, PatchGrid{32, 32, 4}, 1, 64, false);
}

}  // namespace sluice
