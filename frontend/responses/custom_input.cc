#include "frontend/responses/custom_input.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <charconv>

#include "common/json.h"

namespace sluice::frontend::responses {
namespace {

constexpr size_t kUnicodeEscapeSize = 6;

// How many hexadecimal digits, up to four, `text` starts with.
size_t CountDigits(std::string_view text, unsigned& code) {
  text = text.substr(0, 4);
  return std::from_chars(text.begin(), text.end(), code, 16).ptr - text.begin();
}

// The size of the escape that `text` starts with, a surrogate pair being one, or 0 if it is not all
// here yet. Of a malformed one, the backslash is taken alone.
size_t EscapeSize(std::string_view text) {
  if (text.size() < 2) return 0;
  if (text[1] != 'u') return std::string_view("\"\\/bfnrt").find(text[1]) == text.npos ? 1 : 2;
  unsigned code = 0;
  const size_t size = 2 + CountDigits(text.substr(2), code);
  if (size < kUnicodeEscapeSize) return size == text.size() ? 0 : 1;
  if (code < 0xd800 || code > 0xdbff) return size;

  const std::string_view low = text.substr(size);
  if (low.empty() || low == "\\") return 0;
  if (!low.starts_with("\\u")) return size;
  const size_t low_size = 2 + CountDigits(low.substr(2), code);
  if (low_size < kUnicodeEscapeSize) return low_size == low.size() ? 0 : size;
  return size + low_size;
}

// An escape that means nothing stays as it was written.
std::string Unescape(std::string_view escape) {
  boost::system::error_code error;
  const json::value text = json::parse(fmt::format("\"{}\"", escape), error);
  return error ? std::string(escape) : std::string(text.get_string());
}

}  // namespace

std::string CustomArguments(std::string_view input) {
  json::object arguments;
  arguments[kCustomParameter] = input;
  return json::serialize(arguments);
}

std::string CustomInputDecoder::Add(std::string_view arguments) {
  if (state_ == State::kClosed) return "";
  pending_ += arguments;
  if (state_ == State::kOpening) ReadOpening();
  return state_ == State::kInString ? ReadString() : "";
}

std::string CustomInputDecoder::Finish() const {
  if (state_ != State::kOtherShape) return "";
  boost::system::error_code error;
  const json::value arguments = json::parse(pending_, error);
  if (const json::object* members = arguments.if_object()) {
    if (members->empty()) return "";
    const json::value* input =
        members->size() == 1 ? &members->begin()->value() : members->if_contains(kCustomParameter);
    if (input != nullptr) {
      return input->is_string() ? std::string(input->get_string()) : json::serialize(*input);
    }
  }
  return pending_;
}

void CustomInputDecoder::ReadOpening() {
  const std::string key = fmt::format("\"{}\"", kCustomParameter);
  std::string_view rest = pending_;
  for (const std::string_view token : std::array<std::string_view, 4>{"{", key, ":", "\""}) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
    if (!rest.starts_with(token)) {
      if (!token.starts_with(rest)) state_ = State::kOtherShape;
      return;
    }
    rest.remove_prefix(token.size());
  }
  pending_.erase(0, pending_.size() - rest.size());
  state_ = State::kInString;
}

std::string CustomInputDecoder::ReadString() {
  std::string text;
  std::string_view rest = pending_;
  while (true) {
    const size_t plain = std::min(rest.find_first_of("\"\\"), rest.size());
    text += rest.substr(0, plain);
    rest.remove_prefix(plain);
    if (rest.starts_with('"')) state_ = State::kClosed;
    const size_t size = rest.starts_with('\\') ? EscapeSize(rest) : 0;
    if (size == 0) break;
    text += Unescape(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

}  // namespace sluice::frontend::responses
