#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sluice {

// What Qwen's XML may have meant by text that starts with '<'.
struct XmlTag {
  enum class Kind {
    kCall,       // <tool_call>
    kFunction,   // <function=NAME>, <function name="NAME">
    kParameter,  // Likewise.
    kOtherOpening,
    kParameterEnd,  // Exactly </parameter>.
    kOtherEnd,
  };

  // `text` ends with '>' or, if the tag is broken, where it was found to be.
  explicit XmlTag(std::string_view text);

  // Of kOtherEnd: it is, or is a slip for, </parameter>; or the end of a function or a call.
  bool EndsParameter() const;
  bool EndsCall() const;

  Kind kind = Kind::kOtherOpening;
  std::string_view element;  // "function" in <function=NAME> and </function>.
  std::string_view name;     // All that follows the element's '='.
  bool broken;
};

// What stands between the quotes of ` NAME="..."` in a tag.
std::optional<std::string_view> XmlAttribute(std::string_view tag, std::string_view name);

// Cuts text into what may be tags, and the bytes between them.
class XmlLexer {
 public:
  // Calls `on_text(char)` and `on_tag(std::string_view)` for all that `c` decides.
  void Step(char c, const auto& on_text, const auto& on_tag) {
    if (!tag_.empty() && (c == '<' || c == '\n' || tag_.size() >= kMaxTag)) on_tag(Take());
    if (tag_.empty() && c != '<') return on_text(c);
    tag_ += c;
    if (c == '>') on_tag(Take());
  }

  bool empty() const { return tag_.empty(); }
  // The start of a tag that is held.
  std::string Take() {
    std::string tag;
    tag.swap(tag_);
    return tag;
  }

 private:
  static constexpr size_t kMaxTag = 256;

  std::string tag_;
};

}  // namespace sluice
