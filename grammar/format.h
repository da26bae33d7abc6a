#pragma once

#include <string>

#include "common/error.h"
#include "proto/sequence.pb.h"

namespace sluice {

// As in proto::Vocabulary.
constexpr char kSpecialTokenMark = '\x01';

// Why a request's schema cannot be enforced.
class SchemaError : public Error {
 public:
  SchemaError(const std::string& field, std::string_view reason)
      : Error("`{}` cannot be enforced: {}", field, reason), field_(field) {}

  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

// The XGrammar structural tag for a constraint, whose format has two kinds of node of its own:
//
//   {"type": "schema", "index": N}     JSON that fits constraint.schemas(N).
//   {"type": "arguments", "index": N}  Likewise, and an object. With "tags": {"key_open",
//       "key_close", "value_close", "reserved"} it is written as those three strings around each
//       property's name and value. A string is then bare text with none of `reserved` in it.
//
// Its "any_text" takes no special token. Throws a SchemaError.
std::string ExpandFormat(const proto::Constraint& constraint);

}  // namespace sluice
