#include "tools/cli/api_keys.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "common/error.h"
#include "common/text_file.h"

namespace sluice {
namespace {

constexpr const char* kKeyVariable = "SLUICE_API_KEY";

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// An empty key is most likely a secret that was never filled in, and must not open the server.
std::string ParseKey(std::string_view text, std::string_view source) {
  const std::string_view key = Trim(text);
  if (key.empty()) throw Error("{} is empty: give a key, or leave it out", source);
  if (!std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    throw Error("{} has a key with a space or a character that is not printable ASCII", source);
  }
  return std::string(key);
}

std::vector<std::string> ReadKeyFile(const std::string& path) {
  std::vector<std::string> keys;
  std::istringstream lines(ReadTextFile(path));
  for (std::string line; std::getline(lines, line);) {
    if (!Trim(line).empty()) keys.push_back(ParseKey(line, path));
  }
  if (keys.empty()) throw Error("{} holds no key: write one on each line", path);
  return keys;
}

}  // namespace

std::vector<std::string> TakeApiKeys(const AccessFlags& flags) {
  std::vector<std::string> keys;
  if (!flags.api_key_file.empty()) keys = ReadKeyFile(flags.api_key_file);
  for (const std::string& key : flags.api_keys) keys.push_back(ParseKey(key, "--api-key"));
  if (const char* key = std::getenv(kKeyVariable); key != nullptr && keys.empty()) {
    keys.push_back(ParseKey(key, kKeyVariable));
  }
  unsetenv(kKeyVariable);
  return keys;
}

}  // namespace sluice
