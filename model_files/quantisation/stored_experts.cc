#include "model_files/quantisation/stored_experts.h"

#include <algorithm>
#include <array>

#include "common/error.h"

namespace sluice {
namespace {

StoredLinear FindBiasedStack(const Checkpoint& checkpoint, const std::string& name, int count,
                             int rows, int cols) {
  if (DummyTensors* dummy = checkpoint.dummy()) dummy->AddBiasedStack(name, count, rows, cols);
  StoredLinear first =
      checkpoint.Find(name) == nullptr
          ? StoredLinear::FirstMxfp4(checkpoint.Get(name + "_blocks"),
                                     checkpoint.Get(name + "_scales"), count, rows, cols)
          : StoredLinear::First(checkpoint.Get(name), count, rows, cols, /*transposed=*/true);
  first.bias = &checkpoint.Get(name + "_bias");
  first.bias->ExpectShape({count, rows});
  FloatTypeOf(*first.bias);
  return first;
}

void FindBiases(const Checkpoint& checkpoint, Stack& stack) {
  for (StoredLinear& part : stack) {
    const std::string& weight = part.elements->name;
    part.bias = &checkpoint.Get(weight.substr(0, weight.rfind('.')) + ".bias");
    part.bias->ExpectShape({part.shape.rows});
    FloatTypeOf(*part.bias);
  }
}

std::vector<StoredExpert> Slices(StoredLinear gate_up, StoredLinear down, int count) {
  std::vector<StoredExpert> experts;
  for (int i = 0; i < count; ++i) {
    gate_up.index = down.index = i;
    experts.push_back({{gate_up}, {down}});
  }
  return experts;
}

}  // namespace

StoredExpert StoredExpert::Part(Slice inner) const {
  if (inner.size == inner.whole) return *this;
  const StoredLinear& first = gate_up.front();
  const int hidden = first.shape.cols;
  StoredExpert part{.down = {down.front().Part(hidden, inner)}};
  if (first.interleaved) {
    part.gate_up = {first.Part(inner * 2, hidden)};
    return part;
  }
  for (const StoredLinear& stored : gate_up) {
    for (int offset = 0; offset < stored.shape.rows; offset += inner.whole)
      part.gate_up.push_back(stored.Part(inner.In(stored.shape.rows, offset), hidden));
  }
  return part;
}

StoredExpert FindExpert(const Checkpoint& checkpoint, const std::string& module, ExpertSize size) {
  const auto [hidden, inner] = size;
  if (StoredLinear::Exists(checkpoint, module + ".input_linear")) {
    return {{StoredLinear::Find(checkpoint, module + ".input_linear", 2 * inner, hidden)},
            {StoredLinear::Find(checkpoint, module + ".output_linear", hidden, inner)}};
  }
  const auto [gate, up, down] = StoredLinear::Exists(checkpoint, module + ".w1")
                                    ? std::array{".w1", ".w3", ".w2"}
                                    : std::array{".gate_proj", ".up_proj", ".down_proj"};
  return {{StoredLinear::Find(checkpoint, module + gate, inner, hidden),
           StoredLinear::Find(checkpoint, module + up, inner, hidden)},
          {StoredLinear::Find(checkpoint, module + down, hidden, inner)}};
}

std::vector<StoredExpert> FindExperts(const Checkpoint& checkpoint, const std::string& module,
                                      int count, ExpertSize size) {
  const auto [hidden, inner] = size;
  const std::string parent = module.substr(0, module.rfind('.'));
  for (const auto& [gate_up, down] :
       {std::pair{module + ".gate_up_proj", module + ".down_proj"},
        {parent + ".input_linear.weight", parent + ".output_linear.weight"}}) {
    if (const StoredTensor* stacked = checkpoint.Find(gate_up)) {
      const StoredLinear first = StoredLinear::First(*stacked, count, 2 * inner, hidden);
      return Slices(first, StoredLinear::First(checkpoint.Get(down), count, hidden, inner), count);
    }
  }
  std::vector<StoredExpert> experts;
  experts.reserve(count);
  for (int i = 0; i < count; ++i)
    experts.push_back(FindExpert(checkpoint, fmt::format("{}.{}", module, i), size));
  return experts;
}

std::vector<int32_t> ReadFixedExperts(const StoredTensor& table, int num_experts) {
  std::vector<int32_t> experts(table.bytes / ElementBytes(table.dtype));
  std::vector<int64_t> stored(experts.size());
  table.Read(0, table.bytes,
             table.dtype == "I64" ? static_cast<void*>(stored.data()) : experts.data());
  if (table.dtype != "I64") std::ranges::copy(experts, stored.begin());
  const size_t top_k = table.shape.back();
  for (size_t i = 0; i < stored.size(); ++i) {
    if (stored[i] < 0 || stored[i] >= num_experts)
      table.Refuse(fmt::format("gives token {} expert {}, but there are {}", i / top_k, stored[i],
                               num_experts));
    if (std::count(&stored[i / top_k * top_k], &stored[i], stored[i]) > 0)
      table.Refuse(fmt::format("gives token {} expert {} twice", i / top_k, stored[i]));
    experts[i] = static_cast<int32_t>(stored[i]);
  }
  return experts;
}

std::vector<StoredExpert> FindInterleavedExperts(const Checkpoint& checkpoint,
                                                 const std::string& module, int count,
                                                 ExpertSize size) {
  if (checkpoint.Find(module + ".0.gate_proj.weight") != nullptr) {
    std::vector<StoredExpert> experts = FindExperts(checkpoint, module, count, size);
    for (StoredExpert& expert : experts) {
      FindBiases(checkpoint, expert.gate_up);
      FindBiases(checkpoint, expert.down);
    }
    return experts;
  }
  const auto [hidden, inner] = size;
  StoredLinear gate_up =
      FindBiasedStack(checkpoint, module + ".gate_up_proj", count, 2 * inner, hidden);
  gate_up.interleaved = true;
  return Slices(gate_up, FindBiasedStack(checkpoint, module + ".down_proj", count, hidden, inner),
                count);
}

}  // namespace sluice
