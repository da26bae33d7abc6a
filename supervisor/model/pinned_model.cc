#include "supervisor/model/pinned_model.h"

#include <algorithm>
#include <functional>

#include "common/error.h"
#include "common/gguf_names.h"
#include "common/gguf_sidecars.h"
#include "common/model_folder.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kSamples = 16;
constexpr uint64_t kWeightsSampleBytes = 4 << 10;
constexpr uint64_t kTextSampleBytes = 4 << 20;  // So that all of a config or a tokenizer counts.

uint64_t AddToHash(uint64_t hash, std::string_view bytes) {
  return hash * 31 + std::hash<std::string_view>()(bytes);
}

// Of samples spread from the file's start to its end: weights are too large to read twice.
uint64_t Fingerprint(const File& file, uint64_t size, bool has_weights) {
  const uint64_t length =
      std::min(size / kSamples + 1, has_weights ? kWeightsSampleBytes : kTextSampleBytes);
  std::string sample(length, '\0');
  uint64_t hash = size;
  for (uint64_t i = 0; i < kSamples; ++i) {
    const uint64_t offset = (size - std::min(size, length)) * i / (kSamples - 1);
    hash = AddToHash(hash, {sample.data(), file.ReadAt(offset, length, sample.data())});
  }
  return hash;
}

std::vector<std::string> ShardsOf(const fs::path& index) {
  try {
    return fs::is_regular_file(index) ? ReadShardNames(index) : std::vector<std::string>();
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

PinnedModel::PinnedModel(const fs::path& folder, const proto::EngineOptions& options)
    : options_(options) {
  if (IsGguf(folder)) {
    // In the hub cache it is a link, and only the link has the name and the other parts beside it.
    launch_.set_model_directory(fs::canonical(fs::absolute(folder).parent_path()) /
                                folder.filename());
    for (const std::string& part : GgufParts(this->folder())) Pin(part, /*has_weights=*/true);
    sidecars_ = ListSidecars();
    for (const std::string& file : sidecars_) Pin(file, /*has_weights=*/true);
    return;
  }
  launch_.set_model_directory(fs::canonical(folder));
  Pin(kConfigFile, /*has_weights=*/false);
  Pin(kTokenizerFile, /*has_weights=*/false);
  for (const char* name : kOptionalModelFiles) Pin(name, /*has_weights=*/false);
  if (options.dummy_weights()) return;
  Pin(kWeightsFile, /*has_weights=*/true);
  if (!fs::exists(this->folder() / kWeightsFile)) {
    Pin(kWeightsIndexFile, /*has_weights=*/false);
    for (const std::string& name : ShardsOf(this->folder() / kWeightsIndexFile)) {
      Pin(name, /*has_weights=*/true);
    }
  }
}

std::set<std::string> PinnedModel::ListSidecars() const {
  std::set<std::string> files;
  if (!IsGguf(folder())) return files;
  if (!options_.tower_file().empty()) files.insert(options_.tower_file());
  for (const Sidecar kind : WantedSidecars(options_)) {
    if (const std::optional<fs::path> file = FindSidecar(kind, folder())) files.insert(*file);
  }
  return files;
}

void PinnedModel::Pin(const std::string& name, bool has_weights) {
  *launch_.add_model_files() = IdentifyFile(folder(), name);
  const fs::path path = folder() / name;
  if (!IsReadable(path) || !fs::is_regular_file(path)) return;
  File file = File::ForReading(path);
  const FileStatus status = file.Status();
  const uint64_t fingerprint = Fingerprint(file, status.size, has_weights);
  if (has_weights || name == kConfigFile)
    digest_ = AddToHash(digest_ + fingerprint, path.filename().string());
  files_.push_back({path, std::move(file), has_weights, status, fingerprint});
}

void PinnedModel::ExpectLoadable() {
  ExpectSameFiles();
  if (ListSidecars() != sidecars_)
    RefuseChangedModel(folder(), "now goes with another tower or MTP file");
}

void PinnedModel::PollLoadable() {
  const fs::path beside = folder().parent_path();
  std::error_code absent;
  const std::pair times(fs::last_write_time(beside, absent),
                        fs::last_write_time(beside.parent_path(), absent));
  if (std::exchange(polled_times_, times) == times) return ExpectSameFiles();
  ExpectLoadable();
}

void PinnedModel::ExpectSameFiles() {
  ExpectSameModel(launch_);
  const std::lock_guard lock(mutex_);
  for (OpenFile& file : files_) {
    if (file.WasOverwritten()) RefuseChangedModel(file.path, "was modified");
  }
}

void PinnedModel::ExpectWeightsIntact() {
  const std::lock_guard lock(mutex_);
  for (OpenFile& file : files_) {
    if (file.has_weights && file.WasOverwritten()) RefuseChangedModel(file.path, "was modified");
  }
}

bool PinnedModel::OpenFile::WasOverwritten() try {
  const FileStatus now = file.Status();
  if (!now.HasSameContent(status)) return true;
  if (now.changed_nanoseconds == status.changed_nanoseconds) return false;
  // Either that was a chmod or the like, or the writer has put the time of modification back.
  if (Fingerprint(file, now.size, has_weights) != fingerprint) return true;
  status = now;
  return false;
} catch (const Error&) {
  return false;  // A network file system that is away must not end a server that does without it.
}

}  // namespace sluice
