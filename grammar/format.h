#pragma once

#include <span>
#include <string>

#include "common/error.h"
#include "grammar/automaton/automaton.h"
#include "proto/sequence.pb.h"

namespace sluice {

// Why a request's schema or grammar cannot be enforced.
class SchemaError : public Error {
 public:
  SchemaError(const std::string& field, std::string_view reason)
      : Error("`{}` cannot be enforced: {}", field, reason), field_(field) {}

  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

// The replies that a constraint's format allows. Besides the nodes of a structural tag it has:
//
//   {"type": "reply_grammar"}          Text that fits constraint.grammar(). It does not start with
//       the node's "reasoning_opening", after which a parser would take it for reasoning.
//   {"type": "schema", "index": N}     JSON that fits constraint.schemas(N).
//   {"type": "arguments", "index": N}  Likewise, and an object. With "tags": {"key_open",
//       "key_close", "value_close", "reserved"} it is written as those three strings around each
//       property's name and value. A string is then bare text, and holds no match of the pattern
//       `reserved`, if there is one, even with `key_close` before it. Where the tags say a value's
//       type, `key_close` is an object with a string for each of JSON's six types, or for some and
//       "other". With "quote" it is JSON with bare keys, whose strings are bare text between two of
//       those.
//
// `pieces` are as TokenTrie gives them. Throws a SchemaError.
Term ReadFormat(const proto::Constraint& constraint, std::span<const std::string> pieces,
                Automaton& automaton);

}  // namespace sluice
