#include "cli/hub/model_files.h"

#include <algorithm>
#include <array>

#include "cli/hub/names.h"
#include "common/error.h"
#include "common/model_folder.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr std::array kRequired = {kConfigFile, kTokenizerFile};

bool IsNamedTemplate(const std::string& name) {
  return name.starts_with("additional_chat_templates/") && name.ends_with(".jinja") &&
         IsContainedPath(name);
}

std::vector<std::string> ShardsOf(const fs::path& path) {
  std::vector<std::string> names = ReadShardNames(path);
  for (const std::string& name : names) {
    if (!IsContainedPath(name)) {
      throw Error("{} names '{}', which is not a file inside the model", path.string(), name);
    }
  }
  return names;
}

}  // namespace

std::vector<std::string> SelectSmallFiles(const std::string& id, const std::set<std::string>& files,
                                          ModelNeeds needs) {
  const bool with_weights = needs == ModelNeeds::kEverything;
  if (with_weights && !files.contains(kWeightsFile) && !files.contains(kWeightsIndexFile)) {
    throw Error(
        "{} has neither {} nor {}: Sluice reads safetensors, not GGUF, ONNX or PyTorch files, so "
        "look for the model's original repository",
        id, kWeightsFile, kWeightsIndexFile);
  }
  std::vector<std::string> selected;
  for (const char* name : kRequired) {
    if (files.contains(name)) {
      selected.emplace_back(name);
    } else if (name == std::string_view(kConfigFile) ||
               (with_weights && !files.contains(kTiktokenFile))) {
      throw Error("{} has no {}, which Sluice needs", id, name);
    }
  }
  for (const std::string& name : files) {
    if (std::ranges::count(kOptionalModelFiles, name) > 0 || IsNamedTemplate(name))
      selected.push_back(name);
  }
  if (with_weights && !files.contains(kWeightsFile)) selected.emplace_back(kWeightsIndexFile);
  return selected;
}

std::vector<std::string> SelectWeightFiles(const std::set<std::string>& files,
                                           const fs::path& snapshot) {
  if (files.contains(kWeightsFile)) return {kWeightsFile};
  return ShardsOf(snapshot / kWeightsIndexFile);
}

bool IsComplete(const fs::path& snapshot, ModelNeeds needs) {
  const auto is_present = [&](const std::string& name) { return fs::exists(snapshot / name); };
  if (needs == ModelNeeds::kNoWeights) return is_present(kConfigFile);
  if (!is_present(kConfigFile) || !(is_present(kTokenizerFile) || is_present(kTiktokenFile)))
    return false;
  if (is_present(kWeightsFile)) return true;
  return is_present(kWeightsIndexFile) &&
         std::ranges::all_of(ShardsOf(snapshot / kWeightsIndexFile), is_present);
}

}  // namespace sluice
