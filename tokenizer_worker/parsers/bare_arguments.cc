#include "tokenizer_worker/parsers/bare_arguments.h"

#include <utility>

#include "tokenizer_worker/parsers/json_text.h"

namespace sluice {

void BareArguments::StartValue(std::string_view key, const ValueTypes& types, Said said) {
  const bool string = said == Said::kString && (exact_ || types.string || types == ValueTypes{});
  key_ = key;
  types_ = string ? ValueTypes{.string = true} : types;
  said_ = said;
  streaming_ = false;
}

void BareArguments::AddToValue(std::string_view text) {
  if (streaming_) return output_->AddArguments(EscapeJson(text));
  unsent_ += text;
  const size_t least = types_.null ? std::string_view("null").size() : 0;
  if (unsent_.size() <= least || !OnlyString() || said_ == Said::kJson) return;
  streaming_ = true;
  WriteKey();
  output_->AddArguments('"' + EscapeJson(std::exchange(unsent_, {})));
}

void BareArguments::EndValue(bool doubtful) {
  if (streaming_) return output_->AddArguments("\"");
  const std::string text = std::exchange(unsent_, {});
  if (doubtful && (text.empty() || key_.empty())) return;
  if (const std::optional<std::string> value = JsonOf(text)) {
    WriteKey();
    output_->AddArguments(*value);
  }
}

void BareArguments::Close() { output_->AddArguments(std::exchange(empty_, true) ? "{}" : "}"); }

std::optional<std::string> BareArguments::JsonOf(std::string_view text) const {
  const std::string_view word = Trimmed(text);
  if (said_ != Said::kJson || word.empty()) return TypedValue(text, types_);
  if (exact_) return std::string(word);
  const std::optional<json::value> value = TryParseJson(word);
  const bool fits = value && (!OnlyString() || value->is_string() || value->is_null());
  return fits ? std::string(word) : TypedValue(text, types_);
}

void BareArguments::WriteKey() {
  output_->AddArguments(std::exchange(empty_, false) ? "{\"" : ", \"");
  output_->AddArguments(EscapeJson(key_) + "\": ");
}

}  // namespace sluice
