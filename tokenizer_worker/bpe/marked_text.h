#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace sluice {

// Text in which some bytes are literal: no special token may take them in.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string text) : text_(std::move(text)), literal_(text_.size(), 0) {}

  std::string_view text() const { return text_; }

  void MarkLiteral(size_t begin, size_t end) {
    literal_.replace(begin, end - begin, end - begin, 1);
  }

  bool AnyLiteral(size_t begin, size_t end) const {
    return std::string_view(literal_).substr(begin, end - begin).find(1) != std::string_view::npos;
  }

  void Append(std::string_view text, bool literal) {
    text_ += text;
    literal_.append(text.size(), literal ? 1 : 0);
  }

  void Append(const MarkedText& other, size_t begin, size_t end) {
    text_.append(other.text_, begin, end - begin);
    literal_.append(other.literal_, begin, end - begin);
  }

 private:
  std::string text_;
  std::string literal_;  // 0 or 1 for each byte of text_.
};

}  // namespace sluice
