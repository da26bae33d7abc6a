#include "tokenizer_worker/jinja/scoping.h"

#include <list>
#include <set>

namespace sluice::jinja {
namespace {

class ScopeResolver {
 public:
  ScopeResolver(Block& block, const ScopeResolver* outer) : block_(block), outer_(outer) {}

  // Inner scopes come last, because they see all that this one mentions, even after them.
  void Resolve() {
    Visit(block_, /*conditional=*/false);
    for (ScopeResolver& inner : inner_) inner.Resolve();
  }

 private:
  ScopeResolver& AddInner(Block& block) { return inner_.emplace_back(block, this); }

  bool Mentions(std::string_view name) const {
    return names_.contains(name) || (outer_ && outer_->Mentions(name));
  }

  void Visit(Block& block, bool conditional) {
    for (Statement& statement : block.statements) {
      Read(statement.value);
      if (statement.kind == Statement::kSet) {
        Write(statement.target, conditional);
      } else if (statement.kind == Statement::kIf) {
        Visit(statement.body, /*conditional=*/true);
        Visit(statement.otherwise, /*conditional=*/true);
      } else if (statement.kind == Statement::kFor || statement.kind == Statement::kWith) {
        AddInner(statement.body).Read(statement.target);
        AddInner(statement.otherwise);
      }
    }
  }

  void Read(const Expression& expression) {
    if (expression.kind == Expression::kVariable) names_.insert(expression.name.view());
    ScopeResolver& scope = expression.body ? AddInner(*expression.body) : *this;
    if (expression.kind == Expression::kMacro) {
      for (const Text& parameter : expression.labels) scope.names_.insert(parameter.view());
    }
    for (const Expression& operand : expression.operands) scope.Read(operand);
  }

  void Write(const Expression& target, bool conditional) {
    if (target.kind == Expression::kTuple) {
      for (const Expression& part : target.operands) Write(part, conditional);
      return;
    }
    if (target.kind == Expression::kVariable && !conditional && !Mentions(target.name.view())) {
      block_.starts_undefined.push_back(target.name);
    }
    Read(target);
  }

  Block& block_;
  const ScopeResolver* outer_;
  std::set<std::string_view> names_;
  std::list<ScopeResolver> inner_;
};

}  // namespace

void ResolveScopes(Block& root) { ScopeResolver(root, nullptr).Resolve(); }

}  // namespace sluice::jinja
