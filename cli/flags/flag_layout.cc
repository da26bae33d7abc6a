#include "cli/flags/flag_layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cli/flags/byte_size.h"
#include "cli/flags/flag_values.h"
#include "common/error.h"

namespace sluice {
namespace {

const char* Plural(size_t count) { return count == 1 ? "" : "s"; }

bool DividesTensors(const ParallelFlags& parallel) {
  return parallel.split_mode == "row" || parallel.split_mode == "tensor";
}

std::string NameSizes(uint32_t tensor_size, uint32_t stages) {
  if (stages == 1) return fmt::format("--tp-size {}", tensor_size);
  if (tensor_size == 1) return fmt::format("--pp-size {}", stages);
  return fmt::format("--tp-size {} times --pp-size {}", tensor_size, stages);
}

// As in llama.cpp, the shares name the GPUs, and one with none is left out.
void TakeGpusOfShares(std::vector<double>& shares, std::vector<uint32_t>& gpus) {
  if (!gpus.empty() && gpus.size() != shares.size()) {
    throw Error("--tensor-split has {} share{}, but --gpu names {} GPU{}", shares.size(),
                Plural(shares.size()), gpus.size(), Plural(gpus.size()));
  }
  std::vector<uint32_t> kept;
  for (uint32_t i = 0; i < shares.size(); ++i) {
    if (shares[i] > 0) kept.push_back(gpus.empty() ? i : gpus[i]);
  }
  std::erase(shares, 0);
  gpus = kept;
}

// Where neither size is named, the GPUs and llama.cpp's flags decide.
void InferSizes(ParallelFlags& parallel, std::vector<uint32_t>& gpus) {
  std::vector<double>& shares = parallel.tensor_split;
  const std::string& mode = parallel.split_mode;
  if (mode == "none") shares.clear();
  if (!shares.empty() && parallel.num_nodes == 1) TakeGpusOfShares(shares, gpus);
  parallel.size =
      std::max<size_t>({gpus.size() * parallel.num_nodes, gpus.empty() ? shares.size() : 0, 1});
  const bool is_pipeline = !DividesTensors(parallel) && (mode == "layer" || !shares.empty());
  parallel.stages = is_pipeline ? parallel.size : 1;
  parallel.automatic =
      mode == "auto" && shares.empty() && !parallel.expert_parallel && parallel.size > 1;
  parallel.takes_every_gpu = mode != "auto" && mode != "none" && gpus.empty() && shares.empty();
}

void CheckSplit(ParallelFlags& parallel) {
  const std::string& mode = parallel.split_mode;
  const uint32_t tensor_size = parallel.size / parallel.stages;
  if ((mode == "none" && parallel.size > 1) || (mode == "layer" && tensor_size > 1) ||
      (DividesTensors(parallel) && parallel.stages > 1)) {
    throw Error("--split-mode {} does not go with {}", mode,
                NameSizes(tensor_size, parallel.stages));
  }
  std::vector<double>& shares = parallel.tensor_split;
  if (shares.empty()) return;
  if (parallel.stages == 1 && shares.size() == tensor_size) {
    if (std::ranges::count(shares, shares.front()) < std::ssize(shares)) {
      throw Error(
          "--tensor-split is unequal, but ranks that divide each layer take equal parts: leave it "
          "out, or use --split-mode layer");
    }
    return shares.clear();
  }
  if (shares.size() != parallel.stages || std::ranges::count(shares, 0) > 0) {
    throw Error("--tensor-split needs a share above 0 for each stage, and there {} {}",
                parallel.stages == 1 ? "is" : "are", parallel.stages);
  }
}

}  // namespace

std::vector<uint64_t> ParseByteSizes(const std::string& text) {
  std::vector<uint64_t> sizes;
  for (const std::string& part : Split(text, ',')) sizes.push_back(ParseByteSize(part));
  return sizes;
}

std::vector<double> ParseShares(std::string text) {
  std::ranges::replace(text, '/', ',');
  std::vector<double> shares;
  bool valid = true;
  for (const std::string& part : Split(text, ',')) {
    double& share = shares.emplace_back();
    valid &= ParseNumber(part, share) && (share == 0 || (share >= 1e-9 && share <= 1e15));
  }
  if (!valid || std::ranges::max(shares) == 0)
    throw Error("must be numbers from 0 up, one above 0, such as 3,1, not '{}'", text);
  return shares;
}

void PlaceRanks(EngineFlags& flags) {
  ParallelFlags& parallel = flags.parallel;
  std::vector<uint32_t>& gpus = flags.device.gpus;
  if (parallel.tensor_size == 0 && parallel.pipeline_size == 0) {
    InferSizes(parallel, gpus);
  } else {
    parallel.stages = std::max(parallel.pipeline_size, 1U);
    parallel.size = std::max(parallel.tensor_size, 1U) * parallel.stages;
  }
  const std::string sizes = NameSizes(parallel.size / parallel.stages, parallel.stages);
  if (parallel.size > kMaxRanks) throw Error("{} makes more than {} ranks", sizes, kMaxRanks);
  if (parallel.size % parallel.num_nodes != 0)
    throw Error("{} is not a multiple of --nnodes {}", sizes, parallel.num_nodes);
  CheckSplit(parallel);
  const uint32_t ranks = parallel.size / parallel.num_nodes;
  if (gpus.empty()) {
    gpus.resize(ranks);
    std::iota(gpus.begin(), gpus.end(), 0);
  } else if (gpus.size() != ranks) {
    throw Error("--gpu names {} GPU{}, but {} gives this host {} rank{}", gpus.size(),
                Plural(gpus.size()), sizes, ranks, Plural(ranks));
  }
  if (!parallel.takes_every_gpu) CheckSizesByRank("--gpu-memory", flags.gpu_memory, flags);
}

void CheckSizesByRank(std::string_view flag, const std::vector<uint64_t>& sizes,
                      const EngineFlags& flags) {
  const size_t ranks = flags.device.gpus.size();
  if (sizes.size() <= 1 || sizes.size() == ranks) return;
  throw Error("{} has {} sizes, but this host has {} rank{}: give one, or one for each of --gpu",
              flag, sizes.size(), ranks, Plural(ranks));
}

void TakeGpus(EngineFlags& flags, size_t count) {
  flags.device.gpus.resize(std::max<size_t>(count, 1));
  std::iota(flags.device.gpus.begin(), flags.device.gpus.end(), 0);
  PlaceRanks(flags);
}

}  // namespace sluice
