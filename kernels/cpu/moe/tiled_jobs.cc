// A stage first packs each job's inputs, once for all threads, and then multiplies.
#include "kernels/cpu/moe/tiled_jobs.h"

#include <algorithm>
#include <array>

namespace sluice::cpu {
namespace {

constexpr int kPanelTokens = TileKernels::kTokens;
constexpr int kPackCols = 1024;
static_assert(ExpertJob::kMaxTokens <= TileKernels::kMaxTokens);

// Where the i-th job's panels start, counted in tokens. Each job may leave its last one partly
// empty.
size_t FirstToken(std::span<const ExpertJob> jobs, int index) {
  return (jobs[index].inputs - jobs.front().inputs) + index * size_t{kPanelTokens};
}

// product_of(job) is the stage's op, and input_of(job, token) a row of its input.
void RunStage(const Cores& cores, std::span<const ExpertJob> jobs, float* panels,
              const auto& product_of, const auto& input_of) {
  const auto count = static_cast<int>(jobs.size());
  const int cols = product_of(jobs.front()).weight.cols;
  const int strips = CeilDiv(cols, kPackCols);
  cores.pool.For(count * strips, [&](int task, int /*thread*/) {
    const ExpertJob& job = jobs[task / strips];
    const int col = task % strips * kPackCols;
    for (int first = 0; first < job.tokens; first += kPanelTokens) {
      std::array<const float*, kPanelTokens> rows{};
      const int tokens = std::min(kPanelTokens, job.tokens - first);
      for (int i = 0; i < tokens; ++i) rows[i] = input_of(job, first + i);
      cores.tiles->pack_panel(rows.data(), tokens, col, std::min(col + kPackCols, cols),
                              panels + (FirstToken(jobs, task / strips) + first) * cols);
    }
  });
  constexpr int kTaskRows = 2 * TileKernels::kRows;
  const int outputs = product_of(jobs.front()).output.cols;
  const int blocks = CeilDiv(outputs, kTaskRows);
  cores.pool.For(count * blocks, [&](int task, int /*thread*/) {
    const ExpertJob& job = jobs[task / blocks];
    const int row = task % blocks * kTaskRows;
    cores.tiles->multiply_panels(product_of(job),
                                 {.input = panels + FirstToken(jobs, task / blocks) * cols,
                                  .first_row = row,
                                  .rows = std::min(kTaskRows, outputs - row),
                                  .first_token = 0,
                                  .tokens = job.tokens});
  });
}

}  // namespace

bool CanUseTiles(const Cores& cores, const ExpertsOp& op) {
  return cores.tiles != nullptr && !op.is_split() && cores.tiles->takes(op.gate_up) &&
         cores.tiles->takes(op.down);
}

size_t TiledJobsFloats(const ExpertsOp& op, size_t jobs, size_t tokens) {
  return (tokens + jobs * kPanelTokens) * std::max(op.gate_up.cols, op.down.cols);
}

void RunTiledJobs(const Cores& cores, std::span<const ExpertJob> jobs, float* scratch) {
  const ExpertsOp& op = *jobs.front().op;
  RunStage(
      cores, jobs, scratch,
      [&](const ExpertJob& job) { return GateUpOf(op, job.record, job.tokens, job.hidden); },
      [](const ExpertJob& job, int token) { return job.inputs[token]; });
  RunStage(
      cores, jobs, scratch,
      [&](const ExpertJob& job) { return DownOf(op, job.record, job.tokens, job.outputs); },
      [&](const ExpertJob& job, int token) { return job.hidden + token * op.down.cols; });
}

}  // namespace sluice::cpu
