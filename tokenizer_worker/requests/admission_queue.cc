#include "tokenizer_worker/requests/admission_queue.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "common/work_watch.h"
#include "tokenizer_worker/requests/prompt_images.h"
#include "tokenizer_worker/requests/request_error.h"

namespace sluice {
namespace {

// How long an idle lane keeps its last prompt, which may be large, and may hold the date.
constexpr std::chrono::seconds kMemorySpan{1};

// Unwinds the work on a request.
struct Interrupted : std::exception {};

// About what it takes in memory, where a message or a token id is larger than on the wire.
size_t SizeOf(const proto::Generate& request) {
  constexpr size_t kBytesPerMessage = 200;
  return request.ByteSizeLong() + kBytesPerMessage * request.conversation().messages_size() +
         sizeof(TokenId) * request.token_ids().ids_size();
}

std::string PromptKey(proto::Generate request, const proto::ModelLimits& limits) {
  request.clear_request_id();
  request.clear_sampling();
  request.clear_resume();
  return request.SerializeAsString() + limits.vision().SerializeAsString();
}

}  // namespace

AdmissionQueue::AdmissionQueue(const ModelText& model, std::function<void()> wake,
                               size_t max_waiting_bytes)
    : model_(&model), wake_(std::move(wake)), max_waiting_bytes_(max_waiting_bytes) {
  for (size_t i = 0; i < lanes_.size(); ++i) {
    lanes_[i].thread = std::jthread([this, i](const std::stop_token& stop) { Serve(i, stop); });
  }
}

AdmissionQueue::~AdmissionQueue() {
  Cancel([](uint64_t) { return true; });
  for (Lane& lane : lanes_) lane.thread = {};
}

void AdmissionQueue::Add(proto::Generate request, const proto::ModelLimits& limits) {
  const size_t bytes = SizeOf(request);
  size_t lane_index =
      std::ranges::lower_bound(kLaneLimits, bytes, {}, &LaneLimits::bytes) - kLaneLimits.begin();
  if (limits.has_vision() && HasImages(request))
    lane_index = HasImageUrls(request) ? kFetchLane : kImageLane;
  const std::lock_guard lock(mutex_);
  Enqueue(lane_index, {std::move(request), limits, bytes});
}

std::vector<OpenedRequest> AdmissionQueue::TakeOpened() {
  const std::lock_guard lock(mutex_);
  return std::exchange(opened_, {});
}

void AdmissionQueue::Cancel(const std::function<bool(uint64_t)>& matches) {
  const std::lock_guard lock(mutex_);
  for (Lane& lane : lanes_) {
    if (lane.running && matches(*lane.running)) lane.cancelled = true;
    std::erase_if(lane.waiting, [&](const auto& entry) {
      if (!matches(entry.second.request.request_id())) return false;
      lane.waiting_bytes -= entry.second.bytes;
      return true;
    });
  }
  std::erase_if(opened_, [&](const OpenedRequest& opened) { return matches(opened.request_id); });
}

bool AdmissionQueue::busy() const {
  const std::lock_guard lock(mutex_);
  return !opened_.empty() || std::ranges::any_of(lanes_, [](const Lane& lane) {
    return lane.running || !lane.waiting.empty();
  });
}

bool AdmissionQueue::Advanced() {
  const std::lock_guard lock(mutex_);
  const auto stands = [](const Lane& lane) {
    return lane.running && lane.work_done == lane.work_seen;
  };
  if (std::ranges::any_of(lanes_, stands)) return false;
  for (Lane& lane : lanes_) lane.work_seen = lane.work_done;
  return true;
}

uint64_t AdmissionQueue::work_done() const {
  uint64_t sum = 0;
  for (const Lane& lane : lanes_) sum += lane.work_done;
  return sum;
}

void AdmissionQueue::Enqueue(size_t lane_index, Job job) {
  Lane& lane = lanes_[lane_index];
  if (lane.waiting_bytes >= max_waiting_bytes_) {
    const RequestError error(proto::Failure::UNAVAILABLE, "",
                             "the server has {} of prompts like this one waiting to be tokenized: "
                             "try again shortly",
                             FormatBytes(lane.waiting_bytes));
    return Deliver(RefuseRequest(job.request.request_id(), error));
  }
  lane.waiting_bytes += job.bytes;
  // Light jobs all count alike, and so keep their order.
  const uint64_t due = lane.clock + std::max(job.bytes, kLaneLimits[0].bytes);
  lane.waiting.emplace(due, std::move(job));
  lane.arrived.notify_one();
}

void AdmissionQueue::Deliver(OpenedRequest opened) {
  opened_.push_back(std::move(opened));
  if (opened_.size() == 1) wake_();
}

void AdmissionQueue::Serve(size_t lane_index, const std::stop_token& stop) {
  Lane& lane = lanes_[lane_index];
  const auto has_work = [&] { return !lane.waiting.empty(); };
  while (true) {
    std::unique_lock lock(mutex_);
    if (!lane.arrived.wait_for(lock, stop, kMemorySpan, has_work)) {
      lane.last = {};
      if (!lane.arrived.wait(lock, stop, has_work)) return;
    }
    auto entry = lane.waiting.extract(lane.waiting.begin());
    Job& job = entry.mapped();
    lane.clock = entry.key();
    lane.waiting_bytes -= job.bytes;
    lane.running = job.request.request_id();
    lane.cancelled = false;
    ++lane.work_done;
    lock.unlock();

    std::optional<OpenedRequest> opened = Attempt(lane_index, job);

    const std::lock_guard relock(mutex_);  // Released before the job is freed.
    lane.running.reset();
    if (lane.cancelled) continue;
    opened ? Deliver(std::move(*opened)) : Enqueue(lane_index + 1, std::move(job));
  }
}

std::optional<OpenedRequest> AdmissionQueue::Attempt(size_t lane_index, const Job& job) {
  Lane& lane = lanes_[lane_index];
  size_t work = 0;
  const WorkWatch watch([&](size_t units) {
    lane.work_done += units;
    work += units;
    lane.last.too_heavy = lane_index < kImageLane && work > kLaneLimits[lane_index].work;
    if (lane.cancelled || lane.last.too_heavy) throw Interrupted();
  });
  try {
    const proto::Generate& request = job.request;
    return OpenRequest(request, Admit(request, PromptOf(job, lane.last), *model_, job.limits),
                       *model_);
  } catch (const Interrupted&) {
    return std::nullopt;
  } catch (const std::exception& error) {
    return RefuseRequest(job.request.request_id(), error);
  }
}

TokenizedPrompt AdmissionQueue::PromptOf(const Job& job, LastPrompt& last) const {
  // A count has no choices, and no limit on its tokens.
  if (job.request.count_only()) {
    last = {};
    return TokenizePrompt(job.request, *model_, job.limits);
  }
  if (std::string key = PromptKey(job.request, job.limits); key != last.key)
    last = {.key = std::move(key)};
  if (last.too_heavy) throw Interrupted();
  if (!last.prompt) last.prompt = TokenizePrompt(job.request, *model_, job.limits);
  return *last.prompt;
}

}  // namespace sluice
