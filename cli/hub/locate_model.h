#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "cli/hub/model_files.h"
#include "cli/hub/snapshot_download.h"
#include "common/gguf_sidecars.h"

namespace sluice {

// Why a model cannot be served here, if it cannot.
struct ModelFault {
  // From good to bad. Memory may be short only now, or only on this machine.
  enum class Kind { kNone, kMemory, kFiles };

  Kind kind = Kind::kNone;
  std::string cause;
};

// How a model's folder is judged before any weight is fetched.
struct ModelChecks {
  // Throws an Error if the config alone rules it out.
  std::function<void(const std::filesystem::path&)> expect_supported;
  std::function<ModelFault(const std::filesystem::path&)> find_fault;  // Reads no weight.
  ModelFault::Kind tolerated = ModelFault::Kind::kNone;  // The worst with which it is downloaded.
  // Which of a GGUF model's are fetched too.
  std::vector<Sidecar> sidecars = {Sidecar::kTower, Sidecar::kMtp};
};

// The absolute folder or GGUF file of `model`, which is such a path or a HubModel's name. For an
// id, what the hub cache lacks is downloaded first, as the HF_ variables direct. Throws an Error on
// failure, and soon after a stop is requested; a later call takes up the download where it ended.
// An update does not take the place of a cached copy if it has a worse kind of fault.
std::filesystem::path LocateModel(const std::string& model, const std::string& revision,
                                  ModelNeeds needs, const DownloadProgress& on_progress,
                                  const ModelChecks& checks, const std::stop_token& stop);

// The same without any request. Nothing for an id of which the cache has no whole copy.
std::optional<std::filesystem::path> FindLocalModel(const std::string& model,
                                                    const std::string& revision, ModelNeeds needs);

// A hub model as far as it is known without its weights.
struct ModelPreview {
  std::filesystem::path folder;  // See SnapshotDownload::WriteOutline.
  std::filesystem::path model;   // That folder, or the GGUF file in it.
  uint64_t missing_bytes = 0;    // Of the weights, which the cache lacks.
  std::string disk_fault;        // If it has no room for those.
};

// Writes only into `scratch`, and not into the cache. `checks.find_fault` is not used.
ModelPreview PreviewModel(const std::string& id, const std::string& revision, ModelNeeds needs,
                          const DownloadProgress& on_progress, const ModelChecks& checks,
                          const std::filesystem::path& scratch);

// The message, with the model's id in place of a folder that will be gone when it is read.
std::string WithId(std::string message, const std::filesystem::path& folder, const std::string& id);

}  // namespace sluice
