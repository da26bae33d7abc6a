#pragma once

#include <string>
#include <utility>

#include "common/error.h"
#include "proto/generation.pb.h"

namespace sluice {

// Why one request is refused. Any other Error while admitting it is an INVALID_REQUEST too, but
// names no field.
class RequestError : public Error {
 public:
  template <class... Args>
  RequestError(proto::Failure::Kind kind, std::string field, fmt::format_string<Args...> format,
               Args&&... args)
      : Error(format, std::forward<Args>(args)...), kind_(kind), field_(std::move(field)) {}

  proto::Failure::Kind kind() const { return kind_; }
  const std::string& field() const { return field_; }
  // As in proto::Failure.
  uint32_t prompt_tokens() const { return prompt_tokens_; }

  template <class... Args>
  static RequestError LongPrompt(const char* field, uint32_t prompt_tokens,
                                 fmt::format_string<Args...> format, Args&&... args) {
    RequestError error(proto::Failure::CONTEXT_LENGTH, field, format, std::forward<Args>(args)...);
    error.prompt_tokens_ = prompt_tokens;
    return error;
  }

 private:
  proto::Failure::Kind kind_;
  std::string field_;
  uint32_t prompt_tokens_ = 0;
};

template <class... Args>
RequestError InvalidRequest(const char* field, fmt::format_string<Args...> format, Args&&... args) {
  return {proto::Failure::INVALID_REQUEST, field, format, std::forward<Args>(args)...};
}

}  // namespace sluice
