#include <cmath>

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/trial.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

using Join = HyperConnectionOp::Join;

constexpr FloatType kF32 = FloatType::kF32;
constexpr Tolerance kInFp32 = {.of_row = 0x1p-15F, .of_element = 0x1p-15F};

struct ConnectionCase {
  const char* name;
  Join join;
  int mixes;
  bool has_output = true;
  int iterations = 20;
};

void CheckConnection(Trial& trial, const ConnectionCase& c, int tokens, int hidden) {
  Random& random = trial.random();
  const int cols = HyperConnectionOp::kStreams * hidden;
  Twin& streams = trial.Add("streams", random.Bells(tokens * cols, 0.3F));
  Twin& branch = trial.Add("branch", random.Bells(tokens * hidden, 0.3F));
  Twin& coefficients =
      trial.Add("coefficients", random.Bells(tokens * HyperConnectionOp::kCoefficients, 0.5F));
  Twin& projection = trial.Add(
      "projection", random.Bells(c.mixes * cols, 1 / std::sqrt(static_cast<float>(cols))));
  Twin& scales = trial.Add("scales", std::vector{0.7F, 1.2F, 2.0F});
  Twin& biases = trial.Add("biases", random.Bells(c.mixes));
  Twin& output = trial.AddPoison("output", c.has_output ? sizeof(float) * tokens * hidden : 0);
  const auto op = [&](Side side) {
    return HyperConnectionOp{.streams = {streams.On(side), kF32, tokens, cols},
                             .join = c.join,
                             .branch = {branch.On(side), kF32, tokens, hidden},
                             .coefficients = coefficients.On<float>(side),
                             .num_mixes = c.mixes,
                             .projection = projection.On<float>(side),
                             .scales = scales.On<float>(side),
                             .biases = biases.On<float>(side),
                             .norm_epsilon = 0.01F,
                             .epsilon = 0.002F,
                             .iterations = c.iterations,
                             .output = {output.On(side), kF32, tokens, hidden}};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  ExpectClose(streams, kF32, {cols}, kInFp32);
  ExpectClose(branch, kF32, {hidden}, {});
  ExpectClose(coefficients, kF32, {HyperConnectionOp::kCoefficients}, kInFp32);
  if (c.has_output) ExpectClose(output, kF32, {hidden}, kInFp32);
}

void CheckAttentionResidual(Trial& trial, int count, bool ends_block, int tokens, int hidden) {
  Random& random = trial.random();
  Twin& blocks = trial.Add("blocks", random.Bells((count + 1) * tokens * hidden, 0.1F));
  Twin& sum = trial.Add("sum", random.Bells(tokens * hidden, 0.2F));
  Twin& scale = trial.Add("norm", random.Bells(hidden, 0.3F, 1));
  Twin& query = trial.Add("query", random.Bells(hidden, 2 / std::sqrt(static_cast<float>(hidden))));
  Twin& output = trial.AddPoison("output", sizeof(float) * tokens * hidden);
  const auto op = [&](Side side) {
    return AttentionResidualOp{.blocks = blocks.On<float>(side),
                               .num_blocks = count,
                               .sum = {sum.On(side), kF32, tokens, hidden},
                               .norm = {scale.On<float>(side), 0.003F},
                               .query = query.On<float>(side),
                               .output = {output.On(side), kF32, tokens, hidden},
                               .ends_block = ends_block};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  ExpectClose(output, kF32, {hidden}, kInFp32);
  ExpectClose(blocks, kF32, {hidden}, {});
  ExpectClose(sum, kF32, {hidden}, {});
}

}  // namespace

void AddResidualChecks(std::vector<KernelCheck>& checks) {
  constexpr int kAll = HyperConnectionOp::kMixes;
  for (const auto& [rows, cols] : {std::pair{1, 4096}, {19, 7168}, {450, 72}}) {
    const int tokens = rows;
    const int hidden = cols;
    for (const ConnectionCase& c : {ConnectionCase{"First", Join::kAdd, kAll},
                                    {"Between", Join::kMix, kAll},
                                    {"TwoIterations", Join::kMix, kAll, true, 2},
                                    {"Last", Join::kMix, 0, false},
                                    {"Head", Join::kNone, HyperConnectionOp::kStreams},
                                    {"Mean", Join::kNone, 0}}) {
      checks.push_back({fmt::format("HyperConnection_{}_{}x{}", c.name, tokens, hidden),
                        [=](Trial& trial) { CheckConnection(trial, c, tokens, hidden); }});
    }
    for (const int count : {0, 1, 8, AttentionResidualOp::kMaxBlocks}) {
      checks.push_back({fmt::format("AttentionResidual_{}Blocks_{}x{}", count, tokens, hidden),
                        [=](Trial& trial) {
                          CheckAttentionResidual(trial, count, count % 2 == 0, tokens, hidden);
                        }});
    }
  }
}

}  // namespace sluice
