#pragma once

#include <cstddef>

#include "common/json.h"
#include "frontend/openai/request.h"
#include "proto/conversation.pb.h"

namespace sluice::frontend::openai {

// What a choice has produced and the client has not seen: all of it, unless the reply is streamed.
struct ChoiceOutput {
  size_t index = 0;
  bool first = true;       // Nothing of this choice was sent before.
  size_t text_offset = 0;  // The characters of the tokens that were.
  size_t num_calls = 0;    // The tool calls that were begun.
  proto::Accepted accepted;
  proto::Echo echo;
  proto::Delta delta;
  proto::Finished finished;
};

// Each adds the choice to `reply["choices"]`, in its route's shape.
void AddChatChoice(ChoiceOutput& output, const ReplyOptions& options, json::object& reply);
void AddCompletionChoice(ChoiceOutput& output, const ReplyOptions& options, json::object& reply);

}  // namespace sluice::frontend::openai
