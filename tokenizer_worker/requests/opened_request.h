#pragma once

#include <cstdint>
#include <exception>
#include <optional>

#include "tokenizer_worker/requests/reply.h"

namespace sluice {

// What admission leaves to the thread that streams: messages to send, and a reply to keep.
struct OpenedRequest {
  uint64_t request_id = 0;
  proto::Events events;        // Its first ones. With no reply, they are all that it gets.
  std::optional<Reply> reply;  // If the rank has work to do,
  proto::Submit submit;        // which is this.
  TilePixels pixels;
};

OpenedRequest OpenRequest(const proto::Generate& request, Admitted admitted,
                          const ModelText& model);

OpenedRequest RefuseRequest(uint64_t request_id, const std::exception& error);

}  // namespace sluice
