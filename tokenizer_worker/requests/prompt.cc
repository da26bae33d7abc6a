#include "tokenizer_worker/requests/prompt.h"

#include <algorithm>

#include "tokenizer_worker/bpe/detokenizer.h"
#include "tokenizer_worker/jinja/budget.h"
#include "tokenizer_worker/requests/constraint.h"
#include "tokenizer_worker/requests/prompt_images.h"
#include "tokenizer_worker/requests/request_error.h"

namespace sluice {
namespace {

// A prompt that is too long is still counted this far past the context, so that a client can see
// how much to cut. Beyond that, counting would be work for nothing.
constexpr size_t kCountedExcess = 1 << 17;

std::string DecodePrompt(const proto::TokenIds& prompt, const PieceTable& pieces) {
  Detokenizer detokenizer(pieces, {.keep_special = true});
  std::string text;
  for (const TokenId id : prompt.ids()) detokenizer.Append(id, text);
  detokenizer.Finish(text);
  return text;
}

// The offsets at which a later prompt may part from this one.
std::vector<size_t> BranchOffsets(const jinja::Rendered& rendered, const proto::Generate& request) {
  std::vector<size_t> offsets = rendered.message_ends;
  if (offsets.empty() || !OffersTools(request)) return offsets;
  const std::string& role = request.conversation().messages(0).role();
  if (role == "system" || role == "developer") return offsets;
  // The tools then stand for the system prompt, which ends where the first message begins.
  const auto first =
      std::ranges::lower_bound(rendered.from_request, offsets[0], {}, &jinja::Range::end);
  offsets.insert(offsets.begin(), first->begin);
  return offsets;
}

// Only the template's own words and the prefill count: a user's "<think>" opens nothing.
PromptEnd EndOf(const jinja::Rendered& rendered, const proto::Conversation& conversation) {
  std::span<const jinja::Range> ranges = rendered.from_request;
  size_t end = rendered.text.size();
  if (conversation.continue_final_message() && !ranges.empty() && ranges.back().end == end) {
    end = ranges.back().begin;
    ranges = ranges.first(ranges.size() - 1);
  }
  const size_t begin = ranges.empty() ? 0 : ranges.back().end;
  return {.opening = rendered.text.substr(begin, end - begin),
          .prefill = rendered.text.substr(end)};
}

jinja::Rendered RenderInfill(const proto::Infill& infill, const ModelText& model) {
  if (model.infill_format) return model.infill_format->Render(infill);
  throw InvalidRequest("suffix",
                       "this model cannot write the text before a suffix, as its vocabulary has no "
                       "fill-in-the-middle tokens such as <|fim_prefix|>: serve a model that was "
                       "trained for that, or send /v1/completions the prefix alone");
}

jinja::Rendered Render(const proto::Generate& request, const ModelText& model,
                       const proto::ModelLimits& limits, const PromptImages& images,
                       std::vector<ShownImage>& shown) {
  if (request.has_infill()) return RenderInfill(request.infill(), model);
  if (!request.has_conversation()) return {.text = request.text()};
  const std::optional<Syntax> calls = SyntaxOfReply(request, model).tool_calls;
  // Whatever parser has these tags reads JSON in them.
  const bool plain_calls = !calls || calls->markers[0] == PlainCallSyntax().markers[0];
  try {
    return model.chat_format.Render(images.conversation(), OffersTools(request), plain_calls,
                                    &shown);
  } catch (const jinja::OverBudget& error) {
    // Agents know this kind of failure, some by these first words, and compact their history.
    throw RequestError(proto::Failure::CONTEXT_LENGTH, "messages",
                       "this model's maximum context length is {} tokens, and these {} messages "
                       "are more than its chat template can render: shorten the history ({})",
                       limits.max_context(), request.conversation().messages_size(), error.what());
  }
}

}  // namespace

bool OffersTools(const proto::Generate& request) {
  return !request.conversation().tools_json().empty() &&
         request.tool_calls() != proto::Generate::NO_CALLS;
}

const char* PromptField(const proto::Generate& request) {
  return request.has_conversation() ? "messages" : "prompt";
}

TokenizedPrompt TokenizePrompt(const proto::Generate& request, const ModelText& model,
                               const proto::ModelLimits& limits) {
  TokenizedPrompt prompt;
  if (request.has_token_ids()) {
    prompt.ids.assign(request.token_ids().ids().begin(), request.token_ids().ids().end());
    if (request.echo())
      prompt.echoed_text = DecodePrompt(request.token_ids(), model.tokenizer.pieces());
    return prompt;
  }
  const PromptImages images(request, model, limits);
  std::vector<ShownImage> shown;
  jinja::Rendered rendered = Render(request, model, limits, images, shown);
  if (request.has_conversation()) prompt.end = EndOf(rendered, request.conversation());
  MarkedText text(std::move(rendered.text));
  for (const auto& [begin, end] : rendered.from_request) text.SetMark(begin, end, Mark::kRequest);
  for (const auto& [begin, end] : rendered.sealed) text.SetMark(begin, end, Mark::kSealed);
  const std::vector<size_t> offsets = BranchOffsets(rendered, request);
  EncodeOptions options{.frame = !request.has_conversation(), .offsets = offsets};
  if (request.has_add_special_tokens()) options.frame = request.add_special_tokens();
  if (!request.count_only()) options.give_up_after = limits.max_model_len() + kCountedExcess;
  std::optional<Encoding> encoding = model.tokenizer.Encode(text, options);
  if (!encoding) {
    throw RequestError(proto::Failure::CONTEXT_LENGTH, PromptField(request),
                       "this model's maximum context length is {} tokens, but the prompt has more "
                       "than {}: shorten it",
                       limits.max_context(), options.give_up_after);
  }
  prompt.ids = std::move(encoding->ids);
  uint32_t previous = 0;
  for (const uint32_t boundary : encoding->tokens_before) {
    if (boundary > std::exchange(previous, boundary)) prompt.boundaries.push_back(boundary);
  }
  images.Expand(shown, prompt);
  if (request.echo()) prompt.echoed_text = text.text();
  return prompt;
}

}  // namespace sluice
