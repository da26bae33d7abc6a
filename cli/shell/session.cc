#include "cli/shell/session.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <iostream>
#include <sstream>
#include <utility>

#include "cli/client/chat.h"
#include "cli/client/reports.h"
#include "cli/client/terminal_text.h"
#include "cli/http/retry.h"
#include "common/platform/file.h"
#include "common/platform/interrupt.h"
#include "common/utf8.h"

namespace sluice::shell {
namespace {

constexpr std::chrono::hours kSilenceTimeout{1};  // Ctrl-C is the way out of a slow reply.
constexpr std::array kEfforts = {"minimal", "low", "medium", "high", "xhigh", "max"};
constexpr std::string_view kHelp =
    R"(/think [on|off|auto|low|medium|high]  Set the model's reasoning; alone, it switches it
/image FILE  Show the model a picture with the next message
/reset   Start a new conversation
/cache   Show the server's memory pools
/help    Show this
/exit    Leave, as Ctrl-D does
Ctrl-C stops a reply. A backslash at the end of a line continues the message.)";

bool WantsColor() {
  const char* terminal = std::getenv("TERM");
  const char* no_color = std::getenv("NO_COLOR");
  return terminal != nullptr && std::string_view(terminal) != "dumb" &&
         (no_color == nullptr || *no_color == '\0');
}

// Prints what is not the answer: dimmed on a terminal, and otherwise on standard error.
void PrintAside(bool is_terminal, std::string_view text) {
  const bool dim = is_terminal && WantsColor();
  (is_terminal ? std::cout : std::cerr)
      << (dim ? "\033[2m" : "") << client::Printable(text) << (dim ? "\033[0m" : "") << std::flush;
}

// Shows a reply as it comes, and ends its last line however the reply ends.
class ReplyPrinter {
 public:
  explicit ReplyPrinter(bool is_terminal) : is_terminal_(is_terminal) {}
  ReplyPrinter(const ReplyPrinter&) = delete;
  ReplyPrinter& operator=(const ReplyPrinter&) = delete;
  ~ReplyPrinter() { EndLine(); }

  void Print(const std::string& text, bool is_reasoning) {
    if (is_reasoning != is_reasoning_) EndLine();
    is_reasoning_ = is_reasoning;
    Write(text);
  }

 private:
  void EndLine() {
    if (is_in_line_) Write("\n");
  }

  void Write(const std::string& text) {
    is_in_line_ = !text.ends_with('\n');
    if (is_reasoning_) return PrintAside(is_terminal_, text);
    std::cout << client::Printable(text) << std::flush;
  }

  bool is_terminal_;
  bool is_reasoning_ = false;
  bool is_in_line_ = false;
};

// A message may well start with a path such as /etc/hosts.
bool IsCommand(const std::string& word) {
  return word == "/?" || (word.size() > 1 && word[0] == '/' &&
                          std::all_of(word.begin() + 1, word.end(),
                                      [](unsigned char letter) { return std::isalpha(letter); }));
}

// As a terminal writes the name of a file that is dropped on it, or as it is typed.
std::filesystem::path PathOf(std::string text) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  text.erase(0, text.find_first_not_of(" \t"));
  if (text.size() > 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\''))
    return text.substr(1, text.size() - 2);
  for (size_t at = 0; (at = text.find("\\ ", at)) != std::string::npos;) text.erase(at, 1);
  const char* home = std::getenv("HOME");
  return text.starts_with("~/") && home != nullptr ? home + text.substr(1) : text;
}

std::string DataUrl(const std::string& file) {
  std::string text((file.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(file.data()),
                              static_cast<int>(file.size())));
  const char* type = file.starts_with("\xFF\xD8") ? "jpeg"
                     : file.starts_with("GIF")    ? "gif"
                     : file.starts_with("RIFF")   ? "webp"
                                                  : "png";
  return fmt::format("data:image/{};base64,{}", type, text);
}

}  // namespace

Session::Session(SessionOptions options) : options_(std::move(options)) { Reset(); }

bool Session::Handle(const std::string& input) {
  std::string word;
  std::string argument;
  std::istringstream(input) >> word >> argument;
  if (word.empty()) return true;
  if (!IsCommand(word) || input.find('\n') < input.find_last_not_of(" \t\r\n")) {
    Chat(ToValidUtf8(input));
  } else if (word == "/exit" || word == "/quit") {
    return false;
  } else if (word == "/help" || word == "/?") {
    PrintAside(options_.is_terminal, std::string(kHelp) + "\n");
  } else if (word == "/reset") {
    Reset();
    PrintAside(options_.is_terminal, "A new conversation.\n");
  } else if (word == "/image") {
    Attach(input.substr(input.find(word) + word.size()));
  } else if (word == "/think") {
    SetThinking(argument);
  } else if (word == "/cache") {
    if (!argument.empty() && argument != "status") throw Error("`sluice ctl cache` resizes a pool");
    const json::value status = client::ApiClient(options_.endpoint).Get("/v1/cache/status");
    PrintAside(options_.is_terminal, client::FormatCacheStatus(status));
  } else {
    throw Error("{} is not a command: /help lists them", word);
  }
  return true;
}

