#pragma once

#include <string_view>

#include "tokenizer_worker/parsers/parser.h"

namespace sluice {

// Reads what may be one tool call, a byte at a time, and reports it as it goes.
class CallReader {
 public:
  explicit CallReader(ParsedOutput& output) : output_(&output) {}
  virtual ~CallReader() = default;

  // False if `c` is not its own: the call has ended or, unless it has started, was none.
  virtual bool Step(char c) = 0;
  // The reply ends inside a call that has started.
  virtual void Finish(bool cut) = 0;

  // Its name has been reported, so there is no way back.
  bool started() const { return started_; }

 protected:
  void Start(std::string_view name) {
    started_ = true;
    output_->Add(Part::Kind::kToolName, name);
  }
  void Write(std::string_view arguments) { output_->Add(Part::Kind::kArguments, arguments); }
  void End() { output_->EndCall(); }

 private:
  ParsedOutput* output_;
  bool started_ = false;
};

}  // namespace sluice
