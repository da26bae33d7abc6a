#pragma once

#include <exception>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>

#include "common/platform/signal_queue.h"
#include "proto/control.pb.h"
#include "supervisor/model/pinned_model.h"

namespace sluice {

using ProgressCallback = std::function<void(const proto::Progress&)>;

// Finds or downloads the model and returns its folder. It must return or throw soon after a stop
// is requested.
using ModelSource =
    std::function<std::filesystem::path(const ProgressCallback&, const std::stop_token&)>;

// Runs a ModelSource, pins its files and then watches them. That is done on a thread, so that the
// supervisor stays free for signals and workers. Destroying it stops the source.
class ServedModel {
 public:
  struct News {
    std::optional<proto::Progress> progress;
    bool was_pinned = false;  // It is true once.
  };

  ServedModel(ModelSource source, const proto::EngineOptions& options);

  // Readable while there is news.
  int fd() const { return wakeup_.fd(); }

  // What happened since the last call. Throws what the source threw, or what the watch found.
  News TakeNews();

  // Null until TakeNews has told of it.
  PinnedModel* pinned() { return is_announced_ ? &*pinned_ : nullptr; }

 private:
  void Fetch(const ModelSource& source, const proto::EngineOptions& options,
             const std::stop_token& stop);
  void Watch(const std::stop_token& stop);

  Wakeup wakeup_;
  std::optional<PinnedModel> pinned_;
  bool is_announced_ = false;
  std::mutex mutex_;  // Guards the next two.
  News news_;
  std::exception_ptr failure_;
  std::jthread thread_;  // Last, so that it ends before what it uses.
};

}  // namespace sluice
