#pragma once

#include <string>

#include "tokenizer_worker/parsers/call_reader.h"

namespace sluice {

// Reads {"name": ..., "arguments": {...}}, with its members in any order and "parameters" as
// another word for "arguments". These pass as they were written, but that control characters in
// strings are escaped.
class JsonCallReader : public CallReader {
 public:
  // If there are `tools`, an object that names none of them is no call.
  JsonCallReader(ParsedOutput& output, const json::array* tools)
      : CallReader(output), tools_(tools) {}

  bool Step(char c) override;
  void Finish(bool cut) override;

  // It has read a key that calls have.
  bool plausible() const { return !key_.empty(); }

 private:
  enum class State { kBeforeObject, kBeforeKey, kKey, kBeforeValue, kValue, kEnded };

  bool Scan(char c);
  bool EndKey();
  bool EndValue();
  bool Close();
  bool InArguments() const;
  void WriteArguments(std::string_view text);

  const json::array* tools_;
  State state_ = State::kBeforeObject;
  std::string key_;
  std::string token_;            // The key or value being read, less what has been reported.
  std::string early_arguments_;  // Those that came before the name.
  bool has_arguments_ = false;
  bool streaming_ = false;  // The value being read is the arguments' object.
  size_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace sluice
