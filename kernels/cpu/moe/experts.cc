// The choices are sorted by expert into slots, and each run of an expert's slots is a job. When
// jobs are few, each is divided among several threads. A token's results are added up last, in the
// order of its choices, so that the sum does not depend on which thread did what.
#include <algorithm>
#include <array>
#include <span>

#include "kernels/cpu/cpu_ops.h"
#include "kernels/cpu/moe/expert.h"
#include "kernels/cpu/moe/lone_token.h"
#include "kernels/cpu/moe/tiled_jobs.h"

namespace sluice::cpu {
namespace {

constexpr int kNoSlot = -1;  // For a choice whose record is null.

size_t NumSlots(const ExpertsOp& op) { return static_cast<size_t>(op.input.rows) * op.num_choices; }

size_t MaxJobs(const ExpertsOp& op) {
  return std::min(NumSlots(op), op.num_experts + NumSlots(op) / ExpertJob::kMaxTokens);
}

// The op's arrays in scratch.
struct Workspace {
  // Calls take(array, count) for each.
  template <class Take>
  void ForEachArray(const Cores& cores, const ExpertsOp& op, const Take& take) {
    take(normed, static_cast<size_t>(op.input.rows) * op.input.cols);
    take(slots, NumSlots(op));
    take(inputs, NumSlots(op));
    take(hidden, NumSlots(op) * op.down.cols);
    take(results, NumSlots(op) * op.down.rows);
    take(jobs, MaxJobs(op));
    take(panels, CanUseTiles(cores, op) ? TiledJobsFloats(op, MaxJobs(op), NumSlots(op)) : 0);
    take(threads, cores.pool.size() * ExpertJob::ScratchBytes(cores.kernels, op));
  }

  float* normed;
  int* slots;            // [token][choice]
  const float** inputs;  // These three are by slot.
  float* hidden;
  float* results;
  ExpertJob* jobs;
  float* panels;
  std::byte* threads;
};

std::span<const ExpertChoice> ChoicesOf(const ExpertsOp& op, size_t token) {
  return {op.choices + token * op.choice_stride, static_cast<size_t>(op.num_choices)};
}

// Gives each choice its slot, and returns the jobs.
std::span<const ExpertJob> PlanJobs(const ExpertsOp& op, const float* input,
                                    const Workspace& work) {
  std::array<int, kMaxExperts> counts{};
  for (int token = 0; token < op.input.rows; ++token) {
    for (const ExpertChoice& choice : ChoicesOf(op, token)) {
      if (op.records[choice.expert] != nullptr) ++counts[choice.expert];
    }
  }
  std::array<int, kMaxExperts> next_slots;
  ExpertJob* job = work.jobs;
  size_t slot = 0;
  for (int expert = 0; expert < op.num_experts; ++expert) {
    next_slots[expert] = static_cast<int>(slot);
    for (int left = counts[expert]; left > 0; left -= ExpertJob::kMaxTokens) {
      *job = {.op = &op,
              .record = op.records[expert],
              .tokens = std::min(left, ExpertJob::kMaxTokens),
              .inputs = work.inputs + slot,
              .hidden = work.hidden + slot * op.down.cols,
              .outputs = work.results + slot * op.down.rows};
      slot += job++->tokens;
    }
  }
  int* slots = work.slots;
  for (int token = 0; token < op.input.rows; ++token, input += op.input.cols) {
    for (const ExpertChoice& choice : ChoicesOf(op, token)) {
      *slots = counts[choice.expert] > 0 ? next_slots[choice.expert]++ : kNoSlot;
      if (*slots != kNoSlot) work.inputs[*slots] = input;
      ++slots;
    }
  }
  return {work.jobs, job};
}

void RunJobs(const Cores& cores, std::span<const ExpertJob> jobs, std::byte* scratch) {
  const int num_jobs = static_cast<int>(jobs.size());
  const int shares = CeilDiv(cores.pool.size() * kTasksPerThread, num_jobs);
  const size_t thread_bytes = ExpertJob::ScratchBytes(cores.kernels, *jobs.front().op);
  for (const auto stage : {&ExpertJob::ComputeHidden, &ExpertJob::ComputeOutputs}) {
    cores.pool.For(num_jobs * shares, [&](int task, int thread) {
      (jobs[task / shares].*stage)(cores.kernels, {task % shares, shares},
                                   scratch + thread * thread_bytes);
    });
  }
}

void AddResults(const Cores& cores, const ExpertsOp& op, const Workspace& work) {
  cores.pool.For(op.input.rows, [&](int token, int /*thread*/) {
    const int* slots = work.slots + token * op.num_choices;
    for (const ExpertChoice& choice : ChoicesOf(op, token)) {
      const int slot = *slots++;
      if (slot == kNoSlot) continue;
      cores.kernels.add_scaled(work.results + static_cast<size_t>(slot) * op.down.rows,
                               op.down.rows, choice.weight, RowOf(op.output, token));
    }
  });
}

}  // namespace

size_t ScratchBytes(const Cores& cores, const ExpertsOp& op) {
  size_t bytes = 0;
  Workspace{}.ForEachArray(
      cores, op, [&]<class T>(T* /*array*/, size_t count) { bytes += ArrayBytes<T>(count); });
  return std::max(bytes, LoneTokenScratchBytes(cores, op));
}

void Run(const Cores& cores, const ExpertsOp& op, std::byte* scratch) {
  if (NumSlots(op) == 0) return;
  if (op.input.rows == 1 && !op.is_split()) return RunLoneToken(cores, op, scratch);
  Workspace work{};
  work.ForEachArray(
      cores, op, [&]<class T>(T*& array, size_t count) { array = TakeArray<T>(scratch, count); });
  const bool has_norm = op.norm.scale != nullptr;
  const auto jobs = PlanJobs(op, has_norm ? work.normed : RowOf(op.input, 0), work);
  if (jobs.empty()) return;
  cores.pool.For(has_norm ? op.input.rows : 0, [&](size_t token, int /*thread*/) {
    cores.kernels.normalize(RowOf(op.input, token), op.input.cols, op.norm,
                            work.normed + token * op.input.cols);
  });
  const auto tokens = jobs.back().inputs + jobs.back().tokens - work.inputs;
  const auto for_each_job = tokens / std::ssize(jobs) / (IsQuantised(op.gate_up.format) ? 1 : 2);
  if (CanUseTiles(cores, op) && for_each_job >= cores.tiles->least_tokens) {
    RunTiledJobs(cores, jobs, work.panels);
  } else {
    RunJobs(cores, jobs, work.threads);
  }
  AddResults(cores, op, work);
}

}  // namespace sluice::cpu
