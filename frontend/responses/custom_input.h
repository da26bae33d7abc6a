#pragma once

#include <string>
#include <string_view>

// Models are trained to call functions, so a custom tool is shown as a function of one string.
namespace sluice::frontend::responses {

constexpr std::string_view kCustomParameter = "input";

// The arguments of the function call that stands for a custom call with this input.
std::string CustomArguments(std::string_view input);

// The reverse, as the arguments arrive. The pieces that it returns join up to the same text
// wherever the arguments are split between characters.
class CustomInputDecoder {
 public:
  std::string Add(std::string_view arguments);
  // The rest. Arguments that do not start with the parameter give all their text here: that of the
  // parameter, or else of their only member, or else their own.
  std::string Finish() const;

 private:
  enum class State { kOpening, kInString, kClosed, kOtherShape };

  void ReadOpening();
  std::string ReadString();

  State state_ = State::kOpening;
  std::string pending_;
};

}  // namespace sluice::frontend::responses
