#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer_worker/jinja/operators.h"
#include "tokenizer_worker/jinja/value.h"

// The tree of a parsed template. It is no deeper than a small multiple of kMaxSyntaxDepth.
namespace sluice::jinja {

struct Statement;

struct Block {
  std::vector<Statement> statements;
  // If the block is a scope: the names that are undefined on entry, whatever the variables given to
  // the template. See ResolveScopes.
  std::vector<Text> starts_undefined;
};

struct Expression {
  enum Kind {
    kLiteral,      // `value`
    kVariable,     // `name`
    kList,         // [operands...]
    kTuple,        // (operands...)
    kDict,         // {operands[0]: operands[1], ...}
    kAttribute,    // operands[0].name
    kItem,         // operands[0][operands[1]]
    kSlice,        // operands[0][operands[1]:operands[2]:operands[3]]
    kCall,         // operands[0](the other operands)
    kFilter,       // operands[0] | name(the other operands)
    kTest,         // operands[0] is name(the other operands)
    kNot,          // not operands[0]
    kNegative,     // -operands[0]
    kPositive,     // +operands[0]
    kAnd,          // operands[0] and operands[1]
    kOr,           // operands[0] or operands[1]
    kChain,        // operands[0] operators[0] operands[1] ..., all of one precedence
    kConditional,  // operands[0] if operands[1] else operands[2]
    kCapture,      // The text that `body` writes.
    kMacro,        // Takes the parameters `labels`, the last with the defaults `operands`.
  };

  Kind kind = kLiteral;
  int line = 0;
  int depth = 1;
  Text name;
  Value value;
  std::vector<Expression> operands;
  std::vector<Operator> operators;
  // Of a call, one for each argument: its keyword, "*", "**", or nothing if it is positional.
  std::vector<Text> labels;
  std::unique_ptr<Block> body;
  // Of a macro: it accepts these three only if its body mentions them.
  bool uses_varargs = false;
  bool uses_kwargs = false;
  bool uses_caller = false;
};

// The other tags reduce to these. A macro sets its name to a kMacro, and `call` passes one as
// `caller`. The block form of `set`, `filter` and `generation` set or write a kCapture.
struct Statement {
  enum Kind {
    kOutput,  // {{ value }}, or plain text
    kSet,     // set target = value
    kIf,      // if value: body, else: otherwise
    kFor,     // for target in value if condition: body, else: otherwise
    kWith,    // with target = value: body
    kBreak,
    kContinue,
  };

  Kind kind = kOutput;
  Expression target;  // A kVariable, a kAttribute of one, or a kTuple of targets.
  Expression value;
  std::optional<Expression> condition;
  Block body;
  Block otherwise;
};

struct Program {
  Block root;
};

}  // namespace sluice::jinja
