#include "tokenizer_worker/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "common/error.h"

namespace sluice::jinja {
namespace {

using enum Operator;

Int ParseInteger(std::string_view text) {
  const size_t prefix = text.size() > 1 ? std::string_view("bBoOxX").find(text[1]) : text.npos;
  const int base = prefix == text.npos ? 10 : prefix < 2 ? 2 : prefix < 4 ? 8 : 16;
  uint64_t number = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data() + (base == 10 ? 0 : 2), end, number, base);
  if (result.ec != std::errc() || result.ptr != end || (base == 10 && text[0] == '0' && number)) {
    throw Error("{} is not a valid integer of at most 64 bits", text);
  }
  return number;
}

}  // namespace

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::Next() {
  const Token& token = Peek();
  ++position_;
  line_ = token.line;
  return token;
}

bool ExpressionParser::At(std::string_view word, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == Token::kName || token.kind == Token::kSymbol) && token.text == word;
}

bool ExpressionParser::Accept(std::string_view word) {
  if (!At(word)) return false;
  Next();
  return true;
}

void ExpressionParser::Expect(std::string_view word) {
  if (!Accept(word)) ThrowExpected(fmt::format("'{}'", word));
}

Text ExpressionParser::ExpectName() {
  if (Peek().kind != Token::kName) ThrowExpected("a name");
  return Text(Next().text);
}

void ExpressionParser::ThrowExpected(std::string_view what) const {
  line_ = Peek().line;
  if (Peek().kind == Token::kEnd) throw Error("expected {}, but the template ends", what);
  throw Error("expected {}, but found '{}'", what, Peek().text);
}

Expression ExpressionParser::MakeLiteral(Value value) const {
  return {.line = line_, .value = std::move(value)};
}

void ExpressionParser::Attach(Expression& parent, Expression operand) {
  if (operand.depth >= kMaxSyntaxDepth) {
    throw Error("expressions nest deeper than the limit of {} levels", kMaxSyntaxDepth);
  }
  parent.depth = std::max(parent.depth, operand.depth + 1);
  parent.operands.push_back(std::move(operand));
}

template <class ParseItem>
void ExpressionParser::ParseCommaList(std::string_view closing, ParseItem parse_item) {
  while (!Accept(closing)) {
    parse_item();
    if (!At(closing) && !Accept(",")) ThrowExpected(fmt::format("',' or '{}'", closing));
  }
}

Expression ExpressionParser::ParseTuple(bool conditional) {
  Expression first = conditional ? ParseExpression() : ParseOr();
  if (!At(",")) return first;
  Expression tuple = Make(Expression::kTuple, std::move(first));
  while (Accept(",") && !At(")") && !At("}}") && !At("%}")) {
    Attach(tuple, conditional ? ParseExpression() : ParseOr());
  }
  return tuple;
}

Expression ExpressionParser::ParseExpression() {
  const Descent descent(depth_, kMaxSyntaxDepth, "expressions");
  Expression result = ParseOr();
  while (Accept("if")) {
    result = Make(Expression::kConditional, std::move(result), ParseOr());
    Attach(result, Accept("else") ? ParseExpression() : MakeLiteral(Undefined{}));
  }
  return result;
}

Expression ExpressionParser::ParseOr() {
  Expression result = ParseAnd();
  while (Accept("or")) result = Make(Expression::kOr, std::move(result), ParseAnd());
  return result;
}

Expression ExpressionParser::ParseAnd() {
  Expression result = ParseNot();
  while (Accept("and")) result = Make(Expression::kAnd, std::move(result), ParseNot());
  return result;
}

Expression ExpressionParser::ParseNot() {
  if (!Accept("not")) return ParseComparison();
  const Descent descent(depth_, kMaxSyntaxDepth, "expressions");
  return Make(Expression::kNot, ParseNot());
}

Expression ExpressionParser::ParseChain(std::initializer_list<Operator> operators, Rule operand) {
  const auto find = [&] {
    return std::ranges::find_if(operators, [&](Operator op) {
      return op == kNotIn ? At("not") && At("in", 1) : At(Spelling(op));
    });
  };
  Expression result = (this->*operand)();
  if (find() == operators.end()) return result;
  result = Make(Expression::kChain, std::move(result));
  for (const Operator* op = find(); op != operators.end(); op = find()) {
    if (*op == kNotIn) Next();
    Next();
    result.operators.push_back(*op);
    Attach(result, (this->*operand)());
  }
  return result;
}

Expression ExpressionParser::ParseComparison() {
  return ParseChain(
      {kEqual, kNotEqual, kLess, kLessOrEqual, kGreater, kGreaterOrEqual, kIn, kNotIn},
      &ExpressionParser::ParseSum);
}

Expression ExpressionParser::ParseSum() {
  return ParseChain({kAdd, kSubtract}, &ExpressionParser::ParseConcatenation);
}

Expression ExpressionParser::ParseConcatenation() {
  return ParseChain({kConcatenate}, &ExpressionParser::ParseProduct);
}

Expression ExpressionParser::ParseProduct() {
  return ParseChain({kMultiply, kDivide, kFloorDivide, kModulo}, &ExpressionParser::ParsePower);
}

