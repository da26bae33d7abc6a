#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/inputs.h"
#include "kernels/check/trial.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

struct GroupedCase {
  WeightFormat stored;
  int groups;
  int rows;
  int cols;
};

void CheckGroupedLinear(Trial& trial, const GroupedCase& c, int tokens) {
  Random& random = trial.random();
  const Weight shape = ShapeOn(trial.backend(), c.stored, c.rows, c.cols, random);
  std::vector<std::byte> records;
  for (int group = 0; group < c.groups; ++group) {
    const std::vector<std::byte> record = MakeWeight(shape, random);
    records.insert(records.end(), record.begin(), record.end());
  }
  const FloatType native = trial.native();
  Twin& weights = trial.Add("weights", records);
  Twin& input = trial.AddFloats("input", random.Bells(tokens * c.groups * c.cols), native);
  Twin& output = trial.AddPoison("output", SizeOf(native) * tokens * c.groups * c.rows);
  const auto op = [&](Side side) {
    return GroupedLinearOp{{input.On(side), native, tokens, c.groups * c.cols},
                           shape.At(weights.On(side)),
                           c.groups,
                           {output.On(side), native, tokens, c.groups * c.rows}};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  // Unpacking may round each weight, and its scale.
  ExpectClose(output, native, {c.groups * c.rows},
              {.of_row = IsQuantised(c.stored) ? 5 * trial.rounding() : 0x1p-15F,
               .of_element = 2 * trial.rounding()});
}

}  // namespace

void AddGroupedLinearChecks(std::vector<KernelCheck>& checks) {
  using enum WeightFormat;
  for (const GroupedCase c : {GroupedCase{kBF16, 6, 576, 192},
                              {kBF16, 140, 8, 24},
                              {kF32, 1, 40, 72},
                              {kFp8Block, 2, 128, 4096},
                              {kFp8Block, 3, 256, 160}}) {
    for (const int tokens : {1, 3, 8, 9, 70}) {
      checks.push_back({fmt::format("GroupedLinear_{}_{}Of{}x{}_{}Tokens", LabelOf(c.stored),
                                    c.groups, c.rows, c.cols, tokens),
                        [=](Trial& trial) { CheckGroupedLinear(trial, c, tokens); }});
    }
  }
}

}  // namespace sluice
