#include "frontend/anthropic/routes.h"

#include <boost/json/serialize.hpp>

#include "frontend/anthropic/error.h"
#include "frontend/anthropic/reply.h"
#include "frontend/anthropic/request.h"

namespace sluice::frontend::anthropic {
namespace {

class CountReply final : public ReplyWriter {
 public:
  explicit CountReply(http::Responder& responder) : responder_(responder) {}

  void Begin() override {}
  void Add(size_t /*choice*/, const proto::Event& /*event*/) override {}
  void End(const Usage& usage) override {
    responder_.Send({.json = json::serialize(json::object{{"input_tokens", usage.prompt_tokens}})});
  }
  void Fail(const ApiError& error) override { responder_.Send(ErrorResponse(error)); }

 private:
  http::Responder& responder_;
};

}  // namespace

std::unique_ptr<http::Work> Messages(const Call& call) {
  const json::value root = ParseBody(call.request.body);
  const Request request = ParseMessagesRequest(Field(root));
  return std::make_unique<Generation>(
      request.generation, call.service.requests,
      std::make_unique<Reply>(request, call.service, call.responder));
}

std::unique_ptr<http::Work> CountTokens(const Call& call) {
  const json::value root = ParseBody(call.request.body);
  return std::make_unique<Generation>(ParseCountRequest(Field(root)), call.service.requests,
                                      std::make_unique<CountReply>(call.responder));
}

}  // namespace sluice::frontend::anthropic
