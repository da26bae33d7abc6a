#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "cli/http/retry.h"
#include "cli/hub/cached_repository.h"
#include "cli/hub/model_files.h"
#include "cli/hub/remote_repository.h"
#include "common/gguf_sidecars.h"

namespace sluice {

using DownloadProgress =
    std::function<void(const std::string& stage, uint64_t done_bytes, uint64_t total_bytes)>;

// Brings one revision of a model into the cache, in the order of these calls. The weights come
// last, so a snapshot that has them has everything. The arguments must outlive it.
class SnapshotDownload {
 public:
  SnapshotDownload(const HubSettings& settings, const HubModel& model,
                   const DownloadProgress& on_progress, const std::stop_token& stop);

  // Returns the snapshot, to which the revision does not lead yet.
  std::filesystem::path FetchSmallFiles(const std::string& revision, ModelNeeds needs,
                                        bool has_cached_copy);
  // What is served of the snapshot, or of its outline: that folder, or a GGUF file in it.
  std::filesystem::path ModelIn(const std::filesystem::path& folder) const {
    return gguf_parts_.empty() ? folder : folder / gguf_parts_.front();
  }
  // Those that the snapshot lacks. A GGUF model's `sidecars` are among them if they are of use.
  std::vector<RemoteFile> DescribeWeights(const std::vector<Sidecar>& sidecars);
  // Makes `folder` look like the whole snapshot to whoever reads no weight: each of `weights` is
  // its header and a hole, which takes no disk.
  void WriteOutline(const std::vector<RemoteFile>& weights, const std::filesystem::path& folder);
  void Fetch(const std::vector<RemoteFile>& files, const char* what);

 private:
  std::vector<RemoteFile> Describe(const std::vector<std::string>& names);
  std::optional<std::string> ChooseSidecar(Sidecar kind) const;
  // A header is read from the hub if its file is among the `missing`, and else from the snapshot.
  bool IsOfUse(Sidecar kind, const std::string& name, const std::vector<RemoteFile>& missing);
  GgufHeader HeaderOf(const std::string& name, const std::vector<RemoteFile>& missing);
  std::string ReadHeader(const RemoteFile& file);

  const HubModel& model_;
  const std::string& id_;
  const DownloadProgress& on_progress_;
  std::stop_token stop_;
  const Backoff backoff_;
  RemoteRepository remote_;
  CachedRepository cache_;
  Listing listing_;
  std::vector<std::string> gguf_parts_;
};

// What a download of `files` would add to the cache.
uint64_t MissingBytes(const CachedRepository& cache, const std::vector<RemoteFile>& files);

// Throws an Error if the cache's disk has no room for so many more bytes of the model `id`.
void RefuseFullDisk(const CachedRepository& cache, const std::string& id, uint64_t bytes);

}  // namespace sluice
