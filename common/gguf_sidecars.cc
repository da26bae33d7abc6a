#include "common/gguf_sidecars.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "common/error.h"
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
GgufHeader HeaderOf(const fs::path& file) {
  try {
    return GgufHeader::Read(file);
  } catch (const Error&) {
    return {};
  }
}

std::string TextOf(const json::object& metadata, std::string_view key) {
  const json::value* value = metadata.if_contains(key);
  return value != nullptr && value->is_string() ? std::string(value->get_string()) : "";
}

// 0 if there is none.
int CountOf(const json::object& metadata, const std::string& key) {
  const json::value* value = metadata.if_contains(key);
  boost::system::error_code error;
  return value != nullptr ? value->to_number<uint16_t>(error) : 0;
}

int ArchitectureCount(const json::object& metadata, const char* key) {
  return CountOf(metadata, TextOf(metadata, "general.architecture") + "." + key);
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

bool IsOfKind(Sidecar kind, const fs::path& file) {
  const std::string name = file.filename();
  return file.extension() == ".gguf" &&
         (kind == Sidecar::kTower ? Plain(name).find("mmproj") != std::string::npos
                                  : Plain(name.substr(0, name.find('-'))) == "mtp");
}

bool Suits(Sidecar kind, const json::object& model, const json::object& sidecar) {
  if (kind == Sidecar::kMtp) return IsMtpOf(model, sidecar);
  const int width = ArchitectureCount(model, "embedding_length");
  return width > 0 && CountOf(sidecar, "clip.vision.projection_dim") == width;
}

std::optional<fs::path> FindIn(Sidecar kind, const fs::path& folder, int depth,
                               const std::vector<std::string>& parts) {
  const std::vector<std::string> sidecars = SidecarsAmong(kind, FilesIn(folder, 0));
  if (sidecars.empty() || (kind == Sidecar::kMtp && HasMtpBlock(HeaderOf(parts.back()))))
    return std::nullopt;
  const json::object model = HeaderOf(parts.front()).metadata;
  std::optional<fs::path> of_another_name;
  for (const std::string& file : sidecars) {
    const json::object sidecar = HeaderOf(file).metadata;
    if (!Suits(kind, model, sidecar)) continue;
    if (!NameOf(model).empty() && NameOf(sidecar) == NameOf(model)) return file;
    if (!of_another_name) of_another_name = file;
  }
  const auto is_another_model = [&](const std::string& file) {
    if (IsSidecar(file) || file == parts.front() || file != GgufParts(file).front()) return false;
    const json::object other = HeaderOf(file).metadata;
    return other.contains("tokenizer.ggml.tokens") && NameOf(other) != NameOf(model);
  };
  if (!of_another_name || std::ranges::any_of(FilesIn(folder, depth), is_another_model))
    return std::nullopt;
  return of_another_name;
}

}  // namespace

std::vector<Sidecar> WantedSidecars(const proto::EngineOptions& options) {
  std::vector<Sidecar> wanted;
  if ((!options.has_vision() || options.vision()) && options.tower_file().empty())
    wanted.push_back(Sidecar::kTower);
  const proto::SpeculationMode mode = options.speculation();
  if (mode != proto::SPECULATION_OFF && mode != proto::SPECULATION_LOOKUP)
    wanted.push_back(Sidecar::kMtp);
  return wanted;
}

bool IsSidecar(const fs::path& file) {
  return IsOfKind(Sidecar::kTower, file) || IsOfKind(Sidecar::kMtp, file);
}

std::vector<std::string> SidecarsAmong(Sidecar kind, const std::vector<std::string>& files) {
  using Types = std::array<const char*, 3>;
  const Types types =
      kind == Sidecar::kTower ? Types{"bf16", "f16", "f32"} : Types{"q80", "q4km", "q40"};
  std::vector<std::string> sidecars;
  std::ranges::copy_if(files, std::back_inserter(sidecars),
                       [&](const std::string& file) { return IsOfKind(kind, file); });
  std::ranges::sort(sidecars, {}, [&](const std::string& file) {
    const std::string name = Plain(fs::path(file).filename().string());
    const auto is_in_name = [&](const char* type) { return name.find(type) != std::string::npos; };
    return std::pair(std::ranges::find_if(types, is_in_name) - types.begin(), file);
  });
  return sidecars;
}

std::string ProjectorOf(const json::object& metadata) {
  const std::string of_vision = TextOf(metadata, "clip.vision.projector_type");
  return of_vision.empty() ? TextOf(metadata, "clip.projector_type") : of_vision;
}

bool HasMtpBlock(const GgufHeader& header) {
  return std::ranges::any_of(header.tensors, [](const GgufHeader::Tensor& tensor) {
    return tensor.name.find(".nextn.") != std::string::npos;
  });
}

bool IsMtpOf(const json::object& model, const json::object& sidecar) {
  const auto shape_of = [](const json::object& metadata) {
    return std::tuple(TextOf(metadata, "general.architecture"),
                      ArchitectureCount(metadata, "embedding_length"),
                      ArchitectureCount(metadata, "block_count") -
                          ArchitectureCount(metadata, "nextn_predict_layers"));
  };
  return ArchitectureCount(sidecar, "nextn_predict_layers") > 0 &&
         shape_of(sidecar) == shape_of(model);
}

std::optional<fs::path> FindSidecar(Sidecar kind, const fs::path& model) {
  const std::vector<std::string> parts = GgufParts(fs::absolute(model));
  const fs::path folder = fs::path(parts.front()).parent_path();
  std::optional<fs::path> found = FindIn(kind, folder, 0, parts);
  return found || parts.size() == 1 ? found : FindIn(kind, folder.parent_path(), 1, parts);
}

}  // namespace sluice
