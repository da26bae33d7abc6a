#include "cli/hub/model_files.h"

#include <algorithm>
#include <array>

#include "cli/hub/gguf_files.h"
#include "cli/hub/names.h"
#include "common/error.h"
#include "common/gguf_names.h"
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

bool IsComplete(const fs::path& snapshot, ModelNeeds needs) {
  const auto is_present = [&](const std::string& name) { return fs::exists(snapshot / name); };
  if (needs == ModelNeeds::kNoWeights) return is_present(kConfigFile);
  if (!is_present(kConfigFile) || !(is_present(kTokenizerFile) || is_present(kTiktokenFile)))
    return false;
  if (is_present(kWeightsFile)) return true;
  return is_present(kWeightsIndexFile) &&
         std::ranges::all_of(ShardsOf(snapshot / kWeightsIndexFile), is_present);
}

}  // namespace

HubModel::HubModel(const std::string& name)
    : id(name.substr(0, name.find(':'))),
      quantisation(name.substr(std::min(id.size() + 1, name.size()))) {}

std::vector<std::string> ChooseGguf(const HubModel& model, const std::set<std::string>& files,
                                    ModelNeeds needs) {
  const bool has_folder = needs == ModelNeeds::kNoWeights
                              ? files.contains(kConfigFile)
                              : files.contains(kWeightsFile) || files.contains(kWeightsIndexFile);
  if (model.quantisation.empty() && has_folder) return {};
  std::vector<std::string> parts = SelectGgufFiles(files, model.quantisation);
  if (parts.empty() && !model.quantisation.empty()) {
    throw Error("{} has no GGUF file of {}. Its GGUF models are: {}", model.id, model.quantisation,
                ListGgufModels(files));
  }
  for (const std::string& part : parts) {
    if (!files.contains(part))
      throw Error("{} lacks {}: choose another quantisation", model.id, part);
  }
  if (!parts.empty() && needs == ModelNeeds::kNoWeights)
    throw Error("--dummy-weight takes a model with config.json, and not a GGUF file");
  return parts;
}

std::vector<std::string> SelectSmallFiles(const std::string& id, const std::set<std::string>& files,
                                          ModelNeeds needs) {
  const bool with_weights = needs == ModelNeeds::kEverything;
  if (with_weights && !files.contains(kWeightsFile) && !files.contains(kWeightsIndexFile)) {
    throw Error(
        "{} has neither {} nor {}: Sluice reads safetensors and GGUF, not ONNX or PyTorch files, "
        "so "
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

std::optional<fs::path> FindComplete(const fs::path& snapshot, const HubModel& model,
                                     ModelNeeds needs) {
  if (model.quantisation.empty() && IsComplete(snapshot, needs)) return snapshot;
  std::set<std::string> whole;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot, error)) {
    if (std::ranges::all_of(GgufParts(entry.path()),
                            [](const std::string& part) { return fs::exists(part); }))
      whole.insert(entry.path().lexically_relative(snapshot));
  }
  const std::vector<std::string> parts = SelectGgufFiles(whole, model.quantisation);
  if (parts.empty() || needs == ModelNeeds::kNoWeights) return std::nullopt;
  return snapshot / parts.front();
}

}  // namespace sluice
