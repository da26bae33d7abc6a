// A timer around each op would add more than a small op takes, and would keep kernels from
// overlapping. So the ops of one kind, from all layers, are timed together, back to back.

#include "engine/step/profile.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <random>
#include <span>

#include "common/error.h"
#include "engine/loading/planned_model.h"
#include "engine/step/op_cost.h"
#include "kernels/formats/floats.h"
#include "proto/cache_groups.h"

namespace sluice {
namespace {

struct Ceilings {
  double bytes_per_second;
  double flops_per_second;
};

// The median of several runs, in seconds.
double Time(Backend& backend, const Program& program) {
  constexpr double kSecondsPerRun = 0.01;
  const std::function<void()> graph = backend.Compile(program);
  const auto run = [&](int times) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < times; ++i) graph();
    backend.Drain();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / times;
  };
  run(1);
  const int times = std::clamp(static_cast<int>(kSecondsPerRun / run(1)), 1, 100);
  std::array seconds = {run(times), run(times), run(times)};
  std::ranges::sort(seconds);
  return seconds[1];
}

// The rate of a large BF16 product of random numbers.
double MeasureFlops(Backend& backend) {
  const int size = backend.is_host() ? 1024 : 4096;
  std::minstd_rand random;
  std::vector<float> values(static_cast<size_t>(size) * size);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  const auto upload = [&](FloatType type) {
    std::vector<std::byte> bytes(values.size() * SizeOf(type));
    ConvertFloats(bytes.data(), type, values.data(), FloatType::kF32, values.size());
    Buffer buffer = backend.Allocate(bytes.size());
    backend.Upload(buffer.get(), bytes.data(), bytes.size());
    return buffer;
  };
  const FloatType native = backend.activation_type();
  const Buffer input = upload(native);
  const Buffer output = upload(native);
  const Buffer weight = upload(FloatType::kBF16);
  const LinearOp op{.input = {input.get(), native, size, size},
                    .weight = {weight.get(), WeightFormat::kBF16, size, size},
                    .output = {output.get(), native, size, size}};
  const Buffer scratch = backend.Allocate(backend.ScratchBytes(op) + 1);
  return 2.0 * size * size * size / Time(backend, {{op, scratch.get()}});
}

// With --draft-tokens, a step of decodes is a round.
int DraftsOf(const ProfiledStep& step, const proto::ModelLimits& limits) {
  return step.tokens == 1 ? static_cast<int>(limits.speculation().draft_tokens()) : 0;
}

// The first group pays for the states that the sequences lack.
std::vector<uint32_t> PoolSizesFor(uint32_t sequences, const proto::ModelLimits& limits) {
  std::vector<uint32_t> sizes;
  for (const proto::CacheGroup& group : limits.cache_groups()) {
    sizes.push_back(StartingBlocks(group));
    if (!HoldsStates(group) || sizes.back() >= sequences) continue;
    const uint64_t bytes =
        (sequences - std::exchange(sizes.back(), sequences)) * group.bytes_per_block();
    sizes[0] -= std::min<uint64_t>(bytes / limits.cache_groups(0).bytes_per_block() + 1, sizes[0]);
  }
  return sizes;
}

// Makes the spans of a step's sequences, which have random tokens and blocks of their own.
class Sequences {
 public:
  Sequences(const ProfiledStep& step, const proto::ModelLimits& limits)
      : limits_(limits),
        pages_(BlocksFor(limits.cache_groups(0),
                         int64_t{step.context} + step.tokens + DraftsOf(step, limits))),
        sizes_(PoolSizesFor(step.sequences, limits)) {
    const auto within = [](int64_t count, uint32_t limit) { return count <= limit; };
    const uint32_t most = limits.speculation().max_round_tokens();
    if (const int drafts = DraftsOf(step, limits);
        drafts > 0 && !within(int64_t{step.sequences} * (1 + drafts), most))
      throw Error("{} sequences with {} drafts do not fit a round of {} tokens", step.sequences,
                  drafts, most);
    if (!within(step.sequences, limits.max_sequences()) ||
        !within(int64_t{step.sequences} * step.tokens, limits.max_step_tokens()) ||
        !within(int64_t{step.context} + step.tokens, limits.max_context()) ||
        !within(int64_t{step.sequences} * pages_, sizes_[0])) {
      throw Error(
          "{} sequences of {} tokens after {} do not fit a step of {} sequences and {} tokens, in "
          "a context of {}, or the KV cache",
          step.sequences, step.tokens, step.context, limits.max_sequences(),
          limits.max_step_tokens(), limits.max_context());
    }
  }

  void AddSpan(proto::StepPlan& plan, int slot, int position, int length, int drafts = 0) {
    plan.mutable_pool_sizes()->Assign(sizes_.begin(), sizes_.end());
    proto::Span& span = *plan.add_spans();
    span.set_slot(slot);
    span.set_position(position);
    span.set_sample(true);
    proto::Sampling& sampling = *span.mutable_setup()->mutable_sampling();
    sampling.set_temperature(1);
    sampling.set_top_k(20);
    sampling.set_top_p(0.95F);
    for (int i = 0; i < length; ++i)
      span.add_token_ids(static_cast<int32_t>(random_() % limits_.vocab_size()));
    span.set_prefill_tokens(length);
    plan.set_round(drafts > 0);
    span.set_model_drafts(limits_.speculation().mtp() ? drafts : 0);
    for (int i = static_cast<int>(span.model_drafts()); i < drafts; ++i)
      span.add_draft_ids(static_cast<int32_t>(random_() % limits_.vocab_size()));
    AssignBlocks(span, limits_, [&](const proto::CacheGroup& group, int index) {
      const auto& groups = limits_.cache_groups();
      const auto number =
          std::ranges::find(groups, group.name(), &proto::CacheGroup::name) - groups.begin();
      return HoldsStates(group) ? slot : static_cast<int>((slot * pages_ + index) % sizes_[number]);
    });
  }

