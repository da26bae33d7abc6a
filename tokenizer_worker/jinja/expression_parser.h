#pragma once

#include <initializer_list>
#include <map>
#include <string_view>
#include <vector>

#include "tokenizer_worker/jinja/lexer.h"
#include "tokenizer_worker/jinja/syntax.h"

namespace sluice::jinja {

// A cursor over tokens that reads expressions by recursive descent, with Jinja's precedences.
class ExpressionParser {
 public:
  // Keeps `line` current, for the message of an Error.
  ExpressionParser(std::vector<Token> tokens, int& line)
      : tokens_(std::move(tokens)), line_(line) {}

  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();
  // `word` is a name or a symbol.
  bool At(std::string_view word, size_t ahead = 0) const;
  bool Accept(std::string_view word);
  void Expect(std::string_view word);
  Text ExpectName();
  [[noreturn]] void ThrowExpected(std::string_view what) const;

  Expression Make(Expression::Kind kind) const { return {.kind = kind, .line = line_}; }
  Expression MakeLiteral(Value value) const;
  // Appends an operand, and throws an Error if that makes `parent` too deep.
  static void Attach(Expression& parent, Expression operand);

  Expression ParseExpression();
  // One expression, or several with commas as a tuple. Without `conditional`, it stops at an `if`.
  Expression ParseTuple(bool conditional = true);
  // Reads "name(arguments) | name ...".
  Expression ParseFilters(Expression subject);

  // How often the variable `name` has been read so far.
  int Mentions(std::string_view name) { return mentions_[name]; }

 private:
  using Rule = Expression (ExpressionParser::*)();

  template <class... Operands>
  Expression Make(Expression::Kind kind, Operands... operands) const {
    Expression expression = Make(kind);
    (Attach(expression, std::move(operands)), ...);
    return expression;
  }

  // Calls `parse_item` for each item up to `closing`, and moves past that.
  template <class ParseItem>
  void ParseCommaList(std::string_view closing, ParseItem parse_item);

  Expression ParseOr();
  Expression ParseAnd();
  Expression ParseNot();
  Expression ParseChain(std::initializer_list<Operator> operators, Rule operand);
  Expression ParseComparison();
  Expression ParseSum();
  Expression ParseConcatenation();
  Expression ParseProduct();
  Expression ParsePower();
  Expression ParseFiltered();
  Expression ParseUnary();
  Expression ParsePostfix(Expression subject);
  Expression ParseSubscript(Expression subject);
  Expression ParseCall(Expression callee);
  void ParseArguments(Expression& call);
  Expression ParseTest(Expression subject);
  Expression ParsePrimary();
  Expression ParseName();
  Expression ParseBrackets();

  std::vector<Token> tokens_;
  int& line_;
  size_t position_ = 0;
  int depth_ = 0;
  std::map<std::string_view, int> mentions_;
};

}  // namespace sluice::jinja
