#include "tokenizer_worker/jinja/interpreter.h"

#include "common/error.h"
#include "tokenizer_worker/jinja/access.h"
#include "tokenizer_worker/jinja/filters.h"
#include "tokenizer_worker/jinja/objects.h"
#include "tokenizer_worker/jinja/print.h"

namespace sluice::jinja {
namespace {

// The variables of the template, of a macro call or of one turn of a loop. It lives on the stack.
class Scope {
 public:
  explicit Scope(const Scope* outer) : outer_(outer) {}
  Scope(const Scope* outer, const Block& block) : outer_(outer) {
    for (const Text& name : block.starts_undefined) Set(name, Undefined{name});
  }

  void Set(const Text& name, Value value) { variables_.Set(name, std::move(value)); }

  const Value* Find(std::string_view name) const {
    for (const Scope* scope = this; scope; scope = scope->outer_) {
      SpendSteps(1);
      if (const Value* value = scope->variables_.Find(name)) return value;
    }
    return nullptr;
  }

  // For a macro, which may outlive the scope that defined it.
  std::weak_ptr<const Scope*> Handle() {
    if (!handle_) handle_ = std::make_shared<const Scope*>(this);
    return handle_;
  }

 private:
  const Scope* outer_;
  Dict variables_;
  std::shared_ptr<const Scope*> handle_;
};

enum class Flow { kNext, kBreak, kContinue };

class Interpreter {
 public:
  Interpreter(const Dict& variables, int& line) : variables_(variables), line_(line) {}

  // The text that `block` writes, in a scope of its own.
  Text Capture(const Block& block, const Scope* outer) {
    Scope scope(outer, block);
    Text out;
    Run(block, scope, out);
    return out;
  }

