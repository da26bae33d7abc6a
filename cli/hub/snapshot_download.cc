#include "cli/hub/snapshot_download.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstring>

#include "cli/hub/blob_download.h"
#include "cli/hub/names.h"
#include "common/platform/file.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

// How long a model that is already cached waits to hear whether it is the latest.
constexpr std::chrono::seconds kUpdateCheckLimit{2};
constexpr std::chrono::seconds kNoLimit{0};
constexpr std::chrono::milliseconds kProgressInterval{100};
constexpr uint64_t kUsualHeaderBytes = 64 << 10;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // Safetensors' own limit.

}  // namespace

SnapshotDownload::SnapshotDownload(const HubSettings& settings, const HubModel& model,
                                   const DownloadProgress& on_progress, const std::stop_token& stop)
    : model_(model),
      id_(model.id),
      on_progress_(on_progress),
      stop_(stop),
      backoff_(stop,
               [&on_progress](std::chrono::seconds done, std::chrono::seconds total) {
                 on_progress("Waiting as the hub asks", done.count(), total.count());
               }),
      remote_(settings, model.id, stop),
      cache_(settings.cache, model.id) {}

fs::path SnapshotDownload::FetchSmallFiles(const std::string& revision, ModelNeeds needs,
                                           bool has_cached_copy) {
  listing_ = has_cached_copy ? remote_.List(revision, kUpdateCheckLimit)
                             : Retry(backoff_, [&] { return remote_.List(revision, kNoLimit); });
  gguf_parts_ = ChooseGguf(model_, listing_.files, needs);
  if (gguf_parts_.empty())
    Fetch(Describe(SelectSmallFiles(id_, listing_.files, needs)), "configuration");
  return cache_.Snapshot(listing_.commit);
}

std::vector<RemoteFile> SnapshotDownload::DescribeWeights(const std::vector<Sidecar>& sidecars) {
  if (gguf_parts_.empty())
    return Describe(SelectWeightFiles(listing_.files, cache_.Snapshot(listing_.commit)));
  std::vector<RemoteFile> files = Describe(gguf_parts_);
  for (const Sidecar kind : sidecars) {
    const std::optional<std::string> name = ChooseSidecar(kind);
    if (!name) continue;
    const std::vector<RemoteFile> missing = Describe({*name});
    if (missing.empty()) continue;
    files.insert(files.begin(), missing.front());
    if (!IsOfUse(kind, *name, files)) files.erase(files.begin());
  }
  return files;
}

// The best of those that FindSidecar would look at.
std::optional<std::string> SnapshotDownload::ChooseSidecar(Sidecar kind) const {
  const fs::path folder = fs::path(gguf_parts_.front()).parent_path();
  std::vector<std::string> names =
      SidecarsAmong(kind, {listing_.files.begin(), listing_.files.end()});
  std::erase_if(names, [&](const fs::path& name) {
    const bool is_above = gguf_parts_.size() > 1 && name.parent_path() == folder.parent_path();
    return !IsContainedPath(name.string()) || (name.parent_path() != folder && !is_above);
  });
  return names.empty() ? std::nullopt : std::optional(names.front());
}

bool SnapshotDownload::IsOfUse(Sidecar kind, const std::string& name,
                               const std::vector<RemoteFile>& missing) try {
  if (kind == Sidecar::kMtp) {
    const GgufHeader last = HeaderOf(gguf_parts_.back(), missing);
    if (HasMtpBlock(last)) return false;
    return IsMtpOf(
        gguf_parts_.size() > 1 ? HeaderOf(gguf_parts_.front(), missing).metadata : last.metadata,
        HeaderOf(name, missing).metadata);
  }
  const std::string projector = ProjectorOf(HeaderOf(name, missing).metadata);
  return projector == kQwenProjector || projector == kIdeficsProjector;
} catch (const TransientError&) {
  throw;
} catch (const Error& fault) {
  LOG(WARNING) << name << " is not downloaded: " << fault.what();
  return false;
}

GgufHeader SnapshotDownload::HeaderOf(const std::string& name,
                                      const std::vector<RemoteFile>& missing) {
  const auto file = std::ranges::find(missing, name, &RemoteFile::name);
  if (file == missing.end()) return GgufHeader::Read(cache_.Snapshot(listing_.commit) / name);
  const std::string header = ReadHeader(*file);
  return GgufHeader::Read(name, [&](uint64_t count) { return header.substr(0, count); });
}

