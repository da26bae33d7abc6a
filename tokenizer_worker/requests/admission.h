#pragma once

#include <string>

#include "proto/control.pb.h"
#include "proto/conversation.pb.h"
#include "proto/sequence.pb.h"
#include "tokenizer_worker/model/model_text.h"
#include "tokenizer_worker/requests/prompt.h"

namespace sluice {

// A request that has passed every check.
struct Admitted {
  proto::Submit submit;     // Complete but for its sender. Its stop tokens are sorted.
  std::string echoed_text;  // The prompt, if the request asks for it.
  PromptEnd prompt_end;     // Of a conversation.
  TilePixels pixels;
};

// Checks the request against the limits, and fills in whatever it leaves to the checkpoint. Throws
// an Error, usually a RequestError, to refuse it.
Admitted Admit(const proto::Generate& request, TokenizedPrompt prompt, const ModelText& model,
               const proto::ModelLimits& limits);

// Tokenizes the prompt first.
Admitted Admit(const proto::Generate& request, const ModelText& model,
               const proto::ModelLimits& limits);

}  // namespace sluice
