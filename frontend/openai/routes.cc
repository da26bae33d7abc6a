#include "frontend/openai/routes.h"

#include <boost/json/serialize.hpp>

#include "frontend/openai/reply.h"
#include "frontend/openai/request.h"
#include "frontend/openai/tokenize.h"
#include "frontend/requests/model_names.h"

namespace sluice::frontend::openai {
namespace {

std::unique_ptr<http::Work> Generate(const Call& call, Request (*parse)(const Field&),
                                     const ReplyShape& shape) {
  return StartGeneration(call, [&service = call.service, &responder = call.responder, parse,
                                &shape](const Field& body) {
    const std::string& model = RequireServedModel(service, body);
    Request request = parse(body);
    auto reply = std::make_unique<Reply>(shape, request, model, responder);
    return ParsedRequest{std::move(request.generation), std::move(reply)};
  });
}

std::unique_ptr<http::Work> Count(const Call& call,
                                  std::function<GenerationRequest(const Field&)> parse) {
  return StartGeneration(call, [&service = call.service, &responder = call.responder,
                                parse = std::move(parse)](const Field& body) {
    RequireServedModel(service, body);
    return ParsedRequest{parse(body), std::make_unique<TokenizeReply>(service, responder)};
  });
}

json::object Model(const Service& service, int index) {
  const proto::ServerStatus& status = service.status;
  const bool is_current = index == service.model() && !status.residence().order().sleep();
  json::object model{{"id", service.options.models(index).name()},
                     {"object", "model"},
                     {"created", service.start_time},
                     {"owned_by", "sluice"},
                     {"max_model_len", nullptr},
                     {"loaded", is_current && status.ready()}};
  uint32_t context = is_current ? status.limits().max_context() : 0;
  if (context == 0 && index < status.residence().contexts_size())
    context = status.residence().contexts(index);
  if (context > 0) model["max_model_len"] = context;
  if (is_current && status.limits().has_vision())
    model["input_modalities"] = json::array{"text", "image"};
  return model;
}

}  // namespace

const std::string& RequireServedModel(const Service& service, const Field& body) {
  return service.options.models(FindModel(service.options, body)).name();
}

std::unique_ptr<http::Work> ChatCompletions(const Call& call) {
  return Generate(call, ParseChatRequest, kChatShape);
}

std::unique_ptr<http::Work> Completions(const Call& call) {
  return Generate(call, ParseCompletionRequest, kCompletionShape);
}

std::unique_ptr<http::Work> Tokenize(const Call& call) { return Count(call, ParseTokenizeRequest); }

std::unique_ptr<http::Work> Detokenize(const Call& call) {
  // The vocabulary is not known while the model loads.
  call.service.requests.RequireRoom(1, call.tenant_index);
  // Nor is that of a model that is not loaded: its tokenizer worker then refuses a wrong id.
  const auto known = static_cast<int32_t>(call.service.status.limits().vocab_size());
  const int32_t vocab_size =
      call.service.options.models_size() > 1 || known == 0 ? INT32_MAX : known;
  return Count(call, [=](const Field& body) { return ParseDetokenizeRequest(body, vocab_size); });
}

std::unique_ptr<http::Work> ListModels(const Call& call) {
  json::object list{{"object", "list"}};
  json::array& models = list["data"].emplace_array();
  for (int index = 0; index < call.service.options.models_size(); ++index) {
    models.emplace_back(Model(call.service, index));
    for (const std::string& alias : call.service.options.models(index).aliases())
      models.emplace_back(Model(call.service, index)).at("id") = alias;
  }
  call.responder.Send({.body = json::serialize(list)});
  return nullptr;
}

std::unique_ptr<http::Work> RetrieveModel(const Call& call) {
  const int index = FindModel(call.service.options, call.argument);
  call.responder.Send({.body = json::serialize(Model(call.service, index))});
  return nullptr;
}

}  // namespace sluice::frontend::openai