void Session::Reset() {
  messages_.clear();
  images_.clear();
  if (options_.system_prompt.empty()) return;
  messages_.push_back({{"role", "system"}, {"content", ToValidUtf8(options_.system_prompt)}});
}

void Session::SetThinking(const std::string& choice) {
  if (choice.empty() || choice == "toggle") {
    // Left to itself, a model may or may not reason: its last reply shows which.
    const bool reasoned = !messages_.empty() && messages_.back().at("role") == "assistant" &&
                          messages_.back().get_object().contains("reasoning_content");
    thinking_ = (thinking_ == "auto" ? reasoned : thinking_ != "off") ? "off" : "on";
  } else if (choice == "on" || choice == "off" || choice == "auto" ||
             std::ranges::count(kEfforts, choice) > 0) {
    thinking_ = choice;
  } else if (choice != "status") {
    throw Error("/think takes on, off, auto, low, medium or high, not '{}'", choice);
  }
  PrintAside(options_.is_terminal, fmt::format("Thinking: {}.\n", thinking_));
}

void Session::Attach(std::string path) {
  constexpr uint64_t kMaxBytes = uint64_t{32} << 20;
  const std::filesystem::path name = PathOf(std::move(path));
  std::error_code error;
  if (!std::filesystem::is_regular_file(name, error))
    throw Error("/image takes a picture's file, and '{}' is none", name.string());
  const File file = File::ForReading(name);
  if (file.Status().size > kMaxBytes)
    throw Error("{} is larger than {} MiB", name.string(), kMaxBytes >> 20);
  images_.push_back(json::object{{"type", "image_url"},
                                 {"image_url", json::object{{"url", DataUrl(file.ReadFrom(0))}}}});
  PrintAside(options_.is_terminal, "It goes with the next message.\n");
}

json::object Session::MakeRequest(const json::array& messages) const {
  json::object request = {{"model", options_.model}, {"messages", messages}};
  if (options_.max_tokens > 0) request["max_tokens"] = options_.max_tokens;
  if (options_.temperature) request["temperature"] = *options_.temperature;
  if (thinking_ == "on") {
    request["chat_template_kwargs"].emplace_object()["enable_thinking"] = true;
  } else if (thinking_ != "auto") {
    request["reasoning_effort"] = thinking_ == "off" ? "none" : thinking_;
  }
  return request;
}

void Session::Chat(const std::string& text) {
  json::array messages = messages_;
  messages.push_back({{"role", "user"}, {"content", text}});
  // If the server refuses one of them, the next message goes without.
  if (json::array parts = std::exchange(images_, {}); !parts.empty()) {
    parts.push_back(json::object{{"type", "text"}, {"text", text}});
    messages.back().at("content") = std::move(parts);
  }
  std::string content;
  std::string reasoning;
  std::string note;
  try {
    const Interrupt interrupt;
    ReplyPrinter printer(options_.is_terminal);
    client::ApiClient api(options_.endpoint, kSilenceTimeout, interrupt.token());
    const client::ChatReply reply = client::StreamChat(
        api, MakeRequest(messages), [&](const std::string& piece, bool is_reasoning) {
          (is_reasoning ? reasoning : content) += piece;
          printer.Print(piece, is_reasoning);
        });
    if (options_.is_terminal) {
      note = fmt::format("[{} tokens, {:.1f} a second, the first after {:.2f} s]\n",
                         reply.completion_tokens, reply.TokensPerSecond(), reply.SecondsToFirst());
    }
    if (reply.finish_reason == "length") note += "[cut short by --max-tokens or a full context]\n";
  } catch (const Stopped&) {
    PrintAside(options_.is_terminal, "[stopped]\n");
    if (content.empty()) return;  // Nothing was answered, so nothing was asked.
  } catch (const client::Refusal& refusal) {
    if (refusal.body.find("context_length_exceeded") == std::string::npos) throw;
    throw Error("{}; /reset starts a new conversation", refusal.what());
  }
  PrintAside(options_.is_terminal, note);
  json::object answer = {{"role", "assistant"}, {"content", content}};
  if (!reasoning.empty()) answer["reasoning_content"] = reasoning;
  messages.emplace_back(std::move(answer));
  messages_ = std::move(messages);
}

}  // namespace sluice::shell
