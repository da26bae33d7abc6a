#include "tokenizer_worker/requests/request_table.h"

#include <utility>

#include "proto/constants.h"
#include "tokenizer_worker/requests/constraint.h"

namespace sluice {

RequestTable::RequestTable(const ModelText& model, uint32_t worker_index, uint32_t incarnation,
                           Peers peers)
    : model_(&model),
      worker_index_(worker_index),
      incarnation_(incarnation),
      peers_(std::move(peers)),
      admissions_(model, peers_.wake) {}

void RequestTable::Handle(proto::ToTokenizer message) {
  if (message.has_status()) OnStatus(message.status());
  if (message.has_generate()) OnGenerate(std::move(*message.mutable_generate()));
  if (message.has_cancel()) OnCancel(message.cancel().request_id());
  if (message.has_output()) OnOutput(message.output());
  for (OpenedRequest& opened : admissions_.TakeOpened()) OnOpened(std::move(opened));
}

void RequestTable::OnStatus(const proto::ServerStatus& status) {
  for (const proto::WorkerStatus& worker : status.workers()) {
    if (worker.role() == proto::ROLE_FRONTEND && worker.incarnation() > frontend_incarnation_) {
      frontend_incarnation_ = worker.incarnation();
      std::vector<uint64_t> orphans;
      for (const auto& [id, reply] : replies_) {
        if (IsOrphan(id)) orphans.push_back(id);
      }
      for (const uint64_t id : orphans) OnCancel(id);
      admissions_.Cancel([&](uint64_t id) { return IsOrphan(id); });
    }
  }
  if (status.limits().vocab_size() > 0) {
    limits_ = status.limits();
    for (proto::Generate& request : std::exchange(waiting_for_limits_, {})) {
      OnGenerate(std::move(request));
    }
  }
}

void RequestTable::OnGenerate(proto::Generate request) {
  if (IsOrphan(request.request_id())) return;
  if (limits_) return admissions_.Add(std::move(request), *limits_);
  waiting_for_limits_.push_back(std::move(request));
}

void RequestTable::OnOpened(OpenedRequest opened) {
  if (opened.reply) {
    replies_.insert_or_assign(opened.request_id, std::move(*opened.reply));
    if (!opened.pixels.empty()) pixels_[opened.request_id] = std::move(opened.pixels);
    proto::ToRank to_rank;
    proto::Submit& submit = *to_rank.mutable_submit() = std::move(opened.submit);
    submit.set_tokenizer(worker_index_);
    submit.set_tokenizer_incarnation(incarnation_);
    peers_.rank(to_rank);  // First, as the first token waits for it.
  }
  if (opened.events.events().empty()) return;
  proto::ToFrontend to_frontend;
  *to_frontend.mutable_events() = std::move(opened.events);
  peers_.frontend(to_frontend);
}

void RequestTable::OnCancel(uint64_t request_id) {
  replies_.erase(request_id);
  pixels_.erase(request_id);
  admissions_.Cancel([&](uint64_t id) { return id == request_id; });
  std::erase_if(waiting_for_limits_,
                [&](const proto::Generate& request) { return request.request_id() == request_id; });
  CancelOnRank(request_id);
}

void RequestTable::OnOutput(const proto::StepOutput& output) {
  // Without limits it has submitted nothing, and the question was for the worker before it.
  if (output.wants_vocabulary() && limits_) {
    proto::ToRank answer;
    *answer.mutable_vocabulary() =
        DescribeVocabulary(*model_, static_cast<int>(limits_->vocab_size()));
    peers_.rank(answer);
  }
  proto::ToFrontend message;
  proto::Events& events = *message.mutable_events();
  for (const proto::SequenceOutput& sequence : output.sequences()) {
    if (const auto reply = replies_.find(sequence.request_id()); reply != replies_.end()) {
      if (!sequence.wanted_tiles().empty()) {
        SendPixels(sequence);
        continue;
      }
      if (!reply->second.Advance(sequence, events)) continue;
      replies_.erase(reply);
      pixels_.erase(sequence.request_id());
    }
    if (sequence.finish_reason() == proto::FINISH_REASON_NONE && !sequence.has_failure()) {
      CancelOnRank(sequence.request_id());
    }
  }
  if (!events.events().empty()) peers_.frontend(message);
}

void RequestTable::SendPixels(const proto::SequenceOutput& wish) const {
  for (const uint32_t tile : wish.wanted_tiles()) {
    proto::ToRank message;
    proto::Pixels& pixels = *message.mutable_pixels();
    pixels.set_request_id(wish.request_id());
    pixels.set_tile(tile);
    pixels.set_rgb(pixels_.at(wish.request_id()).at(tile)->rgb);
    peers_.rank(message);
  }
}

void RequestTable::CancelOnRank(uint64_t request_id) const {
  proto::ToRank message;
  message.mutable_cancel()->set_request_id(request_id);
  peers_.rank(message);
}

bool RequestTable::IsOrphan(uint64_t request_id) const {
  return request_id >> kIncarnationShift < frontend_incarnation_;
}

}  // namespace sluice
