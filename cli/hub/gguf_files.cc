#include "cli/hub/gguf_files.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "cli/hub/names.h"
#include "common/gguf_names.h"
#include "common/gguf_sidecars.h"

namespace sluice {
namespace {

std::string InLowerCase(std::string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

// Repositories also hold towers for images, drafters, and the quantiser's statistics.
bool IsModel(const std::string& file) {
  const std::string name = InLowerCase(std::filesystem::path(file).filename());
  for (const char* start : {"dflash-", "eagle3-", "dspark-", "imatrix"}) {
    if (name.starts_with(start)) return false;
  }
  return file.ends_with(".gguf") && !IsSidecar(file) && !name.ends_with("imatrix.gguf") &&
         IsContainedPath(file);
}

// The first part of each, whether or not it is there.
std::set<std::string> ModelsAmong(const std::set<std::string>& files) {
  std::set<std::string> models;
  for (const std::string& file : files) {
    if (IsModel(file)) models.insert(GgufParts(file).front());
  }
  return models;
}

bool HasTag(const std::string& file, const std::string& tag) {
  const std::string name = "/" + InLowerCase(file) + ".";
  for (size_t at = name.find(tag, 1); at != std::string::npos; at = name.find(tag, at + 1)) {
    const char before = name[at - 1];
    const char after = name[at + tag.size()];
    if ((before == '-' || before == '.' || before == '/') && (after == '-' || after == '.'))
      return true;
  }
  return false;
}

}  // namespace

std::vector<std::string> SelectGgufFiles(const std::set<std::string>& files,
                                         const std::string& quantisation) {
  const std::set<std::string> models = ModelsAmong(files);
  using Tags = std::vector<std::string>;
  for (const std::string& tag :
       quantisation.empty() ? Tags{"q4_k_m", "q8_0"} : Tags{InLowerCase(quantisation)}) {
    // The shortest, so that Q4_K_M is not UD-Q4_K_M where there are both.
    const std::string* best = nullptr;
    for (const std::string& model : models) {
      if (HasTag(model, tag) && (best == nullptr || model.size() < best->size())) best = &model;
    }
    if (best != nullptr) return GgufParts(*best);
  }
  if (!quantisation.empty() || models.empty()) return {};
  return GgufParts(*models.begin());
}

std::string ListGgufModels(const std::set<std::string>& files) {
  std::string list;
  for (const std::string& model : ModelsAmong(files)) list += (list.empty() ? "" : ", ") + model;
  return list.empty() ? "none" : list;
}

}  // namespace sluice
