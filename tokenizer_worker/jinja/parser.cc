#include "tokenizer_worker/jinja/parser.h"

#include <algorithm>

#include "common/error.h"
#include "tokenizer_worker/jinja/expression_parser.h"
#include "tokenizer_worker/jinja/scoping.h"

namespace sluice::jinja {
namespace {

class StatementParser {
 public:
  StatementParser(std::string_view source, int& line) : in_(Tokenize(source, line), line) {}

  // Reads up to a tag named in `ends`, and stops at that name. With no `ends`, reads everything.
  Block ParseBlock(std::initializer_list<std::string_view> ends) {
    const Descent descent(depth_, kMaxSyntaxDepth, "blocks");
    Block block;
    while (in_.Peek().kind != Token::kEnd) {
      if (in_.Peek().kind == Token::kData) {
        block.statements.push_back({.value = in_.MakeLiteral(Text(in_.Next().text))});
      } else if (in_.Accept("{{")) {
        block.statements.push_back({.value = in_.ParseTuple()});
        in_.Expect("}}");
      } else {
        in_.Expect("{%");
        if (std::ranges::any_of(ends, [&](std::string_view end) { return in_.At(end); })) {
          return block;
        }
        block.statements.push_back(ParseTag());
        in_.Expect("%}");
      }
    }
    if (ends.size() > 0) in_.ThrowExpected(fmt::format("'{}'", *ends.begin()));
    return block;
  }

 private:
  Statement ParseTag() {
    if (in_.Accept("if")) return ParseIf();
    if (in_.Accept("for")) return ParseFor();
    if (in_.Accept("set")) return ParseSet();
    if (in_.Accept("with")) return ParseWith();
    if (in_.Accept("macro")) return ParseMacro();
    if (in_.Accept("call")) return ParseCallBlock();
    if (in_.Accept("filter")) return {.value = ParseCapture("endfilter", /*filtered=*/true)};
    if (in_.Accept("generation")) return {.value = ParseCapture("endgeneration", false)};
    const Text name = in_.ExpectName();
    const std::string_view tag = name.view();
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) throw Error("'{}' is not directly within a loop", tag);
      return {.kind = tag == "break" ? Statement::kBreak : Statement::kContinue,
              .value = in_.MakeLiteral({})};
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") {
      throw Error("'{}' does not match the block that is open", tag);
    }
    throw Error("the tag '{}' is not supported", tag);
  }

  // Reads the end of the opening tag, and then as ParseBlock.
  Block ParseBody(std::initializer_list<std::string_view> ends, bool in_loop) {
    in_.Accept(":");
    in_.Expect("%}");
    const bool outer = std::exchange(in_loop_, in_loop);
    Block body = ParseBlock(ends);
    in_loop_ = outer;
    return body;
  }

  Block ParseBodyThrough(std::string_view end, bool in_loop) {
    Block body = ParseBody({end}, in_loop);
    in_.Next();
    return body;
  }

  Statement ParseIf() {
    Statement statement{.kind = Statement::kIf, .value = in_.ParseTuple(/*conditional=*/false)};
    statement.body = ParseBody({"endif", "elif", "else"}, in_loop_);
    const std::string_view next = in_.Next().text;
    if (next == "elif") {
      const Descent descent(depth_, kMaxSyntaxDepth, "blocks");
      statement.otherwise.statements.push_back(ParseIf());
    } else if (next == "else") {
      statement.otherwise = ParseBodyThrough("endif", in_loop_);
    }
    return statement;
  }

  Statement ParseFor() {
    Statement statement{.kind = Statement::kFor, .target = ParseTargets()};
    in_.Expect("in");
    statement.value = in_.ParseTuple(/*conditional=*/false);
    if (in_.Accept("if")) statement.condition = in_.ParseExpression();
    if (in_.Accept("recursive")) throw Error("recursive loops are not supported: use a macro");
    statement.body = ParseBody({"endfor", "else"}, /*in_loop=*/true);
    if (in_.Next().text == "else") statement.otherwise = ParseBodyThrough("endfor", in_loop_);
    return statement;
  }

  Statement ParseSet() {
    Statement statement{.kind = Statement::kSet, .target = ParseTargets()};
    statement.value = in_.Accept("=") ? in_.ParseTuple() : ParseCapture("endset", in_.Accept("|"));
    return statement;
  }

