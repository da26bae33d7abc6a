#include "common/gguf_towers.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "common/error.h"
#include "common/gguf_header.h"
#include "common/gguf_names.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

// Only its letters and digits, in lower case.
std::string Plain(std::string_view text) {
  std::string plain;
  for (const unsigned char letter : text) {
    if (std::isalnum(letter) != 0) plain += static_cast<char>(std::tolower(letter));
  }
  return plain;
}

// Empty if the file cannot be read, which is nobody's fault until it is named.
json::object MetadataOf(const fs::path& file) {
  try {
    return GgufHeader::Read(file).metadata;
  } catch (const Error&) {
    return {};
  }
}

std::string TextOf(const json::object& metadata, std::string_view key) {
  const json::value* value = metadata.if_contains(key);
  return value != nullptr && value->is_string() ? std::string(value->get_string()) : "";
}

std::string NameOf(const json::object& metadata) { return Plain(TextOf(metadata, "general.name")); }

std::vector<std::string> FilesIn(const fs::path& folder, int depth) {
  std::vector<std::string> files;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                         error);
  for (; entry != fs::end(entry); entry.increment(error)) {
    if (entry.depth() == depth) entry.disable_recursion_pending();
    if (entry->path().extension() == ".gguf" && entry->is_regular_file(error))
      files.push_back(entry->path());
  }
  return files;
}

std::optional<fs::path> FindIn(const fs::path& folder, int depth, const fs::path& first_part) {
  const std::vector<std::string> towers = TowersAmong(FilesIn(folder, 0));
  if (towers.empty()) return std::nullopt;
  const json::object model = MetadataOf(first_part);
  const json::value* width =
      model.if_contains(TextOf(model, "general.architecture") + ".embedding_length");
  std::optional<fs::path> of_another_name;
  for (const std::string& file : towers) {
    const json::object tower = MetadataOf(file);
    const json::value* output = tower.if_contains("clip.vision.projection_dim");
    if (width == nullptr || output == nullptr || *output != *width) continue;
    if (!NameOf(model).empty() && NameOf(tower) == NameOf(model)) return file;
    if (!of_another_name) of_another_name = file;
  }
  const auto is_another_model = [&](const std::string& file) {
    if (IsTowerFile(file) || file == first_part || file != GgufParts(file).front()) return false;
    const json::object other = MetadataOf(file);
    return other.contains("tokenizer.ggml.tokens") && NameOf(other) != NameOf(model);
  };
  if (!of_another_name || std::ranges::any_of(FilesIn(folder, depth), is_another_model))
    return std::nullopt;
  return of_another_name;
}

}  // namespace

bool IsTowerFile(const fs::path& file) {
  return file.extension() == ".gguf" &&
         Plain(file.filename().string()).find("mmproj") != std::string::npos;
}

std::vector<std::string> TowersAmong(const std::vector<std::string>& files) {
  std::vector<std::string> towers;
  std::ranges::copy_if(files, std::back_inserter(towers), IsTowerFile);
  std::ranges::sort(towers, {}, [](const std::string& file) {
    constexpr std::array kTypes = {"bf16", "f16", "f32"};
    const std::string name = Plain(fs::path(file).filename().string());
    const auto is_in_name = [&](const char* type) { return name.find(type) != std::string::npos; };
    return std::pair(std::ranges::find_if(kTypes, is_in_name) - kTypes.begin(), file);
  });
  return towers;
}

std::string ProjectorOf(const json::object& metadata) {
  const std::string of_vision = TextOf(metadata, "clip.vision.projector_type");
  return of_vision.empty() ? TextOf(metadata, "clip.projector_type") : of_vision;
}

std::optional<fs::path> FindGgufTower(const fs::path& model) {
  const std::vector<std::string> parts = GgufParts(fs::absolute(model));
  const fs::path folder = fs::path(parts.front()).parent_path();
  std::optional<fs::path> found = FindIn(folder, 0, parts.front());
  return found || parts.size() == 1 ? found : FindIn(folder.parent_path(), 1, parts.front());
}

}  // namespace sluice
