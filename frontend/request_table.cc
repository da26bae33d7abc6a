#include "frontend/request_table.h"

#include <fmt/core.h>

#include <utility>

#include "frontend/api_error.h"

namespace sluice::frontend {
namespace {

constexpr int kRequestCounterBits = 40;

}  // namespace

RequestTable::RequestTable(const proto::WorkerLaunch& launch)
    : capacity_(launch.frontend().max_open_requests()),
      next_id_((uint64_t{launch.incarnation()} << kRequestCounterBits) + 1) {
  for (unsigned i = 0; i < launch.num_tokenizers(); ++i) {
    tokenizers_.push_back(
        {.outbox = Outbox<proto::ToTokenizer>(TokenizerAddress(launch.run_directory(), i))});
  }
}

void RequestTable::RequireRoom(size_t count) const {
  if (count > capacity_) {
    throw ApiError(400, "too_many_choices",
                   fmt::format("the request asks for {} choices, but the server holds at most {} "
                               "at a time: split it",
                               count, capacity_));
  }
  if (draining_) throw ApiError(503, "shutting_down", "the server is shutting down");
  if (!rank_ready_ || !LeastLoadedTokenizer()) {
    throw ApiError(503, "not_ready",
                   "the server is still loading: try again once GET /health answers 200");
  }
  if (size() + count > capacity_) {
    throw ApiError(429, "queue_full",
                   fmt::format("the server has {} requests running or queued, and holds at most "
                               "{}: try again shortly",
                               size(), capacity_));
  }
}

RequestId RequestTable::Open(proto::Generate request, Listener& listener, size_t choice) {
  const RequestId id{next_id_++};
  const size_t tokenizer = LeastLoadedTokenizer().value();
  entries_.emplace(id, Entry{&listener, choice, tokenizer});
  ++tokenizers_[tokenizer].num_requests;

  request.set_request_id(static_cast<uint64_t>(id));
  proto::ToTokenizer message;
  *message.mutable_generate() = std::move(request);
  tokenizers_[tokenizer].outbox.Send(message);
  return id;
}

void RequestTable::Cancel(RequestId id) {
  const std::optional<Entry> entry = Remove(id);
  if (!entry) return;
  proto::ToTokenizer message;
  message.mutable_cancel()->set_request_id(static_cast<uint64_t>(id));
  tokenizers_[entry->tokenizer].outbox.Send(message);
}

void RequestTable::OnEvents(const proto::Events& events) {
  for (const proto::Event& event : events.events()) {
    const RequestId id{event.request_id()};
    const auto found = entries_.find(id);
    if (found == entries_.end()) continue;  // Cancelled while the event was on its way.
    const Entry entry = found->second;
    if (event.has_finished() || event.has_failure()) Remove(id);
    entry.listener->OnEvent(entry.choice, event);
  }
}

void RequestTable::OnStatus(const proto::ServerStatus& status) {
  draining_ = status.draining();
  for (const proto::WorkerStatus& worker : status.workers()) {
    if (worker.role() == proto::ROLE_TOKENIZER) {
      Tokenizer& tokenizer = tokenizers_.at(worker.index());
      tokenizer.ready = worker.ready();
      if (std::exchange(tokenizer.incarnation, worker.incarnation()) != worker.incarnation()) {
        FailRequests(worker.index(), "the tokenizer worker died during the request: send it again");
      }
    } else if (worker.role() == proto::ROLE_SCHEDULER) {
      rank_ready_ = worker.ready();
      if (std::exchange(rank_incarnation_, worker.incarnation()) != worker.incarnation()) {
        FailRequests(std::nullopt, "the scheduler died during the request: send it again");
      }
    }
  }
}

std::optional<size_t> RequestTable::LeastLoadedTokenizer() const {
  std::optional<size_t> best;
  for (size_t i = 0; i < tokenizers_.size(); ++i) {
    if (!tokenizers_[i].ready) continue;
    if (!best || tokenizers_[i].num_requests < tokenizers_[*best].num_requests) best = i;
  }
  return best;
}

std::optional<RequestTable::Entry> RequestTable::Remove(RequestId id) {
  const auto node = entries_.extract(id);
  if (node.empty()) return std::nullopt;
  --tokenizers_[node.mapped().tokenizer].num_requests;
  return node.mapped();
}

void RequestTable::FailRequests(std::optional<size_t> tokenizer, const std::string& message) {
  proto::Event event;
  event.mutable_failure()->set_kind(proto::Failure::UNAVAILABLE);
  event.mutable_failure()->set_message(message);
  const auto entries = entries_;  // A listener that hears of one failure cancels its other choices.
  for (const auto& [id, entry] : entries) {
    if (!entries_.contains(id) || (tokenizer && entry.tokenizer != *tokenizer)) continue;
    // The workers that survive may still hold it, and its Generate may be waiting for the new one.
    Cancel(id);
    entry.listener->OnEvent(entry.choice, event);
  }
}

}  // namespace sluice::frontend