// Unlike Python's, it groups from the left.
Expression ExpressionParser::ParsePower() {
  return ParseChain({kPower}, &ExpressionParser::ParseFiltered);
}

Expression ExpressionParser::ParseFiltered() {
  Expression result = ParseUnary();
  for (;;) {
    if (Accept("|")) {
      result = ParseFilters(std::move(result));
    } else if (Accept("is")) {
      result = ParseTest(std::move(result));
    } else if (Accept("(")) {
      result = ParseCall(std::move(result));
    } else {
      return result;
    }
  }
}

Expression ExpressionParser::ParseUnary() {
  if (!At("-") && !At("+")) return ParsePostfix(ParsePrimary());
  const Descent descent(depth_, kMaxSyntaxDepth, "expressions");
  const auto kind = Next().text == "-" ? Expression::kNegative : Expression::kPositive;
  return Make(kind, ParseUnary());
}

Expression ExpressionParser::ParsePostfix(Expression subject) {
  for (;;) {
    if (Accept("[")) {
      subject = ParseSubscript(std::move(subject));
    } else if (Accept("(")) {
      subject = ParseCall(std::move(subject));
    } else if (!Accept(".")) {
      return subject;
    } else if (Peek().kind == Token::kInteger) {
      subject = Make(Expression::kItem, std::move(subject), ParsePrimary());
    } else {
      subject = Make(Expression::kAttribute, std::move(subject));
      subject.name = ExpectName();
    }
  }
}

Expression ExpressionParser::ParseSubscript(Expression subject) {
  const auto bound = [&] { return At(":") || At("]") ? MakeLiteral({}) : ParseExpression(); };
  Expression result = Make(Expression::kItem, std::move(subject));
  Attach(result, At(":") ? MakeLiteral({}) : ParseExpression());
  if (Accept(":")) {
    result.kind = Expression::kSlice;
    Attach(result, bound());
    Attach(result, Accept(":") ? bound() : MakeLiteral({}));
  }
  Expect("]");
  return result;
}

Expression ExpressionParser::ParseCall(Expression callee) {
  Expression call = Make(Expression::kCall, std::move(callee));
  ParseArguments(call);
  return call;
}

void ExpressionParser::ParseArguments(Expression& call) {
  ParseCommaList(")", [&] {
    Text label;
    if (At("*") || At("**")) {
      label = Text(Next().text);
    } else if (At("=", 1)) {
      label = ExpectName();
      Next();
    } else if (!call.labels.empty() && !call.labels.back().empty()) {
      ThrowExpected("a keyword argument");
    }
    call.labels.push_back(label);
    Attach(call, ParseExpression());
  });
}

Expression ExpressionParser::ParseFilters(Expression subject) {
  do {
    subject = Make(Expression::kFilter, std::move(subject));
    subject.name = ExpectName();
    if (Accept("(")) ParseArguments(subject);
  } while (Accept("|"));
  return subject;
}

Expression ExpressionParser::ParseTest(Expression subject) {
  const bool negated = Accept("not");
  Expression test = Make(Expression::kTest, std::move(subject));
  test.name = ExpectName();
  const bool at_value = At("[") || At("{") ||
                        (Peek().kind != Token::kSymbol && !At("else") && !At("or") && !At("and"));
  if (Accept("(")) {
    ParseArguments(test);
  } else if (at_value) {  // `is divisibleby 3`
    test.labels.emplace_back();
    Attach(test, ParsePostfix(ParsePrimary()));
  }
  return negated ? Make(Expression::kNot, std::move(test)) : std::move(test);
}

Expression ExpressionParser::ParsePrimary() {
  switch (Peek().kind) {
    case Token::kName:
      return ParseName();
    case Token::kInteger:
      return MakeLiteral(ParseInteger(Next().text));
    case Token::kFloat:
      return MakeLiteral(std::strtod(Next().text.c_str(), nullptr));
    case Token::kString: {
      std::string text;
      while (Peek().kind == Token::kString) text += Next().text;
      return MakeLiteral(Text(text));
    }
    default:
      return ParseBrackets();
  }
}

Expression ExpressionParser::ParseName() {
  if (Accept("true") || Accept("True")) return MakeLiteral(true);
  if (Accept("false") || Accept("False")) return MakeLiteral(false);
  if (Accept("none") || Accept("None")) return MakeLiteral({});
  ++mentions_[Peek().text];
  const Text name = ExpectName();
  return {.kind = Expression::kVariable, .line = line_, .name = name};
}

Expression ExpressionParser::ParseBrackets() {
  Expression result;
  if (Accept("(")) {
    result = At(")") ? Make(Expression::kTuple) : ParseTuple();
    Expect(")");
  } else if (Accept("[")) {
    result = Make(Expression::kList);
    ParseCommaList("]", [&] { Attach(result, ParseExpression()); });
  } else if (Accept("{")) {
    result = Make(Expression::kDict);
    ParseCommaList("}", [&] {
      Attach(result, ParseExpression());
      Expect(":");
      Attach(result, ParseExpression());
    });
  } else {
    ThrowExpected("an expression");
  }
  return result;
}

}  // namespace sluice::jinja