std::vector<RemoteFile> SnapshotDownload::Describe(const std::vector<std::string>& names) {
  std::vector<RemoteFile> files;
  for (const std::string& name : names) {
    if (fs::exists(cache_.Snapshot(listing_.commit) / name)) continue;
    files.push_back(Retry(backoff_, [&] { return remote_.Describe(listing_.commit, name); }));
  }
  return files;
}

// A file that is no safetensors gives its start, for the model's reader to refuse.
std::string SnapshotDownload::ReadHeader(const RemoteFile& file) {
  const auto read = [&](uint64_t count) {
    return Retry(backoff_, [&] { return remote_.ReadStart(file, count); });
  };
  std::string start;
  if (!gguf_parts_.empty()) {
    GgufHeader::Read(id_ + "/" + file.name, [&](uint64_t count) { return start = read(count); });
    return start;
  }
  start = read(kUsualHeaderBytes);
  uint64_t length = 0;
  if (start.size() >= sizeof length) std::memcpy(&length, start.data(), sizeof length);
  if (length > kMaxHeaderBytes || sizeof length + length <= start.size()) return start;
  return read(sizeof length + length);
}

void SnapshotDownload::WriteOutline(const std::vector<RemoteFile>& weights,
                                    const fs::path& folder) {
  const auto place_of = [&](const fs::path& name) {
    fs::create_directories((folder / name).parent_path());
    return folder / name;
  };
  const fs::path snapshot = fs::absolute(cache_.Snapshot(listing_.commit));
  std::error_code absent;  // A GGUF model has no small files.
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot, absent)) {
    if (!entry.is_regular_file()) continue;
    const fs::path name = entry.path().lexically_relative(snapshot);
    // Another process may have finished it meanwhile.
    if (std::ranges::count(weights, name.string(), &RemoteFile::name) > 0) continue;
    fs::create_symlink(entry.path(), place_of(name));
  }
  for (size_t done = 0; const RemoteFile& file : weights) {
    on_progress_("Reading the headers of " + id_, done++, weights.size());
    const fs::path path = place_of(file.name);
    File::ForWriting(path).WriteAt(0, ReadHeader(file));
    std::error_code error;
    fs::resize_file(path, file.size, error);
    if (!error) continue;
    throw Error(
        "cannot make a sparse file of {} in {}: {}; set TMPDIR to a folder that can hold one",
        FormatBytes(file.size), folder.string(), error.message());
  }
}

void SnapshotDownload::Fetch(const std::vector<RemoteFile>& files, const char* what) {
  if (files.empty()) return;
  cache_.PrepareForWriting();
  RefuseFullDisk(cache_, id_, MissingBytes(cache_, files));
  uint64_t total = 0;
  for (const RemoteFile& file : files) total += file.size;

  const std::string stage =
      fmt::format("Downloading the {} of {} ({})", what, id_, FormatBytes(total));
  uint64_t finished = 0;
  Clock::time_point next_report;
  const auto report = [&](uint64_t bytes_of_file) {
    if (Clock::now() < next_report) return;
    next_report = Clock::now() + kProgressInterval;
    on_progress_(stage, finished + bytes_of_file, total);
  };
  for (const RemoteFile& file : files) {
    DownloadBlob(remote_, cache_, file, report, backoff_, stop_);
    cache_.Link(file.commit, file.name, file.etag);
    finished += file.size;
  }
}

uint64_t MissingBytes(const CachedRepository& cache, const std::vector<RemoteFile>& files) {
  uint64_t bytes = 0;
  for (const RemoteFile& file : files) bytes += MissingBytes(cache, file);
  return bytes;
}

void RefuseFullDisk(const CachedRepository& cache, const std::string& id, uint64_t bytes) {
  std::error_code error;
  fs::path present = fs::absolute(cache.Blobs());
  while (present.has_relative_path() && !fs::exists(present, error))
    present = present.parent_path();
  const fs::space_info space = fs::space(present, error);
  // Some network file systems report no size at all.
  if (error || space.capacity == 0 || space.available >= bytes) return;
  throw Error(
      "{} needs {} more in {}, but that disk has {} free: make room, or set HF_HOME to a folder on "
      "a larger disk",
      id, FormatBytes(bytes), cache.Blobs().string(), FormatBytes(space.available));
}

}  // namespace sluice
