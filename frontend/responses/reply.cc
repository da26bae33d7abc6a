#include "frontend/responses/reply.h"

#include <boost/json/serialize.hpp>
#include <ctime>
#include <utility>

#include "common/utf8.h"
#include "frontend/openai/error.h"
#include "frontend/responses/input.h"

namespace sluice::frontend::responses {
namespace {

json::object UsageJson(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details",
           json::object{{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.completion_tokens},
          {"output_tokens_details", json::object{{"reasoning_tokens", usage.reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens}};
}

}  // namespace

Reply::Reply(ReplyContext context, const std::string& model, Store& store,
             http::Responder& responder)
    : context_(std::move(context)),
      store_(store),
      responder_(responder),
      response_{{"id", id_},
                {"object", "response"},
                {"created_at", std::time(nullptr)},
                {"completed_at", nullptr},
                {"model", model},
                {"status", "in_progress"},
                {"error", nullptr},
                {"incomplete_details", nullptr},
                {"output", json::array()},
                {"usage", nullptr}},
      output_(id_, context_.tools,
              context_.stream ? std::bind_front(&Reply::SendEvent, this) : Output::EventSink()) {
  for (auto& member : context_.settings) response_[member.key()] = std::move(member.value());
}

void Reply::Begin() {
  streaming_ = context_.stream;
  if (!streaming_) return;
  responder_.BeginEvents();
  SendResponse("response.created");
  SendResponse("response.in_progress");
}

void Reply::Add(size_t /*choice*/, const proto::Event& event) {
  for (const proto::Part& part : event.delta().parts()) output_.Add(part);
  if (event.has_finished()) finish_reason_ = event.finished().reason();
}

void Reply::End(const Usage& usage) {
  const bool cut = finish_reason_ == proto::FINISH_REASON_LENGTH;
  response_["output"] = output_.Finish(cut);
  response_["usage"] = UsageJson(usage);
  response_["status"] = cut ? "incomplete" : "completed";
  if (cut) {
    response_["incomplete_details"].emplace_object()["reason"] = "max_output_tokens";
  } else {
    response_["completed_at"] = std::time(nullptr);
  }
  if (context_.store) Save();
  if (!streaming_) return responder_.Send({.body = json::serialize(response_)});
  SendResponse(cut ? "response.incomplete" : "response.completed");
  responder_.EndEvents();
}

void Reply::Fail(const ApiError& error) {
  if (!streaming_) return responder_.Send(openai::ErrorResponse(error));
  response_["output"] = output_.Abandon();
  response_["status"] = "failed";
  // The API has a closed list of codes here.
  response_["error"] =
      json::object{{"code", error.status() >= 500 ? "server_error" : "invalid_prompt"},
                   {"message", ToValidUtf8(error.what())}};
  SendResponse("response.failed");
  responder_.EndEvents();
}

void Reply::SendEvent(std::string_view type, json::object members) {
  json::object event{{"type", type}, {"sequence_number", sequence_number_++}};
  for (auto& member : members) event[member.key()] = std::move(member.value());
  responder_.SendEvent(type, json::serialize(event));
}

void Reply::SendResponse(std::string_view type) {
  json::object members;
  members["response"] = response_;
  SendEvent(type, std::move(members));
}

// The history takes the items as it would from a client, so both ways give the same prompt.
void Reply::Save() {
  StoredResponse stored{.id = id_, .json = json::serialize(response_)};
  for (const json::value& item : response_["output"].as_array()) {
    AddItem(Field(item), context_.history);
    stored.output.push_back(json::serialize(item));
  }
  stored.history = context_.history.SerializeAsString();
  store_.Put(std::move(stored));
}

}  // namespace sluice::frontend::responses
