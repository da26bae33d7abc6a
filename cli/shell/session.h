#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/http/endpoint.h"
#include "common/json.h"

namespace sluice::shell {

struct SessionOptions {
  Endpoint endpoint;
  std::string model;
  std::string system_prompt;
  uint32_t max_tokens = 0;  // 0 leaves it to the server.
  std::optional<double> temperature;
  bool is_terminal = false;  // Otherwise only the replies go to standard output.
};

// A conversation, and the commands that steer it.
class Session {
 public:
  explicit Session(SessionOptions options);

  // Obeys a command, or sends a message and prints the reply. Several lines are always a message.
  // Returns false for /exit. Throws an Error if that fails, and then the conversation is as it was.
  bool Handle(const std::string& input);

 private:
  void Reset();
  void SetThinking(const std::string& choice);
  void Attach(std::string path);
  json::object MakeRequest(const json::array& messages) const;
  void Chat(const std::string& text);

  const SessionOptions options_;
  json::array messages_;
  json::array images_;  // The parts that go with the next message.
  std::string thinking_ = "auto";
};

}  // namespace sluice::shell