  Statement ParseWith() {
    Statement statement{.kind = Statement::kWith,
                        .target = in_.Make(Expression::kTuple),
                        .value = in_.Make(Expression::kTuple)};
    while (!in_.At("%}")) {
      if (!statement.target.operands.empty()) in_.Expect(",");
      ExpressionParser::Attach(statement.target, ParseTargets());
      in_.Expect("=");
      ExpressionParser::Attach(statement.value, in_.ParseExpression());
    }
    statement.body = ParseBodyThrough("endwith", in_loop_);
    return statement;
  }

  Expression ParseTargets() {
    const Descent descent(depth_, kMaxSyntaxDepth, "targets");
    Expression tuple = in_.Make(Expression::kTuple);
    ExpressionParser::Attach(tuple, ParseTarget());
    if (!in_.At(",")) return std::move(tuple.operands[0]);
    while (in_.Accept(",") && !in_.At(")")) ExpressionParser::Attach(tuple, ParseTarget());
    return tuple;
  }

  Expression ParseTarget() {
    if (in_.Accept("(")) {
      Expression inner = ParseTargets();
      in_.Expect(")");
      return inner;
    }
    Expression variable = ParseVariable();
    if (!in_.Accept(".")) return variable;
    Expression attribute = in_.Make(Expression::kAttribute);
    attribute.name = in_.ExpectName();
    ExpressionParser::Attach(attribute, std::move(variable));
    return attribute;
  }

  Expression ParseVariable() {
    Expression variable = in_.Make(Expression::kVariable);
    variable.name = in_.ExpectName();
    return variable;
  }

  // Reads any filters and then the body, to which they apply.
  Expression ParseCapture(std::string_view end, bool filtered) {
    Expression result = in_.Make(Expression::kCapture);
    result.body = std::make_unique<Block>();
    Block& body = *result.body;
    if (filtered) result = in_.ParseFilters(std::move(result));
    const int levels = result.depth;  // The body lies below all the filters.
    depth_ += levels;
    body = ParseBodyThrough(end, /*in_loop=*/false);
    depth_ -= levels;
    return result;
  }

  Statement ParseMacro() {
    Statement statement{.kind = Statement::kSet, .target = ParseVariable()};
    statement.value = in_.Make(Expression::kMacro);
    statement.value.name = statement.target.name;
    ParseParameters(statement.value);
    ParseMacroBody(statement.value, "endmacro");
    return statement;
  }

  Statement ParseCallBlock() {
    Expression caller = in_.Make(Expression::kMacro);
    caller.name = Text("caller");
    if (in_.At("(")) ParseParameters(caller);
    Expression call = in_.ParseExpression();
    if (call.kind != Expression::kCall) throw Error("'call' must be followed by a call");
    ParseMacroBody(caller, "endcall");
    call.labels.push_back(caller.name);
    ExpressionParser::Attach(call, std::move(caller));
    return {.value = std::move(call)};
  }

  void ParseParameters(Expression& macro) {
    in_.Expect("(");
    while (!in_.Accept(")")) {
      if (!macro.labels.empty()) in_.Expect(",");
      macro.labels.push_back(in_.ExpectName());
      if (in_.Accept("=")) {
        ExpressionParser::Attach(macro, in_.ParseExpression());
      } else if (!macro.operands.empty()) {
        throw Error("the parameter '{}' needs a default", macro.labels.back().view());
      }
    }
  }

  void ParseMacroBody(Expression& macro, std::string_view end) {
    const int varargs = in_.Mentions("varargs");
    const int kwargs = in_.Mentions("kwargs");
    const int caller = in_.Mentions("caller");
    macro.body = std::make_unique<Block>(ParseBodyThrough(end, /*in_loop=*/false));
    const auto uses = [&](std::string_view name, int before) {
      return in_.Mentions(name) > before &&
             std::ranges::count(macro.labels, name, &Text::view) == 0;
    };
    macro.uses_varargs = uses("varargs", varargs);
    macro.uses_kwargs = uses("kwargs", kwargs);
    macro.uses_caller = uses("caller", caller);
  }

  ExpressionParser in_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Program Parse(std::string_view source, int& line) {
  Program program{StatementParser(source, line).ParseBlock({})};
  ResolveScopes(program.root);
  return program;
}

}  // namespace sluice::jinja