 private:
  const proto::ModelLimits& limits_;
  int pages_;
  std::vector<uint32_t> sizes_;
  std::minstd_rand random_;
};

// Fills the caches with the step's context, and returns its plan.
proto::StepPlan Prepare(const ProfiledStep& step, StepRunner& runner) {
  Sequences sequences(step, runner.limits());
  const auto chunk = static_cast<int>(runner.limits().max_step_tokens());
  proto::StepPlan plan;
  for (int slot = 0; slot < step.sequences; ++slot) {
    for (int position = 0; position < step.context; position += chunk) {
      proto::StepPlan prefill;
      sequences.AddSpan(prefill, slot, position, std::min(chunk, step.context - position));
      runner.Launch(prefill);
      runner.Collect();
    }
    sequences.AddSpan(plan, slot, step.context, step.tokens, DraftsOf(step, runner.limits()));
  }
  return plan;
}

// The plan that follows a round whose drafts were all right.
proto::StepPlan KeepAll(const proto::StepPlan& round, int drafts) {
  proto::StepPlan plan;
  *plan.mutable_kept() = round.spans();
  for (proto::Span& span : *plan.mutable_kept()) {
    span.clear_draft_ids();
    span.clear_model_drafts();
    span.mutable_token_ids()->Resize(1 + drafts, 0);
  }
  return plan;
}

struct Group {
  std::string label;
  Program calls;
  size_t end = 0;  // In the step, just past its last call.
  double floor = 0;
};

void ProfileStep(const ProfiledStep& step, StepRunner& runner, const Ceilings& ceilings,
                 std::ostream& out) {
  Backend& backend = runner.backend();
  Program calls;
  std::vector<Group> groups;
  double floor = 0;
  const auto account = [&](StepRunner::Stage stage, const OpCall& call) {
    backend.Run(call.op, call.scratch);
    OpCost cost = CostOf(call.op, backend);  // It may depend on what the op chose.
    if (stage == StepRunner::Stage::kDrafts) cost.label.insert(0, "draft: ");
    if (stage == StepRunner::Stage::kReplay) cost.label.insert(0, "replay: ");
    calls.push_back(call);
    auto group = std::ranges::find(groups, cost.label, &Group::label);
    if (group == groups.end()) group = groups.insert(group, {cost.label});
    group->calls.push_back(calls.back());
    group->end = calls.size();
    const double least =
        std::max(cost.bytes / ceilings.bytes_per_second, cost.flops / ceilings.flops_per_second);
    group->floor += least;
    floor += least;
  };
  const auto run = [&](const proto::StepPlan& plan) {
    runner.LaunchThrough(plan, [&](StepRunner::Stage stage, const Program& program) {
      for (const OpCall& call : program) account(stage, call);
    });
    runner.Collect();
  };
  const proto::StepPlan plan = Prepare(step, runner);
  const int drafts = DraftsOf(step, runner.limits());
  run(plan);
  if (drafts > 0) run(KeepAll(plan, drafts));

  size_t width = 38;
  for (const Group& group : groups) width = std::max(width, group.label.size());
  out << fmt::format("\n{} x {} tokens{} after {}\n{:<{}}{:>6}{:>10}{:>10}{:>10}{:>8}\n",
                     step.sequences, step.tokens,
                     drafts > 0 ? fmt::format(" and {} drafts", drafts) : "", step.context, "op",
                     width, "calls", "us each", "us", "floor us", "share");
  const auto write_row = [&](std::string_view label, size_t count, double seconds, double least) {
    out << fmt::format("{:<{}}{:>6}{:>10.1f}{:>10.0f}{:>10.0f}{:>7.0f}%\n", label, width, count,
                       1e6 * seconds / static_cast<double>(count), 1e6 * seconds, 1e6 * least,
                       100 * least / seconds);
  };
  for (const Group& group : groups) {
    // Layers share their workspace, so running up to the last call leaves inputs that suit them
    // all.
    backend.RunAll(std::span(calls).first(group.end - 1));
    write_row(group.label, group.calls.size(), Time(backend, group.calls), group.floor);
  }
  write_row("the whole step", calls.size(), Time(backend, calls), floor);
  out.flush();
}

}  // namespace

void ProfileModel(PlannedModel&& planned, const std::vector<ProfiledStep>& steps,
                  std::ostream& out) {
  if (planned.plan().experts) {
    throw Error(
        "profiling replays each kind of op by itself, which an expert cache does not allow: keep "
        "all weights on the device, or see GET /v1/stats");
  }
  const Ceilings ceilings{planned.backend().MeasureBandwidth(), MeasureFlops(planned.backend())};
  out << fmt::format("{}\nFloors are at the {:.0f} GB/s and {:.2f} TFLOP/s measured now.\n",
                     planned.plan().Describe(), ceilings.bytes_per_second / 1e9,
                     ceilings.flops_per_second / 1e12);
  const std::unique_ptr<StepRunner> runner =
      std::move(planned).Load([](const std::string&, uint64_t, uint64_t) {});
  for (const ProfiledStep& step : steps) ProfileStep(step, *runner, ceilings, out);
}

}  // namespace sluice
