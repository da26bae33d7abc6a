#include "tokenizer_worker/requests/admission.h"

#include <algorithm>
#include <random>

#include "tokenizer_worker/requests/bad_words.h"
#include "tokenizer_worker/requests/constraint.h"
#include "tokenizer_worker/requests/request_error.h"

namespace sluice {
namespace {

// How long the reply may be.
uint32_t MaxTokens(const proto::Generate& request, size_t prompt_tokens,
                   const proto::ModelLimits& limits) {
  const char* field = PromptField(request);
  if (prompt_tokens == 0) throw InvalidRequest(field, "the prompt is empty");
  const uint32_t wanted = request.has_max_tokens() ? request.max_tokens() : limits.max_context();
  const size_t needed = prompt_tokens + std::min(wanted, 1U);
  if (needed > limits.max_model_len() && limits.max_context() >= limits.max_model_len()) {
    throw RequestError::LongPrompt(
        field, prompt_tokens,
        "this model's maximum context length is {} tokens, but the prompt has {} and "
        "leaves no room for a reply: shorten it, or raise --max-model-len if the "
        "model allows",
        limits.max_model_len(), prompt_tokens);
  }
  if (needed > limits.max_context()) {
    throw RequestError::LongPrompt(
        field, prompt_tokens,
        "this model's maximum context length is {} tokens, as the KV cache cannot hold {}, "
        "but the prompt has {} and leaves no room for a reply: shorten it, or "
        "raise --memory-ratio or --kv-cache-tokens",
        limits.max_context(), limits.max_model_len(), prompt_tokens);
  }
  return std::min<uint32_t>(wanted, limits.max_context() - prompt_tokens);
}

bool InVocabulary(TokenId id, const proto::ModelLimits& limits) {
  return static_cast<uint32_t>(id) < limits.vocab_size();
}

void CheckToken(TokenId id, const char* field, const proto::ModelLimits& limits) {
  if (!InVocabulary(id, limits)) {
    throw InvalidRequest(field, "{} has the token id {}, but this model's ids are 0 to {}", field,
                         id, limits.vocab_size() - 1);
  }
}

std::vector<TokenId> StopTokens(const proto::Generate& request, const ModelText& model,
                                const proto::ModelLimits& limits) {
  std::vector<TokenId> ids(request.stop_token_ids().begin(), request.stop_token_ids().end());
  for (const TokenId id : ids) CheckToken(id, "stop_token_ids", limits);
  // Nothing else can follow a complete format.
  if (!request.ignore_eos() || request.has_reply_schema() || request.has_reply_grammar() ||
      !request.callable_tools().empty()) {
    ids.insert(ids.end(), model.eos_ids.begin(), model.eos_ids.end());
    if (request.has_infill() && model.infill_format) {
      const std::vector<TokenId>& ends = model.infill_format->end_ids;
      ids.insert(ids.end(), ends.begin(), ends.end());
    }
    std::erase_if(ids, [&](TokenId id) { return !InVocabulary(id, limits); });
  }
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return ids;
}

void DelayStops(const proto::Generate& request, proto::Submit& submit) {
  // With `ignore_eos`, benchmarks send any number, and mean "as many as may be".
  if (request.has_max_tokens() && request.min_tokens() > request.max_tokens() &&
      !request.ignore_eos()) {
    throw InvalidRequest("min_tokens",
                         "min_tokens is {}, but the reply may have only {}: raise max_tokens",
                         request.min_tokens(), request.max_tokens());
  }
  if (request.min_tokens() > 0 && !submit.stop_token_ids().empty())
    submit.mutable_constraint()->set_min_tokens(request.min_tokens());
}

uint64_t RandomSeed() {
  static thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace

Admitted Admit(const proto::Generate& request, TokenizedPrompt prompt, const ModelText& model,
               const proto::ModelLimits& limits) {
  for (const proto::LogitBias& bias : request.sampling().logit_bias()) {
    CheckToken(bias.token_id(), "logit_bias", limits);
  }
  const std::vector<TokenId> stop_tokens = StopTokens(request, model, limits);

  Admitted admitted{.echoed_text = std::move(prompt.echoed_text),
                    .prompt_end = std::move(prompt.end),
                    .pixels = std::move(prompt.pixels)};
  proto::Submit& submit = admitted.submit;
  submit.mutable_prompt_ids()->Add(prompt.ids.begin(), prompt.ids.end());
  submit.mutable_boundaries()->Add(prompt.boundaries.begin(), prompt.boundaries.end());
  if (request.count_only()) {
    for (const TokenId id : request.token_ids().ids()) CheckToken(id, "tokens", limits);
    return admitted;
  }
  submit.mutable_tiles()->Add(prompt.tiles.begin(), prompt.tiles.end());
  submit.set_request_id(request.request_id());
  submit.set_max_tokens(MaxTokens(request, submit.prompt_ids_size(), limits));
  // Text too: a tokenizer may have added tokens that the model has no embedding for.
  for (const TokenId id : submit.prompt_ids()) CheckToken(id, PromptField(request), limits);
  submit.mutable_stop_token_ids()->Add(stop_tokens.begin(), stop_tokens.end());

  proto::Sampling& sampling = *submit.mutable_sampling() = model.sampling_defaults;
  sampling.MergeFrom(request.sampling());
  if (!sampling.has_seed()) sampling.set_seed(RandomSeed());
  submit.set_score_prompt(request.echo() && !request.resume().echoed() &&
                          sampling.has_top_logprobs());
  *submit.mutable_reply_ids() = request.resume().token_ids();
  submit.set_alone(request.resume().alone());
  submit.set_cache_salt(request.cache_salt());
  submit.set_priority(request.priority());
  submit.set_party(request.party());
  Constrain(request, model, admitted.prompt_end, submit);
  BanBadWords(request, model, limits.vocab_size(), submit);
  DelayStops(request, submit);
  return admitted;
}

Admitted Admit(const proto::Generate& request, const ModelText& model,
               const proto::ModelLimits& limits) {
  return Admit(request, TokenizePrompt(request, model, limits), model, limits);
}

}  // namespace sluice
