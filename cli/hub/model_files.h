#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

// Which of a repository's files serving needs. Many also hold the weights in other formats.
namespace sluice {

enum class ModelNeeds { kEverything, kNoWeights };

// What `OWNER/NAME` or `OWNER/NAME:QUANTISATION` says.
struct HubModel {
  explicit HubModel(const std::string& name);

  std::string id;
  std::string quantisation;
};

// The GGUF files that `model` stands for among a repository's `files`, or none if it is to be read
// from safetensors. Throws an Error if it names a quantisation that is not there, or not whole.
std::vector<std::string> ChooseGguf(const HubModel& model, const std::set<std::string>& files,
                                    ModelNeeds needs);

// The configs, tokenizer, templates and weight index among `files`. Throws an Error if they show
// that the model `id` cannot be served.
std::vector<std::string> SelectSmallFiles(const std::string& id, const std::set<std::string>& files,
                                          ModelNeeds needs);

// The safetensors among `files`. The snapshot must have the small files already.
std::vector<std::string> SelectWeightFiles(const std::set<std::string>& files,
                                           const std::filesystem::path& snapshot);

// The snapshot, or the GGUF file in it, if that can be served as it is.
std::optional<std::filesystem::path> FindComplete(const std::filesystem::path& snapshot,
                                                  const HubModel& model, ModelNeeds needs);

}  // namespace sluice
