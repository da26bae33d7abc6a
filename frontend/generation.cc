#include "frontend/generation.h"

namespace sluice::frontend {
namespace {

// The first choice keeps the seed. The others get SplitMix64's outputs from it: with seed + i, the
// requests with seeds 1 and 2 would share choices.
uint64_t SeedOfChoice(uint64_t seed, size_t choice) {
  if (choice == 0) return seed;
  uint64_t mixed = seed + choice * 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

ApiError ToApiError(const proto::Failure& failure) {
  switch (failure.kind()) {
    case proto::Failure::INVALID_REQUEST:
      return {400, "invalid_value", failure.message(), failure.field()};
    case proto::Failure::CONTEXT_LENGTH:
      return {400, "context_length_exceeded", failure.message(), failure.field()};
    case proto::Failure::UNAVAILABLE:
      return {503, "worker_unavailable", failure.message()};
    default:
      return {500, "internal_error", failure.message()};
  }
}

}  // namespace

Generation::Generation(const GenerationRequest& request, RequestTable& table,
                       std::unique_ptr<ReplyWriter> writer)
    : table_(table), writer_(std::move(writer)), choices_per_prompt_(request.choices_per_prompt) {
  table.RequireRoom(request.num_choices());
  for (size_t choice = 0; choice < request.num_choices(); ++choice) {
    proto::Generate generate = request.prompts[choice / choices_per_prompt_];
    generate.MergeFrom(request.settings);
    if (generate.sampling().has_seed()) {
      generate.mutable_sampling()->set_seed(
          SeedOfChoice(generate.sampling().seed(), choice % choices_per_prompt_));
    }
    ids_.push_back(table.Open(std::move(generate), *this, choice));
  }
}

Generation::~Generation() { CancelChoices(); }

void Generation::OnEvent(size_t choice, const proto::Event& event) {
  if (event.has_failure()) {
    CancelChoices();
    return writer_->Fail(ToApiError(event.failure()));
  }
  if (num_accepted_ == ids_.size()) return Report(choice, event);

  held_.emplace_back(choice, event);
  if (!event.has_accepted() || ++num_accepted_ < ids_.size()) return;
  writer_->Begin();
  for (const auto& [held_choice, held_event] : std::exchange(held_, {})) {
    Report(held_choice, held_event);
  }
}

void Generation::Report(size_t choice, const proto::Event& event) {
  if (choice % choices_per_prompt_ == 0) {
    usage_.prompt_tokens += event.accepted().prompt_tokens();
    usage_.cached_tokens += event.finished().cached_tokens();
  }
  usage_.completion_tokens += event.finished().completion_tokens();
  usage_.reasoning_tokens += event.finished().reasoning_tokens();
  writer_->Add(choice, event);
  if (event.has_finished() && ++num_finished_ == ids_.size()) writer_->End(usage_);
}

void Generation::CancelChoices() {
  for (const RequestId id : ids_) table_.Cancel(id);
}

}  // namespace sluice::frontend
