#include "common/gguf_names.h"

#include <fmt/core.h>

#include <fstream>

#include "common/platform/wildcard.h"

namespace sluice {

bool IsGguf(const std::filesystem::path& model) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(model, ignored);
  if (model.extension() == ".gguf") return !is_directory(status);
  if (!is_regular_file(status)) return false;
  std::string start(4, '\0');
  std::ifstream(model).read(start.data(), std::ssize(start));
  return start == "GGUF";
}

std::vector<std::string> GgufParts(const std::string& file) {
  constexpr std::string_view kEnd = "00001-of-00001.gguf";
  constexpr const char* kNumber = "[0-9][0-9][0-9][0-9][0-9]";
  if (!MatchesWildcard(fmt::format("*-{0}-of-{0}.gguf", kNumber), file)) return {file};
  const std::string stem = file.substr(0, file.size() - kEnd.size());
  const int count = std::stoi(file.substr(stem.size() + kEnd.rfind('-') + 1));
  if (std::stoi(file.substr(stem.size())) > count || count == 0) return {file};
  std::vector<std::string> parts;
  for (int i = 1; i <= count; ++i)
    parts.push_back(fmt::format("{}{:05}-of-{:05}.gguf", stem, i, count));
  return parts;
}

}  // namespace sluice
