#pragma once

#include "frontend/field.h"
#include "proto/conversation.pb.h"

// What a request tells the chat template beside its messages. Each function throws an ApiError.
namespace sluice::frontend {

// One of OpenAI's efforts, of which "none" turns thinking off, or absent.
void ParseReasoningEffort(const Field& field, proto::Conversation& chat);

// Reads `chat_template_kwargs`.
void ParseTemplateArguments(const Field& body, proto::Conversation& chat);

}  // namespace sluice::frontend
