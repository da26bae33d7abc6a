#include "rank/leader.h"

#include <fmt/format.h>
#include <glog/logging.h>

#include <algorithm>

#include "rank/dealer_number.h"
#include "rank/stage_experts.h"

namespace sluice {
namespace {

std::string DescribePipeline(const proto::ModelLimits& limits, uint32_t stage_size) {
  std::vector<std::string> devices;
  for (const proto::RankPart& rank : limits.ranks()) {
    if (std::ranges::count(devices, rank.device()) == 0) devices.push_back(rank.device());
  }
  return fmt::format("{} stages{} on {}", limits.pipeline().stages(),
                     stage_size > 1 ? fmt::format(" of {} ranks", stage_size) : "",
                     fmt::join(devices, " and "));
}

}  // namespace

Followers::Followers(const proto::WorkerLaunch& launch)
    : size_(launch.engine().parallel().size()),
      incarnation_(launch.incarnation()),
      own_host_(launch.rank_links().own_host()),
      router_(launch.rank_links().leader_address(), launch.rank_links().secret()) {}

// A follower says nothing more until it has heard from us again.
std::vector<std::string> Followers::Exchange(const std::string& own) {
  std::vector<std::string> values(size_);
  values.front() = own;
  for (uint32_t missing = size_ - 1; missing > 0;) {
    const std::optional<Received> received = Receive(kForever);
    if (!received) continue;
    values[received->rank] = received->message.exchange();
    --missing;
  }
  proto::ToFollower answer;
  answer.mutable_exchanged()->mutable_values()->Assign(values.begin(), values.end());
  SendToAll(answer);
  return values;
}

void Followers::Send(uint32_t rank, const proto::ToFollower& message) {
  router_.Send(DealerNumber(incarnation_, rank), message);
}

void Followers::SendToAll(const proto::ToFollower& message) {
  for (uint32_t rank = 1; rank < size_; ++rank) Send(rank, message);
}

std::optional<Followers::Received> Followers::Receive(std::chrono::milliseconds timeout) {
  while (auto received = router_.Receive(timeout)) {
    const uint32_t rank = received->dealer - DealerNumber(incarnation_, 0);
    if (rank > 0 && rank < size_) return Received{rank, std::move(received->message)};
  }
  return std::nullopt;
}

LeadingEngine::LeadingEngine(std::unique_ptr<Engine> own, Followers& followers)
    : own_(std::move(own)),
      followers_(followers),
      limits_(own_->limits()),
      stage_size_(limits_.ranks_size() / std::max(limits_.pipeline().stages(), 1U)),
      sampler_(limits_.ranks_size() - stage_size_),
      heard_(limits_.ranks_size() - 1) {
  if (limits_.has_pipeline()) limits_.set_device(DescribePipeline(limits_, stage_size_));
  AwaitDone();
}

bool LeadingEngine::Listen(std::chrono::milliseconds timeout) {
  std::optional<Followers::Received> received = followers_.Receive(timeout);
  if (!received) return false;
  Heard& heard = heard_[received->rank - 1];
  proto::ToLeader& message = received->message;
  if (message.has_collected()) heard.results.push_back(std::move(*message.mutable_collected()));
  heard.done |= message.has_done();
  heard.experts = std::move(*message.mutable_experts());
  return true;
}

void LeadingEngine::AwaitDone() {
  while (!std::ranges::all_of(heard_, &Heard::done)) Listen(kForever);
  for (Heard& heard : heard_) heard.done = false;
}

bool LeadingEngine::AllHaveResults() const {
  return std::ranges::none_of(heard_, [](const Heard& heard) { return heard.results.empty(); });
}

void LeadingEngine::Launch(const proto::StepPlan& plan) {
  proto::ToFollower call;
  *call.mutable_launch() = plan;
  followers_.SendToAll(call);
  own_->Launch(plan);
}

void LeadingEngine::Sample(std::span<const uint32_t> masks) {
  for (uint32_t rank = 1; rank <= heard_.size(); ++rank) {
    proto::ToFollower call;
    proto::ToFollower::Sample& sample = *call.mutable_sample();
    if (rank == sampler_) sample.mutable_masks()->Add(masks.begin(), masks.end());
    followers_.Send(rank, call);
  }
  own_->Sample(masks);
}

// The ranks of one stage end a step together.
bool LeadingEngine::OldestFinished() {
  if (!own_->OldestFinished()) return false;
  while (Listen(kNoWait)) {
  }
  return !limits_.has_pipeline() || AllHaveResults();
}

proto::StepResult LeadingEngine::Collect() {
  proto::StepResult result = own_->Collect();
  while (!AllHaveResults()) Listen(kForever);
  for (uint32_t rank = 1; Heard& heard : heard_) {
    proto::StepResult& theirs = heard.results.front();
    CHECK_EQ(theirs.number(), result.number());
    if (rank++ == sampler_) result.mutable_spans()->Swap(theirs.mutable_spans());
    if (theirs.discarded()) result.set_discarded(true);
    result.set_transferred(std::min(result.transferred(), theirs.transferred()));
    heard.results.pop_front();
  }
  return result;
}

std::vector<proto::ExpertReport> LeadingEngine::experts_by_rank() const {
  std::vector reports = {own_->experts().value_or(proto::ExpertReport())};
  for (const Heard& heard : heard_) reports.push_back(heard.experts);
  if (std::ranges::none_of(reports, &proto::ExpertReport::num_experts)) reports.clear();
  return reports;
}

std::vector<proto::ExpertReport> LeadingEngine::ExpertsByStage() const {
  std::vector<proto::ExpertReport> all = experts_by_rank();
  std::vector<proto::ExpertReport> stages;
  for (size_t rank = 0; rank < all.size(); rank += stage_size_)
    stages.push_back(std::move(all[rank]));
  return stages;
}

std::optional<proto::ExpertReport> LeadingEngine::experts() const {
  const std::vector<proto::ExpertReport> stages = ExpertsByStage();
  return stages.empty() ? std::nullopt : std::optional(SumOfStages(stages));
}

void LeadingEngine::LimitExpertSlots(std::optional<uint32_t> slots) {
  const std::vector<uint32_t> shares =
      slots ? ShareSlots(ExpertsByStage(), *slots) : std::vector<uint32_t>();
  for (uint32_t rank = 1; rank <= heard_.size(); ++rank) {
    proto::ToFollower call;
    proto::ToFollower::SlotLimit& limit = *call.mutable_limit_expert_slots();
    if (slots) limit.set_slots(shares.at(rank / stage_size_));
    followers_.Send(rank, call);
  }
  own_->LimitExpertSlots(slots ? std::optional(shares.at(0)) : std::nullopt);
  AwaitDone();
}

}  // namespace sluice
