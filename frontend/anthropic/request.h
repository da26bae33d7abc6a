#pragma once

#include "frontend/field.h"
#include "frontend/generation.h"

namespace sluice::frontend::anthropic {

struct Request {
  GenerationRequest generation;
  bool stream = false;
};

// Each throws an ApiError for a field that is wrong, or that asks for what this server cannot do.
// Neither reads `model`: Claude Code asks for several of Anthropic's by name.
Request ParseMessagesRequest(const Field& body);
GenerationRequest ParseCountRequest(const Field& body);

}  // namespace sluice::frontend::anthropic
