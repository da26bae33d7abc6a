#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tokenizer_worker/jinja/value.h"

// The objects that Jinja and transformers give to a template.
namespace sluice::jinja {

// What namespace() returns: the one thing that a template can change.
class Namespace : public Object {
 public:
  explicit Namespace(std::shared_ptr<Dict> attributes)
      : Object("Namespace"), attributes_(std::move(attributes)) {}

  Value Attribute(const Text& name) override;
  void Set(const Text& name, Value value) { attributes_->Set(name, std::move(value)); }
  void Clear() { attributes_.reset(); }

 private:
  std::shared_ptr<Dict> attributes_;
};

// The variable `loop`. It draws items only as it needs them, since the condition of a loop may read
// a namespace that the body changes.
class Loop : public Object {
 public:
  using Source = std::function<std::optional<Value>()>;

  explicit Loop(Source source) : Object("LoopContext"), source_(std::move(source)) {}

  // Moves to the next item and returns it.
  std::optional<Value> Advance();
  // Lets go of the source and the items. The template may keep the object, but cannot read it.
  void Finish();

  Value Attribute(const Text& name) override;

 private:
  bool Has(size_t index);
  size_t Length();

  Source source_;
  Values items_;
  Allocation items_allocation_;
  size_t position_ = 0;  // Counted from one.
  bool drawing_ = false;
  bool exhausted_ = false;
};

// The global functions of one rendering. It keeps every namespace alive and empties them all at the
// end, so that those which hold each other neither leak nor unwind recursively.
class Globals {
 public:
  Globals();
  Globals(const Globals&) = delete;
  Globals& operator=(const Globals&) = delete;
  ~Globals();

  const Dict& functions() const { return functions_; }

 private:
  Dict functions_;
  std::vector<std::shared_ptr<Namespace>> namespaces_;
};

}  // namespace sluice::jinja
