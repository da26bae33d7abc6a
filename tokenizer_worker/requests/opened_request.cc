#include "tokenizer_worker/requests/opened_request.h"

#include <glog/logging.h>

#include <utility>

#include "common/utf8.h"
#include "tokenizer_worker/requests/request_error.h"

namespace sluice {
namespace {

proto::Event& AddEvent(OpenedRequest& opened) {
  proto::Event& event = *opened.events.add_events();
  event.set_request_id(opened.request_id);
  return event;
}

}  // namespace

OpenedRequest OpenRequest(const proto::Generate& request, Admitted admitted,
                          const ModelText& model) {
  OpenedRequest opened{.request_id = request.request_id()};
  Reply reply(request, admitted, model);
  // Only the rank can tell whether a schema is valid.
  if (admitted.submit.constraint().format_json().empty()) reply.Start(opened.events);
  if (request.count_only()) {
    AddEvent(opened).mutable_finished()->set_reason(proto::FINISH_REASON_LENGTH);
  } else if (!reply.Replay(admitted.submit, opened.events)) {
    opened.reply = std::move(reply);
    opened.submit = std::move(admitted.submit);
    opened.pixels = std::move(admitted.pixels);
  }
  return opened;
}

OpenedRequest RefuseRequest(uint64_t request_id, const std::exception& error) {
  OpenedRequest opened{.request_id = request_id};
  proto::Failure& failure = *AddEvent(opened).mutable_failure();
  // The frontend could not parse a message with broken text in it.
  failure.set_message(ToValidUtf8(error.what()));
  if (const auto* refusal = dynamic_cast<const RequestError*>(&error)) {
    failure.set_kind(refusal->kind());
    failure.set_field(refusal->field());
    failure.set_prompt_tokens(refusal->prompt_tokens());
  } else if (dynamic_cast<const Error*>(&error) != nullptr) {
    failure.set_kind(proto::Failure::INVALID_REQUEST);
  } else {
    LOG(ERROR) << "request " << request_id << " failed: " << error.what();
    failure.set_kind(proto::Failure::INTERNAL);
  }
  return opened;
}

}  // namespace sluice
