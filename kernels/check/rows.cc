#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/trial.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

constexpr FloatType kF32 = FloatType::kF32;

void CheckEmbed(Trial& trial, int rows, int cols, FloatType stored, bool is_part = false) {
  constexpr int kVocabulary = 101;
  constexpr int kSlots = 7;
  Random& random = trial.random();
  std::vector<int32_t> entries(rows);
  for (int i = 0; i < rows; ++i)
    entries[i] = i % 3 == 1 ? ~random.Below(kSlots) : random.Below(kVocabulary);
  entries.front() = kVocabulary - 1;
  std::vector<int32_t> latest_tokens = random.Permutation(kVocabulary);
  latest_tokens.resize(kSlots);

  const FloatType type = trial.backend().WeightType(stored);
  Twin& table = trial.AddFloats("table", random.Bells(kVocabulary * cols), type);
  Twin& tokens = trial.Add("tokens", entries);
  Twin& latest = trial.Add("latest_tokens", latest_tokens);
  Twin& output = trial.AddPoison("output", sizeof(float) * rows * cols);
  const auto op = [&](Side side) {
    return EmbedOp{.table = {table.On(side), FormatOf(type), is_part ? 40 : kVocabulary, cols},
                   .tokens = tokens.On<int32_t>(side),
                   .latest_tokens = latest.On<int32_t>(side),
                   .output = {output.On(side), kF32, rows, cols},
                   .first_token = is_part ? 30 : 0,
                   .scale = is_part ? 12.0F : 1};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  ExpectClose(output, kF32, {cols}, {});
}

void CheckGather(Trial& trial, int rows, int cols, bool with_rows = true) {
  constexpr int kInputRows = 37;
  std::vector<int32_t> chosen(with_rows ? rows : 0);
  for (int32_t& row : chosen) row = trial.random().Below(kInputRows);

  Twin& input = trial.Add("input", trial.random().Bells(kInputRows * cols));
  Twin& indices = trial.Add("rows", chosen);
  Twin& output = trial.AddPoison("output", sizeof(float) * rows * cols);
  const auto op = [&](Side side) {
    return GatherOp{.input = {input.On(side), kF32, kInputRows, cols},
                    .rows = indices.On<int32_t>(side),
                    .output = {output.On(side), kF32, rows, cols}};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  ExpectClose(output, kF32, {cols}, {});
}

}  // namespace

void AddRowChecks(std::vector<KernelCheck>& checks) {
  for (const int rows : {1, 3, 130}) {
    for (const int cols : {8, 584, 2560}) {
      checks.push_back({fmt::format("Embed_{}x{}", rows, cols),
                        [=](Trial& trial) { CheckEmbed(trial, rows, cols, FloatType::kBF16); }});
      checks.push_back({fmt::format("Gather_{}x{}", rows, cols),
                        [=](Trial& trial) { CheckGather(trial, rows, cols); }});
    }
  }
  for (const int rows : {1, 30}) {
    checks.push_back({fmt::format("Gather_WithoutRows_{}x2056", rows),
                      [=](Trial& trial) { CheckGather(trial, rows, 2056, false); }});
  }
  checks.push_back({"Embed_PartScaled",
                    [](Trial& trial) { CheckEmbed(trial, 130, 72, FloatType::kBF16, true); }});
  checks.push_back({"Embed_F16", [](Trial& trial) { CheckEmbed(trial, 9, 72, FloatType::kF16); }});
  checks.push_back({"Embed_F32", [](Trial& trial) { CheckEmbed(trial, 9, 72, kF32); }});
}

}  // namespace sluice