 private:
  Flow Run(const Block& block, Scope& scope, Text& out) {
    const Descent descent(depth_, kMaxRunDepth, "calls and blocks");
    for (const Statement& statement : block.statements) {
      if (const Flow flow = Run(statement, scope, out); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow Run(const Statement& statement, Scope& scope, Text& out) {
    line_ = statement.value.line;
    const Value value = Evaluate(statement.value, scope);
    switch (statement.kind) {
      case Statement::kOutput:
        out += Str(value);
        break;
      case Statement::kSet:
        Assign(statement.target, value, scope);
        break;
      case Statement::kIf:
        return Run(value.Truthy() ? statement.body : statement.otherwise, scope, out);
      case Statement::kFor:
        return RunLoop(statement, value, scope, out);
      case Statement::kWith: {
        Scope inner(&scope, statement.body);
        Assign(statement.target, value, inner);
        return Run(statement.body, inner, out);
      }
      case Statement::kBreak:
        return Flow::kBreak;
      case Statement::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  Flow RunLoop(const Statement& statement, const Value& iterable, Scope& scope, Text& out) {
    Iterator iterator(iterable);
    const auto loop =
        std::make_shared<Loop>([&] { return NextAdmitted(statement, iterator, scope); });
    // Jinja runs `else` unless some turn reached the end of the body.
    bool completed_a_turn = false;
    try {
      while (const std::optional<Value> item = loop->Advance()) {
        Scope turn(&scope, statement.body);
        turn.Set(loop_name_, std::shared_ptr<Object>(loop));
        Assign(statement.target, *item, turn);
        const Flow flow = Run(statement.body, turn, out);
        if (flow == Flow::kBreak) break;
        completed_a_turn = completed_a_turn || flow == Flow::kNext;
      }
    } catch (...) {
      loop->Finish();  // Its items may hold the loop itself.
      throw;
    }
    loop->Finish();
    if (completed_a_turn) return Flow::kNext;
    Scope inner(&scope, statement.otherwise);
    return Run(statement.otherwise, inner, out);
  }

  std::optional<Value> NextAdmitted(const Statement& loop, Iterator& iterator, const Scope& scope) {
    for (;;) {
      std::optional<Value> item = iterator.Next();
      if (!item || !loop.condition) return item;
      Scope inner(&scope);
      Assign(loop.target, *item, inner);
      if (Evaluate(*loop.condition, inner).Truthy()) return item;
    }
  }

  void Assign(const Expression& target, const Value& value, Scope& scope) {
    line_ = target.line;
    if (target.kind == Expression::kVariable) {
      scope.Set(target.name, value);
    } else if (target.kind == Expression::kAttribute) {
      const Value owner = Evaluate(target.operands[0], scope);
      auto* space = dynamic_cast<Namespace*>(owner.object());
      if (!space) throw Error("only the attributes of a namespace() can be set");
      space->Set(target.name, value);
    } else {
      const Values parts = Collect(value);
      if (parts.size() != target.operands.size()) {
        throw Error("cannot unpack {} values into {}", parts.size(), target.operands.size());
      }
      for (size_t i = 0; i < parts.size(); ++i) Assign(target.operands[i], parts[i], scope);
    }
  }

  // Leaves `line_` as it was, so that a failing operation is blamed and not its last operand.
  Value Evaluate(const Expression& expression, Scope& scope) {
    const int outer_line = std::exchange(line_, expression.line);
    const Descent descent(depth_, kMaxRunDepth, "calls and blocks");
    SpendSteps(1);
    Value value = Compute(expression, scope);
    line_ = outer_line;
    return value;
  }

  Value Compute(const Expression& expression, Scope& scope) {
    const auto operand = [&](size_t i) { return Evaluate(expression.operands[i], scope); };
    switch (expression.kind) {
      case Expression::kLiteral:
        return expression.value;
      case Expression::kVariable:
        return LookUp(expression.name, scope);
      case Expression::kAttribute:
        return GetAttribute(operand(0), expression.name);
      case Expression::kCall:
      case Expression::kFilter:
      case Expression::kTest:
        return Invoke(expression, scope);
      case Expression::kNot:
        return !operand(0).Truthy();
      case Expression::kNegative:
        return Negate(operand(0));
      case Expression::kPositive:
        return Negate(Negate(operand(0)));
      case Expression::kAnd:
      case Expression::kOr: {
        Value left = operand(0);
        if (left.Truthy() == (expression.kind == Expression::kOr)) return left;
        return operand(1);
      }
      case Expression::kChain:
        return EvaluateChain(expression, scope);
      case Expression::kConditional:
        return operand(operand(1).Truthy() ? 0 : 2);
      case Expression::kCapture:
        return Capture(*expression.body, &scope);
      case Expression::kMacro:
        return MakeFunction([this, &expression, handle = scope.Handle()](Arguments& args) {
          if (handle.expired()) throw Error("calling a macro outside its scope is not supported");
          return CallMacro(expression, **handle.lock(), args);
        });
      default:
        return Combine(expression, scope);
    }
  }

  // The expressions that need the values of all their operands, and nothing else.
  Value Combine(const Expression& expression, Scope& scope) {
    Values values;
    values.reserve(expression.operands.size());
    for (const Expression& operand : expression.operands)
      values.push_back(Evaluate(operand, scope));
    switch (expression.kind) {
      case Expression::kItem:
        return GetItem(values[0], values[1]);
      case Expression::kSlice:
        return GetSlice(values[0], values[1], values[2], values[3]);
      case Expression::kList:
        return MakeList(std::move(values));
      case Expression::kTuple:
        return MakeTuple(std::move(values));
      default: {
        auto dict = std::make_shared<Dict>();
        for (size_t i = 0; i < values.size(); i += 2) dict->Set(values[i], values[i + 1]);
        return dict;
      }
    }
  }

  Value LookUp(const Text& name, const Scope& scope) const {
    const Value* value = scope.Find(name.view());
    if (!value) value = variables_.Find(name.view());
    if (!value) value = globals_.functions().Find(name.view());
    return value ? *value : Undefined{name};
  }

  // `a + b - c` folds from the left, while `a < b < c` compares each neighbouring pair.
  Value EvaluateChain(const Expression& chain, Scope& scope) {
    const bool compares = chain.operators[0] >= Operator::kEqual;
    Value left = Evaluate(chain.operands[0], scope);
    for (size_t i = 0; i < chain.operators.size(); ++i) {
      Value right = Evaluate(chain.operands[i + 1], scope);
      Value result = Apply(chain.operators[i], left, right);
      if (compares && !result.Truthy()) return false;
      left = std::move(compares ? right : result);
    }
    return compares ? true : left;
  }

  Value Invoke(const Expression& call, Scope& scope) {
    const Value subject = Evaluate(call.operands[0], scope);
    Arguments args = EvaluateArguments(call, scope);
    const std::string_view name = call.name.view();
    if (call.kind == Expression::kFilter) return ApplyFilter(name, subject, std::move(args));
    if (call.kind == Expression::kTest) return ApplyTest(name, subject, std::move(args));
    subject.RequireDefined();
    if (!subject.object()) throw Error("a value of type {} cannot be called", subject.TypeName());
    Value result = subject.object()->Call(args);
    args.RefuseLeftovers(call.operands[0].name.view());
    return result;
  }

  Arguments EvaluateArguments(const Expression& call, Scope& scope) {
    Arguments args;
    for (size_t i = 0; i < call.labels.size(); ++i) {
      Value value = Evaluate(call.operands[i + 1], scope);
      const Text& label = call.labels[i];
      if (label.empty()) {
        args.Add(std::move(value));
      } else if (label.view() == "*") {
        for (Value& item : Collect(value)) args.Add(std::move(item));
      } else if (label.view() == "**") {
        if (!value.dict()) throw Error("'**' needs a dict, not a {}", value.TypeName());
        for (const auto& [key, item] : value.dict()->entries()) args.Add(key.AsText(), item);
      } else {
        args.Add(label, std::move(value));
      }
    }
    return args;
  }

  Value CallMacro(const Expression& macro, const Scope& definer, Arguments& args) {
    Scope scope(&definer, *macro.body);
    BindParameters(macro, args, scope);
    if (macro.uses_caller) {
      const Text name("caller");
      scope.Set(name, args.TakeKeyword(name.view()).value_or(Undefined{name}));
    }
    if (macro.uses_varargs) scope.Set(Text("varargs"), MakeTuple(args.TakePositional()));
    if (macro.uses_kwargs) {
      auto rest = std::make_shared<Dict>();
      for (const auto& [name, value] : args.TakeKeywords()) rest->Set(name, value);
      scope.Set(Text("kwargs"), rest);
    }
    args.RefuseLeftovers(macro.name.view());
    Text out;
    Run(*macro.body, scope, out);
    return out;
  }

  // Defaults come last, as they may read any parameter that was given.
  void BindParameters(const Expression& macro, Arguments& args, Scope& scope) {
    const size_t first_default = macro.labels.size() - macro.operands.size();
    std::vector<size_t> defaulted;
    for (size_t i = 0; i < macro.labels.size(); ++i) {
      const Text& name = macro.labels[i];
      const std::optional<Value> given = args.TakeIfGiven(name.view());
      if (!given && i >= first_default) defaulted.push_back(i);
      scope.Set(name, given.value_or(Undefined{name}));
    }
    for (const size_t i : defaulted) {
      scope.Set(macro.labels[i], Evaluate(macro.operands[i - first_default], scope));
    }
  }

  const Dict& variables_;
  int& line_;
  const Text loop_name_{"loop"};
  Globals globals_;
  int depth_ = 0;
};

}  // namespace

Text Interpret(const Program& program, const Dict& variables, int& line) {
  return Interpreter(variables, line).Capture(program.root, nullptr);
}

}  // namespace sluice::jinja
