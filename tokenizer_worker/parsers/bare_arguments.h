#pragma once

#include <string>
#include <string_view>

#include "tokenizer_worker/parsers/parser.h"
#include "tokenizer_worker/parsers/tool_schema.h"

namespace sluice {

// Reports a call's arguments as JSON, for a syntax in which each value is bare text. A value
// streams once it can only be a string. Others are checked before they are sent.
class BareArguments {
 public:
  // What the markup says of a value. The schema decides the rest, and overrules a slip.
  enum class Said { kNothing, kString, kJson };

  explicit BareArguments(const ParserSetup& setup)
      : output_(&setup.output), exact_(setup.rules.checked_calls) {}

  void StartValue(std::string_view key, const ValueTypes& types, Said said = Said::kNothing);
  void AddToValue(std::string_view text);
  // One that is `doubtful` is left out if it or its key is empty.
  void EndValue(bool doubtful = false);
  // Ends the object. What follows is another call's.
  void Close();

  bool empty() const { return empty_; }

 private:
  bool OnlyString() const { return types_ == ValueTypes{.string = true, .null = types_.null}; }
  std::optional<std::string> JsonOf(std::string_view text) const;
  void WriteKey();

  ParsedOutput* output_;
  bool exact_;
  bool empty_ = true;
  std::string key_;
  ValueTypes types_;
  Said said_ = Said::kNothing;
  std::string unsent_;
  bool streaming_ = false;
};

}  // namespace sluice
