#include "cli/hub/locate_model.h"

#include <glog/logging.h>

#include <optional>
#include <utility>
#include <vector>

#include "cli/http/retry.h"
#include "cli/hub/model_files.h"
#include "cli/hub/names.h"
#include "common/gguf_names.h"
#include "common/platform/run_directory.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> FindInCache(const HubSettings& settings, const HubModel& model,
                                    const std::string& revision, ModelNeeds needs) {
  if (!IsContainedPath(revision)) {
    throw Error("--revision '{}' is not the name of a branch, tag or commit", revision);
  }
  const CachedRepository cache(settings.cache, model.id);
  const std::optional<std::string> commit = cache.FindCommit(revision);
  return commit ? FindComplete(cache.Snapshot(*commit), model, needs) : std::nullopt;
}

[[noreturn]] void RefuseOffline(const HubSettings& settings, const std::string& id,
                                const std::string& revision) {
  throw Error(
      "{} is not a folder here, and {} has no whole copy of it at revision {}: unset "
      "HF_HUB_OFFLINE to download it",
      id, settings.cache.string(), revision);
}

void ExpectSupported(const ModelChecks& checks, const fs::path& snapshot, const std::string& id) {
  if (IsGguf(snapshot)) return;  // Its config is in the header, which comes later.
  try {
    checks.expect_supported(snapshot);
  } catch (const Error& fault) {
    throw Error("{}", WithId(fault.what(), snapshot, id));
  }
}

ModelFault FindFault(SnapshotDownload& download, const std::vector<RemoteFile>& weights,
                     const ModelChecks& checks, const std::string& id) {
  const RunDirectory outline;
  download.WriteOutline(weights, outline.path());
  ModelFault fault = checks.find_fault(download.ModelIn(outline.path()));
  fault.cause = WithId(fault.cause, outline.path(), id);
  return fault;
}

fs::path LocateOnHub(const std::string& name, const std::string& revision, ModelNeeds needs,
                     const DownloadProgress& on_progress, const ModelChecks& checks,
                     const std::stop_token& stop) {
  const HubSettings settings = ReadHubSettings();
  const HubModel model(name);
  const std::string& id = model.id;
  const std::optional<fs::path> cached = FindInCache(settings, model, revision, needs);
  // An update with no weights would lead the revision away from a copy that has them.
  if (cached && needs == ModelNeeds::kNoWeights &&
      FindInCache(settings, model, revision, ModelNeeds::kEverything)) {
    return *cached;
  }
  if (settings.offline) {
    if (cached) return *cached;
    RefuseOffline(settings, name, revision);
  }
  try {
    const CachedRepository cache(settings.cache, id);
    SnapshotDownload download(settings, model, on_progress, stop);
    const fs::path snapshot = download.FetchSmallFiles(revision, needs, cached.has_value());
    const std::string commit = snapshot.filename();
    fs::path served = download.ModelIn(snapshot);
    if (!cached) ExpectSupported(checks, served, id);
    std::vector<RemoteFile> weights;
    if (needs == ModelNeeds::kEverything) weights = download.DescribeWeights(checks.sidecars);
    RefuseFullDisk(cache, id, MissingBytes(cache, weights));
    if (cached && served != *cached) {
      on_progress("Checking the update of " + id, 0, 0);
      const ModelFault fault = FindFault(download, weights, checks, id);
      if (fault.kind != ModelFault::Kind::kNone && fault.kind > checks.find_fault(*cached).kind) {
        throw Error("its commit {} cannot load: {}", commit, fault.cause);
      }
    } else if (!weights.empty()) {
      const ModelFault fault = FindFault(download, weights, checks, id);
      if (fault.kind > checks.tolerated) {
        throw Error(
            "{}. No weight was downloaded{}", fault.cause,
            fault.kind == ModelFault::Kind::kMemory ? ": `sluice pull` does that anyway" : "");
      }
    }
    download.Fetch(weights, "weights");
    cache.RecordCommit(revision, commit);
    return served;
  } catch (const Error& error) {
    if (cached) {
      LOG(WARNING) << "Using the cached copy of " << id << ", as " << error.what();
      return *cached;
    }
    if (dynamic_cast<const TransientError*>(&error) == nullptr) throw;
    throw Error(
        "{} is not a folder here and cannot be downloaded: {}. Check the network and HF_ENDPOINT; "
        "the next run resumes where this one ended",
        id, error.what());
  }
}

// Otherwise it is a Hugging Face id. Throws an Error if it is neither.
bool IsLocal(const std::string& model) {
  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (fs::is_directory(status)) return true;
  if (fs::exists(status)) {
    if (IsGguf(model)) return true;
    throw Error(
        "{} is a file: --model takes the folder that holds config.json and the safetensors, or a "
        "GGUF file",
        model);
  }
  const std::string id = HubModel(model).id;
  if (id.ends_with(".gguf")) throw Error("cannot open the file {}: {}", model, error.message());
  if (!IsRepositoryId(id)) {
    throw Error("cannot open the folder {}: {}; nor is that a Hugging Face id, such as OWNER/NAME",
                model, error.message());
  }
  return false;
}

}  // namespace

fs::path LocateModel(const std::string& model, const std::string& revision, ModelNeeds needs,
                     const DownloadProgress& on_progress, const ModelChecks& checks,
                     const std::stop_token& stop) {
  return IsLocal(model) ? fs::absolute(model)
                        : LocateOnHub(model, revision, needs, on_progress, checks, stop);
}

std::optional<fs::path> FindLocalModel(const std::string& model, const std::string& revision,
                                       ModelNeeds needs) {
  if (IsLocal(model)) return fs::absolute(model);
  return FindInCache(ReadHubSettings(), HubModel(model), revision, needs);
}

ModelPreview PreviewModel(const std::string& id, const std::string& revision, ModelNeeds needs,
                          const DownloadProgress& on_progress, const ModelChecks& checks,
                          const fs::path& scratch) try {
  HubSettings settings = ReadHubSettings();
  if (settings.offline) RefuseOffline(settings, id, revision);
  const HubModel model(id);
  const CachedRepository cache(std::exchange(settings.cache, scratch / "hub"), model.id);
  SnapshotDownload download(settings, model, on_progress, {});
  const fs::path snapshot = download.FetchSmallFiles(revision, needs, /*has_cached_copy=*/false);
  ExpectSupported(checks, download.ModelIn(snapshot), id);
  std::vector<RemoteFile> weights;
  if (needs == ModelNeeds::kEverything) weights = download.DescribeWeights(checks.sidecars);
  ModelPreview preview{.folder = scratch / "outline",
                       .model = download.ModelIn(scratch / "outline"),
                       .missing_bytes = MissingBytes(cache, weights)};
  download.WriteOutline(weights, preview.folder);
  try {
    RefuseFullDisk(cache, id, preview.missing_bytes);
  } catch (const Error& fault) {
    preview.disk_fault = fault.what();
  }
  return preview;
} catch (const TransientError& error) {
  throw Error(
      "{} is not a folder here, and the hub cannot be asked: {}. Check the network and HF_ENDPOINT",
      id, error.what());
}

std::string WithId(std::string message, const fs::path& folder, const std::string& id) {
  const std::string place = folder.string();
  for (size_t at = message.find(place); at != std::string::npos;
       at = message.find(place, at + id.size())) {
    message.replace(at, place.size(), id);
  }
  return message;
}

}  // namespace sluice
