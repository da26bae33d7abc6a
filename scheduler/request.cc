#include "scheduler/request.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <unordered_set>
#include <utility>

#include "proto/constants.h"

namespace sluice {
namespace {

proto::Failure Invalid(const std::string& field, const std::string& message,
                       proto::Failure::Kind kind = proto::Failure::INVALID_REQUEST) {
  proto::Failure failure;
  failure.set_kind(kind);
  failure.set_field(field);
  failure.set_message(message);
  return failure;
}

bool InVocabulary(int32_t token, uint32_t vocab_size) {
  return token >= 0 && static_cast<uint32_t>(token) < vocab_size;
}

proto::Failure UnknownToken(const std::string& field, int32_t token, uint32_t vocab_size) {
  return Invalid(field, fmt::format("{} has the token id {}, but this model's ids are 0 to {}",
                                    field, token, vocab_size - 1));
}

std::optional<proto::Failure> FindBiasFault(const proto::Sampling& sampling, uint32_t vocab_size) {
  const std::string field = "logit_bias";
  if (sampling.logit_bias_size() > kMaxLogitBiases) {
    return Invalid(field, fmt::format("logit_bias has {} entries, but the limit is {}",
                                      sampling.logit_bias_size(), kMaxLogitBiases));
  }
  std::unordered_set<int32_t> seen;
  for (const proto::LogitBias& entry : sampling.logit_bias()) {
    const int32_t token = entry.token_id();
    if (!InVocabulary(token, vocab_size)) return UnknownToken(field, token, vocab_size);
    if (!seen.insert(token).second || !std::isfinite(entry.bias())) {
      return Invalid(field, fmt::format("logit_bias must give token {} one finite bias", token));
    }
  }
  return std::nullopt;
}

// Only what a sampler cannot work with. The API's narrower ranges are the frontend's.
std::optional<proto::Failure> FindSamplingFault(const proto::Sampling& sampling) {
  struct Rule {
    const char* field;
    double value;
    bool holds;
    const char* demand;
  };
  const auto is_fraction = [](float value) { return value >= 0 && value <= 1; };
  const std::initializer_list<Rule> rules = {
      {"temperature", sampling.temperature(), sampling.temperature() >= 0, "0 or more"},
      {"top_k", static_cast<double>(sampling.top_k()), sampling.top_k() >= 0, "0 or more"},
      {"top_p", sampling.top_p(), is_fraction(sampling.top_p()), "from 0 to 1"},
      {"min_p", sampling.min_p(), is_fraction(sampling.min_p()), "from 0 to 1"},
      {"repetition_penalty", sampling.repetition_penalty(),
       !sampling.has_repetition_penalty() || sampling.repetition_penalty() > 0, "above 0"},
      {"frequency_penalty", sampling.frequency_penalty(), true, "finite"},
      {"presence_penalty", sampling.presence_penalty(), true, "finite"},
      {"top_logprobs", static_cast<double>(sampling.top_logprobs()),
       sampling.top_logprobs() <= uint32_t{kMaxTopLogprobs}, "at most 20"}};
  for (const Rule& rule : rules) {
    const bool finite = std::isfinite(rule.value);
    if (finite && rule.holds) continue;
    return Invalid(rule.field, fmt::format("{} is {:g}, but it must be {}", rule.field, rule.value,
                                           finite ? rule.demand : "finite"));
  }
  return std::nullopt;
}

bool HasPenalty(const proto::Sampling& sampling) {
  return (sampling.has_repetition_penalty() && sampling.repetition_penalty() != 1) ||
         sampling.frequency_penalty() != 0 || sampling.presence_penalty() != 0;
}

}  // namespace

std::optional<proto::Failure> FindFault(const proto::Submit& submit,
                                        const proto::ModelLimits& limits) {
  const uint64_t prompt_length = submit.prompt_ids_size();
  if (prompt_length == 0) return Invalid("prompt", "the prompt is empty: give at least one token");
  if (prompt_length + submit.max_tokens() > limits.max_context()) {
    return Invalid(prompt_length > limits.max_context() ? "prompt" : "max_tokens",
                   fmt::format("{} prompt tokens and {} to generate exceed the context of {} "
                               "tokens: shorten the prompt or lower max_tokens",
                               prompt_length, submit.max_tokens(), limits.max_context()),
                   proto::Failure::CONTEXT_LENGTH);
  }
  const uint32_t vocab_size = limits.vocab_size();
  for (const int32_t token : submit.prompt_ids()) {
    if (!InVocabulary(token, vocab_size)) return UnknownToken("prompt", token, vocab_size);
  }
  for (const int32_t token : submit.reply_ids()) {
    if (!InVocabulary(token, vocab_size)) return UnknownToken("reply", token, vocab_size);
  }
  if (!submit.reply_ids().empty() &&
      std::cmp_greater_equal(submit.reply_ids_size(), submit.max_tokens())) {
    return Invalid("max_tokens", "the reply to resume has reached max_tokens");
  }
  if (!HasValidTiles(submit, limits))
    return Invalid("messages", "the images do not suit the vision tower that is loaded");
  if (auto fault = FindBiasFault(submit.sampling(), vocab_size)) return fault;
  return FindSamplingFault(submit.sampling());
}

Request::Request(proto::Submit valid_submit, std::unique_ptr<TokenFilter> reply_filter)
    : submit(std::move(valid_submit)),
      tokens(submit.prompt_ids().begin(), submit.prompt_ids().end()),
      filter(std::move(reply_filter)),
      salts(SaltsOf(submit)),
      tiles(submit),
      prompt_length(submit.prompt_ids_size()),
      alone(submit.alone()) {
  tokens.insert(tokens.end(), submit.reply_ids().begin(), submit.reply_ids().end());
  google::protobuf::RepeatedField<int32_t>().Swap(submit.mutable_prompt_ids());
  google::protobuf::RepeatedField<int32_t>().Swap(submit.mutable_reply_ids());
}

int Request::max_computed() const {
  return prompt_length + std::max(static_cast<int>(submit.max_tokens()) - 1, 0);
}

Tokens Request::Skippable() const {
  return Tokens(tokens).first(wants_scores() ? num_scored : num_known() - 1);
}

proto::SlotSetup Request::MakeSlotSetup() const {
  proto::SlotSetup setup;
  *setup.mutable_sampling() = submit.sampling();
  setup.set_prompt_length(prompt_length);
  if (HasPenalty(submit.sampling())) setup.mutable_history()->Add(tokens.begin(), tokens.end());
  return setup;
}

proto::FinishReason Request::FinishReasonOf(int32_t token) const {
  const auto& stops = submit.stop_token_ids();
  if (std::find(stops.begin(), stops.end(), token) != stops.end()) return proto::FINISH_REASON_STOP;
  return num_known() == max_computed() ? proto::FINISH_REASON_LENGTH : proto::FINISH_REASON_NONE;
}

}  // namespace sluice
