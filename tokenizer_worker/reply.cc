#include "tokenizer_worker/reply.h"

#include <algorithm>

namespace sluice {
namespace {

// A completion goes on from its prompt's text. A chat reply starts afresh.
bool ContinuesText(const proto::Generate& request, const proto::Submit& submit,
                   const PieceTable& pieces) {
  return !request.has_conversation() && !std::ranges::all_of(submit.prompt_ids(), [&](TokenId id) {
    return pieces.is_special(id);
  });
}

}  // namespace

Reply::Reply(const proto::Generate& request, const Admitted& admitted, const PieceTable& pieces)
    : request_id_(request.request_id()),
      is_conversation_(request.has_conversation()),
      pieces_(&pieces),
      stop_tokens_(admitted.submit.stop_token_ids().begin(),
                   admitted.submit.stop_token_ids().end()),
      detokenizer_(pieces, {.continues_text = ContinuesText(request, admitted.submit, pieces)}) {
  const auto& prompt = admitted.submit.prompt_ids();
  accepted_.set_prompt_tokens(prompt.size());
  if (request.return_prompt_ids()) *accepted_.mutable_prompt_ids() = prompt;
  if (request.echo()) echo_.emplace().set_text(admitted.echoed_text);
  if (admitted.submit.score_prompt()) {
    prompt_to_score_.assign(prompt.begin(), prompt.end());
    Score(prompt[0], nullptr, *echo_->add_logprobs());
  }
  for (const std::string& stop : request.stop_strings()) stop_strings_.Add(stop);
}

void Reply::Start(proto::Events& events) {
  *AddEvent(events).mutable_accepted() = std::move(accepted_);
  if (prompt_to_score_.empty()) SendEcho(events);
}

bool Reply::Advance(const proto::SequenceOutput& output, proto::Events& events) {
  if (output.has_failure()) {
    *AddEvent(events).mutable_failure() = output.failure();
    return true;
  }
  cached_tokens_ = std::max(cached_tokens_, output.cached_tokens());
  if (echo_) ScorePrompt(output);
  const bool rank_finished = output.finish_reason() != proto::FINISH_REASON_NONE;
  if (output.token_ids().empty() && !rank_finished) return false;
  SendEcho(events);

  proto::Delta& delta = *AddEvent(events).mutable_delta();
  const std::optional<std::string> stop = Write(output, delta);
  if (is_conversation_ && !delta.text().empty()) {
    delta.add_parts()->set_text(delta.text());
    delta.clear_text();
  }
  if (delta.ByteSizeLong() == 0) events.mutable_events()->RemoveLast();
  if (!stop && !rank_finished) return false;

  proto::Finished& finished = *AddEvent(events).mutable_finished();
  finished.set_reason(stop ? proto::FINISH_REASON_STOP : output.finish_reason());
  if (stop) finished.set_stop_string(*stop);
  finished.set_completion_tokens(completion_tokens_);
  finished.set_cached_tokens(cached_tokens_);
  return true;
}

// Takes tokens up to the one that completes a stop string, and returns that string.
std::optional<std::string> Reply::Write(const proto::SequenceOutput& output, proto::Delta& delta) {
  std::string& released = *delta.mutable_text();
  for (int i = 0; i < output.token_ids_size(); ++i) {
    const TokenId id = output.token_ids(i);
    ++completion_tokens_;
    delta.add_token_ids(id);
    if (i < output.logprobs_size()) Score(id, &output.logprobs(i), *delta.add_logprobs());
    if (std::ranges::binary_search(stop_tokens_, id)) continue;
    std::string text;
    detokenizer_.Append(id, text);
    if (auto stop = stop_strings_.Feed(text, released)) return stop;
  }
  if (output.finish_reason() != proto::FINISH_REASON_NONE) {
    std::string text;
    detokenizer_.Finish(text);
    if (auto stop = stop_strings_.Feed(text, released)) return stop;
    stop_strings_.Finish(released);
  }
  return std::nullopt;
}

void Reply::ScorePrompt(const proto::SequenceOutput& output) {
  for (const proto::Logprobs& logprobs : output.prompt_logprobs()) {
    const TokenId id = prompt_to_score_.at(echo_->logprobs_size());
    Score(id, &logprobs, *echo_->add_logprobs());
  }
}

void Reply::SendEcho(proto::Events& events) {
  if (!echo_) return;
  *AddEvent(events).mutable_echo() = std::move(*echo_);
  echo_.reset();
}

void Reply::Score(TokenId id, const proto::Logprobs* logprobs, proto::ScoredToken& scored) const {
  scored.set_token_id(id);
  scored.set_piece(std::string(pieces_->piece(id)));
  if (logprobs == nullptr) return;
  scored.set_logprob(logprobs->logprob());
  for (int i = 0; i < logprobs->top_ids_size(); ++i) {
    proto::ScoredToken& top = *scored.add_top();
    Score(logprobs->top_ids(i), nullptr, top);
    top.set_logprob(logprobs->top_logprobs(i));
  }
}

proto::Event& Reply::AddEvent(proto::Events& events) const {
  proto::Event& event = *events.add_events();
  event.set_request_id(request_id_);
  return event;
}

}  // namespace sluice
