#include "frontend/openai/tokenize.h"

#include <fmt/format.h>

#include <boost/json/serialize.hpp>

#include "common/json.h"
#include "frontend/openai/error.h"

namespace sluice::frontend::openai {

void TokenizeReply::Add(size_t /*choice*/, const proto::Event& event) {
  if (event.has_accepted()) accepted_ = event.accepted();
  if (event.has_echo()) echoed_ = event.echo().text();
}

void TokenizeReply::End(const Usage& usage) {
  if (echoed_)
    return responder_.Send({.body = json::serialize(json::object{{"prompt", *echoed_}})});
  // No context bounds these ids, and as JSON values each would take six times its own size.
  responder_.Send({.body = fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}]}})",
                                       usage.prompt_tokens, max_context_,
                                       fmt::join(accepted_.prompt_ids(), ","))});
}

void TokenizeReply::Fail(const ApiError& error) { responder_.Send(ErrorResponse(error)); }

}  // namespace sluice::frontend::openai
