// Calls in which tags of a family's own stand around each argument's bare text.
#pragma once

#include <memory>
#include <string_view>

#include "tokenizer_worker/parsers/bare_arguments.h"
#include "tokenizer_worker/parsers/call_reader.h"

namespace sluice {

// What a syntax means by text that starts with '<'.
struct CallElement {
  enum class Kind {
    kText,
    kList,       // Opens a list of calls.
    kCall,       // Opens a call, perhaps with its `name`.
    kWholeCall,  // With its `name` and no arguments.
    kCallEnd,    // Or the list's.
    kParameter,  // Opens a value, with its key as `name`.
    kKey,        // These three are for a key that is an element of its own.
    kKeyEnd,
    kValue,
    kValueEnd,
  };

  Kind kind = Kind::kText;
  std::string_view name;
  BareArguments::Said said = BareArguments::Said::kNothing;
};

using ReadElement = CallElement (*)(std::string_view tag);

// Reads from a call's bare name, or from the tag that names it or opens its list. The call starts
// with the tag that follows the name. Nothing in a value is escaped, so its closing tag ends it
// only if the reply's end or a tag of the next argument or call, or of the call's end, comes next.
std::unique_ptr<CallReader> MakeElementCallReader(const ParserSetup& setup, ReadElement read);

}  // namespace sluice
