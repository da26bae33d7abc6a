#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/conversation.pb.h"
#include "proto/sequence.pb.h"
#include "tokenizer_worker/model/model_text.h"

namespace sluice {

// Of each of a prompt's tiles.
using TilePixels = std::vector<std::shared_ptr<const vision::Bitmap>>;

// The slow part of admission, which the choices of one prompt have in common.
struct TokenizedPrompt {
  std::vector<TokenId> ids;
  std::vector<uint32_t> boundaries;  // As in proto::Submit.
  std::string echoed_text;           // If the request asks for it.
  PromptEnd end;                     // Of a conversation.
  std::vector<proto::Tile> tiles;
  TilePixels pixels;
};

// Whether the model is told of tools, and may call them.
bool OffersTools(const proto::Generate& request);

// The field that holds the prompt, for errors.
const char* PromptField(const proto::Generate& request);

// Reads neither the request's id, nor its sampling, nor what it resumes. Throws an Error, usually a
// RequestError.
TokenizedPrompt TokenizePrompt(const proto::Generate& request, const ModelText& model,
                               const proto::ModelLimits& limits);

}  // namespace sluice
