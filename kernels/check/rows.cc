#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/inputs.h"
#include "kernels/check/segments.h"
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

void CheckPackedEmbed(Trial& trial, WeightFormat format) {
  const Weight shape{.format = format, .rows = 11, .cols = 512};
  const int rows = shape.rows;
  Twin& table = trial.Add("table", MakeWeight(shape, trial.random()));
  Twin& tokens = trial.Add("tokens", trial.random().Permutation(rows));
  Twin& output = trial.AddPoison("output", sizeof(float) * rows * shape.cols);
  const auto op = [&](Side side) {
    return EmbedOp{.table = shape.At(table.On(side)),
                   .tokens = tokens.On<int32_t>(side),
                   .output = {output.On(side), kF32, rows, shape.cols},
                   .first_token = 1,
                   .scale = 4};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  ExpectClose(output, kF32, {shape.cols}, {});
}

void CheckGather(Trial& trial, int rows, int cols) {
  constexpr int kInputRows = 37;
  std::vector<int32_t> chosen(rows);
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

// Runs make_op(side) on both sides.
void RunBoth(Trial& trial, const auto& make_op) {
  trial.RunOnDevice(make_op(Side::kDevice));
  reference::Run(make_op(Side::kReference));
}

void CheckCopy(Trial& trial, int rows, int cols) {
  for (const FloatType type : {kF32, trial.native()}) {
    const int wider = cols + 10;
    Twin& input = trial.AddFloats("input", trial.random().Bells(rows * cols), type);
    Twin& output = trial.AddFloats("output", trial.random().Bells(rows * wider), type);
    RunBoth(trial, [&](Side side) {
      return CopyOp{{input.On(side), type, rows, cols}, {output.On(side), type, rows, wider}, 3};
    });
    ExpectClose(output, type, {wider}, {});
  }
}

void CheckClear(Trial& trial, int rows, int cols) {
  Twin& output = trial.AddPoison("rows", sizeof(float) * rows * cols);
  RunBoth(trial, [&](Side side) { return ClearOp{{output.On(side), kF32, rows, cols}}; });
  ExpectClose(output, kF32, {cols}, {});
}

void CheckNorm(Trial& trial, int rows, int cols) {
  Twin& input = trial.Add("input", trial.random().Bells(rows * cols, 0.2F));
  Twin& scale = trial.Add("norm", trial.random().Bells(cols, 0.3F, 1));
  Twin& output = trial.AddPoison("output", sizeof(float) * rows * cols);
  RunBoth(trial, [&](Side side) {
    return NormOp{{input.On(side), kF32, rows, cols},
                  {scale.On<float>(side), 0.01F},
                  {output.On(side), kF32, rows, cols}};
  });
  ExpectClose(output, kF32, {cols}, {.of_row = 0x1p-18F});
}

// The spans start at many places in a page.
void CheckShift(Trial& trial, int cols, const std::vector<Sequence>& sequences) {
  Random& random = trial.random();
  SegmentLayout layout(sequences, random);
  int pages = 0;
  for (SequenceSpan& span : layout.spans) {
    if (span.position > 0) span.position += 7 * span.first_row % kPageTokens;
    span.first_page = pages;
    pages += (span.position + span.length) / kPageTokens + 1;
  }
  const std::array batches = layout.AddTo(trial);
  const int rows = layout.num_tokens;
  Twin& blocks = trial.Add("blocks", random.Permutation(pages));
  Twin& input = trial.Add("input", random.Bells(rows * cols, 0.2F));
  Twin& scale = trial.Add("norm", random.Bells(cols, 0.3F, 1));
  Twin& cells = trial.Add("cells", random.Bells(pages * cols));
  Twin& output = trial.AddPoison("output", sizeof(float) * rows * cols);
  RunBoth(trial, [&](Side side) {
    ShiftOp op{batches.at(static_cast<size_t>(side)),
               {input.On(side), kF32, rows, cols},
               {scale.On<float>(side), 0.01F},
               cells.On<float>(side),
               {output.On(side), kF32, rows, cols}};
    op.batch.blocks = blocks.On<int32_t>(side);
    return op;
  });
  if (layout.has_outputs()) ExpectClose(output, kF32, {cols}, {.of_row = 0x1p-18F});
  ExpectClose(cells, kF32, {cols}, {});
}

template <bool kTwoBranches>
void CheckAddNormed(Trial& trial, int rows, int cols) {
  Random& random = trial.random();
  const int optional = kTwoBranches ? 1 : 0;
  Twin& first = trial.Add("first", random.Bells(rows * cols, 0.2F));
  Twin& second = trial.Add("second", random.Bells(optional * rows * cols, 30));
  Twin& residual = trial.Add("residual", random.Bells(rows * cols));
  Twin& first_norm = trial.Add("first_norm", random.Bells(optional * cols, 0.3F, 1));
  Twin& second_norm = trial.Add("second_norm", random.Bells(optional * cols, 0.3F, 2));
  Twin& norm = trial.Add("norm", random.Bells(cols, 0.3F, 1));
  Twin& scale = trial.Add("scale", std::vector(optional, 0.7F));
  RunBoth(trial, [&](Side side) {
    return AddNormedOp{.first = {first.On(side), kF32, rows, cols},
                       .first_norm = {first_norm.On<float>(side), 0.01F},
                       .second = {second.On(side), kF32, rows, cols},
                       .second_norm = {second_norm.On<float>(side), 50},
                       .norm = {norm.On<float>(side), 0.02F},
                       .scale = scale.On<float>(side),
                       .residual = {residual.On(side), kF32, rows, cols}};
  });
  ExpectClose(residual, kF32, {cols}, {.of_row = 0x1p-18F});
  ExpectClose(first, kF32, {cols}, {});
  if (kTwoBranches) ExpectClose(second, kF32, {cols}, {});
}

void CheckSoftCap(Trial& trial, int rows, int cols) {
  const int odd = cols + 3;
  Twin& values = trial.Add("values", trial.random().Bells(rows * odd, 25));
  RunBoth(trial, [&](Side side) { return SoftCapOp{{values.On(side), kF32, rows, odd}, 30}; });
  ExpectClose(values, kF32, {odd}, {.of_element = 0x1p-20F});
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
  for (const auto& size : {std::pair{1, 2816}, {30, 8}, {5, 5376}}) {
    const auto add = [&](const char* name, auto check) {
      checks.push_back({fmt::format("Rows_{}_{}x{}", name, size.first, size.second),
                        [=](Trial& trial) { check(trial, size.first, size.second); }});
    };
    add("Copy", CheckCopy);
    add("Clear", CheckClear);
    add("AddNormed", CheckAddNormed<false>);
    add("AddTwoNormed", CheckAddNormed<true>);
    add("SoftCap", CheckSoftCap);
    add("Norm", CheckNorm);
    for (const auto& [name, sequences] : {std::pair{"Mixed", SegmentedMixed()},
                                          {"Tentative", SegmentedShort(Batch::Mode::kTentative)},
                                          {"Replay", SegmentedShort(Batch::Mode::kReplay)}}) {
      checks.push_back(
          {fmt::format("Rows_Shift_{}_{}", name, size.second),
           [size, spans = sequences](Trial& trial) { CheckShift(trial, size.second, spans); }});
    }
  }
  checks.push_back({"Embed_PartScaled",
                    [](Trial& trial) { CheckEmbed(trial, 130, 72, FloatType::kBF16, true); }});
  for (const WeightFormat format : kGgufFormats) {
    checks.push_back({fmt::format("Embed_{}", LabelOf(format)),
                      [=](Trial& trial) { CheckPackedEmbed(trial, format); }});
  }
  checks.push_back({"Embed_F16", [](Trial& trial) { CheckEmbed(trial, 9, 72, FloatType::kF16); }});
  checks.push_back({"Embed_F32", [](Trial& trial) { CheckEmbed(trial, 9, 72, kF32); }});
}

}  // namespace sluice
