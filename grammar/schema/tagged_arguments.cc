#include "grammar/schema/tagged_arguments.h"

#include <map>

#include "grammar/masks/token_trie.h"
#include "grammar/schema/demands.h"
#include "grammar/schema/scalars.h"
#include "grammar/schema/value_terms.h"
#include "grammar/syntax/regex.h"

namespace sluice {
namespace {

// Reduced schemas that are together every value but the strings.
const json::array& AllButStrings() {
  static const json::array schemas = ParseJson(fmt::format(R"([
      {{"type": "null"}}, {{"type": "boolean"}}, {{"type": "number"}},
      {{"type": "array", "prefixItems": [], "items": {{}}, "minItems": 0, "maxItems": {0},
        "uniqueItems": false}},
      {{"type": "object", "properties": {{}}, "required": [], "minProperties": 0,
        "maxProperties": {0}, "propertyNames": {{}},
        "others": [{{"patterns": [], "unlike": [], "value": {{}}}}]}}])",
                                                           CountRange::kUnbounded),
                                               "the schemas")
                                         .as_array();
  return schemas;
}

class TaggedWriter {
 public:
  TaggedWriter(const json::object& reduced, const json::object& tags, Automaton& automaton)
      : automaton_(&automaton),
        values_(reduced, automaton),
        key_open_(Tag(tags.at("key_open"))),
        key_close_(&tags.at("key_close")),
        value_close_(WithSpecialByte(tags.at("value_close").as_string())) {
    if (const json::value* reserved = tags.if_contains("reserved"))
      unreserved_ = automaton.Avoid(MatchPattern(reserved->as_string(), automaton));
    if (key_close_->is_string())
      unreserved_ = automaton.Read(unreserved_, WithSpecialByte(key_close_->get_string()));
  }

  Term Arguments(const json::value& reduced) {
    const ValueTerms::ObjectSyntax syntax{
        .quoting = Quoting::kBare,
        .opener = key_open_,
        .separator = key_open_,
        .free_key = MatchPattern(R"([^\0- "'<=>]+( [^\0- "'<=>]+)*)", *automaton_),
        .value = [&](const json::value& value) {
          if (key_close_->is_object()) return ValueWithType(value);
          return automaton_->Seq(Tag(*key_close_), Value(value));
        }};
    std::vector<Term> branches;
    for (const json::object* schema : values_.Branches(reduced)) {
      if (schema->contains("enum")) {
        ThrowAt({.pointer = "#", .keyword = "enum"},
                "is not supported with this model's tool calls");
      }
      branches.push_back(values_.Properties(*schema, syntax));
    }
    return automaton_->Or(std::move(branches));
  }

 private:
  Term Tag(const json::value& text) { return automaton_->Text(WithSpecialByte(text.as_string())); }

  // From the end of its key, which says its type, to its closing tag.
  Term ValueWithType(const json::value& reduced) {
    std::vector<Term> branches;
    const auto add = [&](std::string_view type, Term value) {
      const json::value* tag =
          key_close_->get_object().if_contains(type == "integer" ? "number" : type);
      branches.push_back(
          automaton_->Seq(Tag(tag != nullptr ? *tag : key_close_->at("other")), value));
    };
    add("string", automaton_->Both(values_.Strings(reduced, Quoting::kBare), unreserved_));
    for (const json::object* branch : values_.Branches(reduced)) {
      if (const json::value* values = branch->if_contains("enum")) {
        for (const json::value& value : values->get_array()) {
          if (value.is_string()) continue;
          add(TypeOf(value), values_.Json(json::object{{"enum", json::array(1, value)}}));
        }
      } else if (!branch->contains("type")) {
        for (const json::value& any : AllButStrings())
          add(any.at("type").get_string(), values_.Json(any));
      } else if (branch->at("type") != "string") {
        add(branch->at("type").get_string(), values_.Json(*branch));
      }
    }
    return automaton_->Seq(automaton_->Or(std::move(branches)), automaton_->Text(value_close_));
  }

  // With its closing tag. The line break before that may be left out, if no other takes its place.
  Term Value(const json::value& reduced) {
    std::vector<Term> typed;
    std::vector<Term> lookalikes;
    for (const json::object* branch : values_.Branches(reduced)) {
      if (const json::value* values = branch->if_contains("enum")) {
        for (const json::value& value : values->get_array()) {
          if (value.is_string()) continue;
          typed.push_back(Typed({{"enum", json::array(1, value)}}));
          lookalikes.push_back(Lookalikes(TypeOf(value)));
        }
      } else if (branch->contains("type") && branch->at("type") != "string") {
        typed.push_back(Typed(*branch));
        lookalikes.push_back(Lookalikes(branch->at("type").get_string()));
      }
    }
    Term text = automaton_->Both(values_.Strings(reduced, Quoting::kBare), unreserved_);
    text = automaton_->Except(text, automaton_->Or(std::move(lookalikes)));
    const Term json = automaton_->Or(std::move(typed));
    if (!value_close_.starts_with('\n'))
      return automaton_->Seq(automaton_->Or(text, json), automaton_->Text(value_close_));
    const Term line_break = automaton_->Text("\n");
    const Term unbroken = automaton_->Except(text, automaton_->Seq(Term::kAnyBytes, line_break));
    return automaton_->Seq(
        automaton_->Or({automaton_->Seq(automaton_->Or(text, json), line_break), unbroken, json}),
        automaton_->Text(value_close_.substr(1)));
  }

  // Templates print history with Python's words, and models learn them.
  Term Typed(const json::object& schema) {
    const Term json = values_.Json(schema);
    std::vector<Term> spellings = {json};
    for (const auto& [word, python] :
         {std::pair{"true", "True"}, {"false", "False"}, {"null", "None"}}) {
      if (automaton_->Matches(json, word)) spellings.push_back(automaton_->Text(python));
    }
    return automaton_->Or(std::move(spellings));
  }

  // A parser takes bare text for a value of this type if it can, and that value might not fit.
  Term Lookalikes(std::string_view type) {
    static const std::map<std::string_view, std::string_view> patterns = {
        {"null", R"(\s*(null|None)\s*)"},
        {"boolean", R"(\s*([Tt]rue|[Ff]alse)\s*)"},
        {"integer", R"(\s*-?(0|[1-9]\d*)((\.0+)?|(\.\d+)?[eE][+-]?\d+)\s*)"},
        {"number", R"(\s*-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?\s*)"},
        {"array", R"(\s*\[\s*(([-\d"'\[{]|[Tt]rue|[Ff]alse|null|None)[^]*)?\]\s*)"},
        {"object", R"(\s*\{\s*(["'][^]*)?\}\s*)"}};
    return MatchPattern(patterns.at(type), *automaton_);
  }

  Automaton* automaton_;
  ValueTerms values_;
  Term key_open_;
  const json::value* key_close_;
  std::string value_close_;
  Term unreserved_ = Term::kAnyBytes;
};

}  // namespace

Term TaggedArguments(const json::object& reduced, const json::object& tags, Automaton& automaton) {
  return TaggedWriter(reduced, tags, automaton).Arguments(reduced);
}

}  // namespace sluice
