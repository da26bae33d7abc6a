#pragma once

#include "frontend/fields/field.h"
#include "proto/conversation.pb.h"

namespace sluice::frontend {

// Whether the part is an image of one of the dialects. Each takes the others' too.
bool IsImage(const Field& part);

// Without its place in a message. Neither the file nor the URL is looked into, and the media type
// counts for nothing. Throws an ApiError.
proto::Image ParseImage(const Field& part);

}  // namespace sluice::frontend
