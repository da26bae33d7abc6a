#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace sluice::frontend {

// Why a request was refused or failed. Each dialect gives it its own shape.
class ApiError : public std::runtime_error {
 public:
  ApiError(int status, std::string code, const std::string& message, std::string field = "")
      : std::runtime_error(message),
        status_(status),
        code_(std::move(code)),
        field_(std::move(field)) {}

  int status() const { return status_; }
  const std::string& code() const { return code_; }
  // The request field at fault, or empty.
  const std::string& field() const { return field_; }
  // Whether the same request may succeed a moment later.
  bool temporary() const { return status_ == 429 || status_ == 503; }

 private:
  int status_;
  std::string code_;
  std::string field_;
};

}  // namespace sluice::frontend
