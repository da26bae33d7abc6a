#include "tokenizer_worker/jinja/lexer.h"

#include <algorithm>
#include <array>

#include "common/error.h"
#include "tokenizer_worker/jinja/unicode.h"

namespace sluice::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kDecimalDigits = "0123456789";
constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";

std::string NormalizeLineBreaks(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i).starts_with("\r\n")) continue;
    text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(NormalizeLineBreaks(source)), line_(line) {}

  std::vector<Token> Run() {
    while (position_ < source_.size()) {
      const size_t tag = FindTag();
      LexData(tag);
      if (tag == source_.size()) break;
      if (const size_t end = MatchBareTag(tag, "raw"); end != kNowhere) {
        LexRaw(end);
      } else if (source_[tag + 1] == '#') {
        SkipComment();
      } else {
        LexTag();
      }
    }
    Emit(Token::kEnd, "");
    return std::move(tokens_);
  }

 private:
  std::string_view From(size_t offset) const { return std::string_view(source_).substr(offset); }

  bool OneOfAt(size_t offset, std::string_view set) const {
    return offset < source_.size() && set.find(source_[offset]) != kNowhere;
  }

  void Emit(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  void MoveTo(size_t offset) {
    line_ += std::count(source_.begin() + position_, source_.begin() + offset, '\n');
    position_ = offset;
  }

  size_t FindTag() const {
    size_t at = source_.find('{', position_);
    while (at != kNowhere && !OneOfAt(at + 1, "{%#")) at = source_.find('{', at + 1);
    return std::min(at, source_.size());
  }

  size_t AfterOpening(size_t tag) const { return tag + (OneOfAt(tag + 2, "+-") ? 3 : 2); }

  // Emits the text up to `tag`, less the white space that the tag removes.
  void LexData(size_t tag) {
    std::string_view data = From(position_).substr(0, tag - position_);
    if (OneOfAt(tag + 2, "-")) {
      data = WithoutTrailingSpaces(data);
    } else if (OneOfAt(tag + 1, "%#") && !OneOfAt(tag + 2, "+")) {
      const size_t last_line = data.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || position_ == 0 || source_[position_ - 1] == '\n';
      if (starts_line && SkipSpaces(data, last_line) == data.size())
        data = data.substr(0, last_line);
    }
    if (!data.empty()) Emit(Token::kData, data);
    MoveTo(tag);
  }

  // If `closing` is here, moves past it and the white space that it removes.
  bool TakeClosing(std::string_view closing) {
    const bool is_output = closing == "}}";
    const char control = OneOfAt(position_, is_output ? "-" : "+-") ? source_[position_] : '\0';
    const size_t begin = position_ + (control ? 1 : 0);
    if (!From(begin).starts_with(closing)) return false;
    const size_t end = begin + closing.size();
    if (control == '-') {
      MoveTo(SkipSpaces(source_, end));
    } else {
      MoveTo(!control && !is_output && OneOfAt(end, "\n") ? end + 1 : end);
    }
    return true;
  }

  // If the tag at `tag` is a block that holds only `word`, where its closing starts.
  size_t MatchBareTag(size_t tag, std::string_view word) const {
    if (!From(tag).starts_with("{%")) return kNowhere;
    const size_t begin = SkipSpaces(source_, AfterOpening(tag));
    if (!From(begin).starts_with(word)) return kNowhere;
    const size_t end = SkipSpaces(source_, begin + word.size());
    return From(end + OneOfAt(end, "+-")).starts_with("%}") ? end : kNowhere;
  }

  void LexRaw(size_t closing) {
    MoveTo(closing);
    if (OneOfAt(closing, "%")) {
      MoveTo(closing + 2);  // Alone among blocks, this one keeps the line break after it.
    } else {
      TakeClosing("%}");
    }
    for (size_t tag = position_; tag < source_.size(); ++tag) {
      const size_t end = MatchBareTag(tag, "endraw");
      if (end == kNowhere) continue;
      LexData(tag);
      MoveTo(end);
      TakeClosing("%}");
      return;
    }
    throw Error("'raw' has no 'endraw'");
  }

  void SkipComment() {
    const size_t begin = AfterOpening(position_);
    const size_t end = source_.find("#}", begin);
    if (end == kNowhere) throw Error("a comment is not closed");
    MoveTo(end > begin && OneOfAt(end - 1, "+-") ? end - 1 : end);
    TakeClosing("#}");
  }

  void LexTag() {
    const std::string_view closing = source_[position_ + 1] == '{' ? "}}" : "%}";
    Emit(Token::kSymbol, From(position_).substr(0, 2));
    MoveTo(AfterOpening(position_));
    int open_brackets = 0;  // Within them, "}}" closes two dicts.
    for (;;) {
      MoveTo(SkipSpaces(source_, position_));
      if (position_ == source_.size()) throw Error("the template ends before '{}'", closing);
      if (const int line = line_; open_brackets <= 0 && TakeClosing(closing)) {
        tokens_.push_back({Token::kSymbol, std::string(closing), line});
        return;
      }
      open_brackets += OneOfAt(position_, "([{") - OneOfAt(position_, ")]}");
      if (OneOfAt(position_, kDecimalDigits)) {
        LexNumber();
      } else if (OneOfAt(position_, "'\"")) {
        LexString();
      } else if (!LexName()) {
        LexSymbol();
      }
    }
  }

  bool LexName() {
    size_t end = position_;
    for (size_t next = end; next < source_.size(); end = next) {
      const char32_t c = NextChar(source_, next);
      if (c != '_' && !IsLetter(c) && !IsDecimal(c)) break;
    }
    if (end == position_) return false;
    Emit(Token::kName, From(position_).substr(0, end - position_));
    MoveTo(end);
    return true;
  }

  void LexSymbol() {
    static constexpr std::array<std::string_view, 6> kPairs = {"//", "**", "==", "!=", "<=", ">="};
    const bool pair = std::ranges::count(kPairs, From(position_).substr(0, 2)) > 0;
    if (!pair && !OneOfAt(position_, "+-*/%~[](){}<>=.:|,")) {
      throw Error("unexpected character '{}'", Encode(NextChar(source_, position_)));
    }
    Emit(Token::kSymbol, From(position_).substr(0, pair ? 2 : 1));
    MoveTo(position_ + tokens_.back().text.size());
  }

  size_t SkipDigits(size_t offset, std::string_view digits = kDecimalDigits) const {
    while (OneOfAt(offset + OneOfAt(offset, "_"), digits)) ++offset;
    return offset;
  }

  void LexNumber() {
    const bool has_base = source_[position_] == '0' && OneOfAt(position_ + 1, "bBoOxX");
    const size_t whole = has_base ? SkipDigits(position_ + 2, kHexDigits) : SkipDigits(position_);
    size_t end = whole;
    if (!has_base && source_[position_ - 1] != '.') {  // `rows.0.1` holds two indices.
      if (OneOfAt(end, ".") && OneOfAt(end + 1, kDecimalDigits)) end = SkipDigits(end + 1);
      const size_t exponent = end + (OneOfAt(end + 1, "+-") ? 2 : 1);
      if (OneOfAt(end, "eE") && OneOfAt(exponent, kDecimalDigits)) end = SkipDigits(exponent);
    }
    Emit(end == whole ? Token::kInteger : Token::kFloat,
         From(position_).substr(0, end - position_));
    std::erase(tokens_.back().text, '_');
    MoveTo(end);
  }

  void LexString() {
    std::string text;
    size_t at = position_ + 1;
    while (at < source_.size() && source_[at] != source_[position_]) {
      const char c = source_[at++];
      text += c == '\\' && at < source_.size() ? Unescape(at) : std::string(1, c);
    }
    if (at == source_.size()) throw Error("a string is not closed");
    Emit(Token::kString, text);
    MoveTo(at + 1);
  }

  // Reads the escape whose backslash is just before `at`.
  std::string Unescape(size_t& at) const {
    if (OneOfAt(at, "01234567")) {
      char32_t code = 0;
      for (int i = 0; i < 3 && OneOfAt(at, "01234567"); ++i)
        code = code * 8 + (source_[at++] - '0');
      return Encode(code);
    }
    const char32_t c = NextChar(source_, at);
    if (c == '\n') return "";
    if (const size_t named = std::u32string_view(U"\\'\"abfnrtv").find(c); named != kNowhere) {
      return {"\\'\"\a\b\f\n\r\t\v"[named]};
    }
    if (c == 'N' || c > 0x7F) throw Error("the escape \\{} is not supported", Encode(c));
    const size_t size = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    if (size == 0) return "\\" + Encode(c);
    const std::string digits = source_.substr(at, size);
    if (digits.size() < size || digits.find_first_not_of(kHexDigits) != kNowhere) {
      throw Error("the escape \\{} needs {} hexadecimal digits", Encode(c), size);
    }
    at += size;
    const auto code = std::stoul(digits, nullptr, 16);
    if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      throw Error("the escape \\{}{} is not a Unicode character", Encode(c), digits);
    }
    return Encode(code);
  }

  const std::string source_;
  int& line_;
  size_t position_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view source, int& line) {
  return Lexer(source, line).Run();
}

}  // namespace sluice::jinja
