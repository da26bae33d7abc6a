#include "frontend/responses/routes.h"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <utility>

#include "frontend/openai/error.h"
#include "frontend/openai/routes.h"
#include "frontend/responses/reply.h"
#include "frontend/responses/request.h"

namespace sluice::frontend::responses {
namespace {

class CountReply final : public ReplyWriter {
 public:
  explicit CountReply(http::Responder& responder) : responder_(responder) {}

  void Begin() override {}
  void Add(size_t /*choice*/, const proto::Event& /*event*/) override {}
  void End(const Usage& usage) override {
    const json::object count{{"object", "response.input_tokens"},
                             {"input_tokens", usage.prompt_tokens}};
    responder_.Send({.json = json::serialize(count)});
  }
  void Fail(const ApiError& error) override { responder_.Send(openai::ErrorResponse(error)); }

 private:
  http::Responder& responder_;
};

Store& ProcessStore() {
  static Store store;
  return store;
}

Request Parse(const Call& call) {
  const json::value root = ParseBody(call.request.body);
  const Field body(root);
  if (!body["model"].is_off()) openai::RequireServedModel(call.service, body["model"].String());
  return ParseRequest(body, ProcessStore(), call.service.options.max_body_bytes());
}

const StoredResponse& RequireStored(const Call& call) {
  if (const StoredResponse* stored = ProcessStore().Find(std::string(call.argument))) {
    return *stored;
  }
  throw ApiError(404, "response_not_found", fmt::format("`{}` is not stored", call.argument));
}

}  // namespace

std::unique_ptr<http::Work> Create(const Call& call) {
  Request request = Parse(call);
  return std::make_unique<Generation>(
      request.generation, call.service.requests,
      std::make_unique<Reply>(std::move(request.reply), call.service.options.served_model_name(),
                              ProcessStore(), call.responder));
}

std::unique_ptr<http::Work> CountInputTokens(const Call& call) {
  Request request = Parse(call);
  request.generation.settings.set_count_only(true);
  return std::make_unique<Generation>(request.generation, call.service.requests,
                                      std::make_unique<CountReply>(call.responder));
}

std::unique_ptr<http::Work> Retrieve(const Call& call) {
  call.responder.Send({.json = RequireStored(call).json});
  return nullptr;
}

std::unique_ptr<http::Work> Delete(const Call& call) {
  const std::string id = RequireStored(call).id;
  ProcessStore().Erase(id);
  const json::object deleted{{"id", id}, {"object", "response"}, {"deleted", true}};
  call.responder.Send({.json = json::serialize(deleted)});
  return nullptr;
}

}  // namespace sluice::frontend::responses
