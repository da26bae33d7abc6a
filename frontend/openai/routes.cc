#include "frontend/openai/routes.h"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>

#include "common/dummy_weights.h"
#include "frontend/openai/reply.h"
#include "frontend/openai/request.h"
#include "frontend/openai/tokenize.h"

namespace sluice::frontend::openai {
namespace {

// Each choice carries its own copy of its prompt and of the schema to the workers, so `n` and a
// list of prompts multiply the memory that the limit on bodies is there to bound.
void RequireBoundedCopies(const Call& call, const GenerationRequest& request) {
  const uint64_t limit = call.service.options.max_body_bytes();
  const auto require = [&](const char* what, size_t bytes, size_t copies, const char* way_out,
                           const char* field) {
    if (bytes * copies <= limit) return;
    throw ApiError(413, "body_too_large",
                   fmt::format("the request's {}, counted once for each of its {} choices, is "
                               "larger than the limit of {} bytes: {}",
                               what, copies, limit, way_out),
                   field);
  };
  require("body", call.request.body.size(), request.choices_per_prompt, "lower `n`", "n");
  require("schema", request.settings.reply_schema().json().size(), request.num_choices(),
          "send fewer prompts at a time", "prompt");
}

std::unique_ptr<http::Work> Generate(const Call& call, Request (*parse)(const Field&),
                                     const ReplyShape& shape) {
  Service& service = call.service;
  const json::value root = ParseBody(call.request.body);
  const Field body(root);
  if (!body["model"].is_off()) RequireServedModel(service, body["model"].String());
  const Request request = parse(body);
  RequireBoundedCopies(call, request.generation);
  return std::make_unique<Generation>(
      call, request.generation,
      std::make_unique<Reply>(shape, request, service.options.served_model_name(), call.responder));
}

std::unique_ptr<http::Work> Count(const Call& call, const auto& parse) {
  Service& service = call.service;
  const json::value root = ParseBody(call.request.body);
  const Field body(root);
  if (!body["model"].is_off()) RequireServedModel(service, body["model"].String());
  return std::make_unique<Generation>(
      call, parse(body),
      std::make_unique<TokenizeReply>(service.status.limits().max_context(), call.responder));
}

json::object Model(const Service& service) {
  json::object model{{"id", service.options.served_model_name()},
                     {"object", "model"},
                     {"created", service.start_time},
                     {"owned_by", "sluice"},
                     {"max_model_len", nullptr}};
  if (const uint32_t context = service.status.limits().max_context()) {
    model["max_model_len"] = context;
  }
  return model;
}

}  // namespace

void RequireServedModel(const Service& service, std::string_view name) {
  const std::string& served = service.options.served_model_name();
  if (name == served || fmt::format("{}{}", name, kDummyWeightsSuffix) == served) return;
  throw ApiError(404, "model_not_found",
                 fmt::format("the model `{}` does not exist: this server has `{}`", name, served),
                 "model");
}

std::unique_ptr<http::Work> ChatCompletions(const Call& call) {
  return Generate(call, ParseChatRequest, kChatShape);
}

std::unique_ptr<http::Work> Completions(const Call& call) {
  return Generate(call, ParseCompletionRequest, kCompletionShape);
}

std::unique_ptr<http::Work> Tokenize(const Call& call) { return Count(call, ParseTokenizeRequest); }

std::unique_ptr<http::Work> Detokenize(const Call& call) {
  call.service.requests.RequireRoom(1);  // The vocabulary is not known while the model loads.
  const auto vocab_size = static_cast<int32_t>(call.service.status.limits().vocab_size());
  return Count(call, [&](const Field& body) { return ParseDetokenizeRequest(body, vocab_size); });
}

std::unique_ptr<http::Work> ListModels(const Call& call) {
  json::object list{{"object", "list"}};
  list["data"].emplace_array().emplace_back(Model(call.service));
  call.responder.Send({.body = json::serialize(list)});
  return nullptr;
}

std::unique_ptr<http::Work> RetrieveModel(const Call& call) {
  RequireServedModel(call.service, call.argument);
  call.responder.Send({.body = json::serialize(Model(call.service))});
  return nullptr;
}

}  // namespace sluice::frontend::openai
