#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "common/platform/file.h"
#include "proto/control.pb.h"

namespace sluice {

// A model's files as the server first found them. It keeps them open, so that it sees a write
// through any name, and so that no new file can get the inode of an old one. Any thread may use it.
class PinnedModel {
 public:
  // A fault in the files is left for the workers to find.
  PinnedModel(const std::filesystem::path& folder, const proto::EngineOptions& options);

  // With no link in it.
  std::filesystem::path folder() const { return launch_.model_directory(); }
  // Sets model_directory and model_files.
  void AddTo(proto::WorkerLaunch& launch) const { launch.MergeFrom(launch_); }
  // Of the config and samples of the weights. Only the same build gives the same number.
  uint64_t digest() const { return digest_; }

  // Throws an Error if a worker that loaded now would load anything else.
  void ExpectLoadable();
  // The same, for one thread to repeat. Looking for sidecars parses the model's vocabulary, so it
  // does that only when their folders have changed.
  void PollLoadable();
  // Throws an Error if weights were overwritten, as the ranks may read them while they serve. Any
  // other change leaves the running workers with the model that they had.
  void ExpectWeightsIntact();

 private:
  struct OpenFile {
    bool WasOverwritten();

    std::filesystem::path path;
    File file;
    bool has_weights;
    FileStatus status;
    uint64_t fingerprint;
  };

  void Pin(const std::string& name, bool has_weights);
  void ExpectSameFiles();
  // Those that a rank would open now with a GGUF model.
  std::set<std::string> ListSidecars() const;

  proto::EngineOptions options_;
  proto::WorkerLaunch launch_;
  std::set<std::string> sidecars_;
  std::pair<std::filesystem::file_time_type, std::filesystem::file_time_type> polled_times_;
  uint64_t digest_ = 0;
  std::mutex mutex_;
  std::vector<OpenFile> files_;
};

}  // namespace sluice
