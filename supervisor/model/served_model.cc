#include "supervisor/model/served_model.h"

#include <glog/logging.h>

#include <condition_variable>
#include <utility>

#include "common/error.h"

namespace sluice {
namespace {

constexpr std::chrono::seconds kWatchInterval{1};

}  // namespace

ServedModel::ServedModel(ModelSource source, const proto::EngineOptions& options)
    : thread_([this, source = std::move(source), options](const std::stop_token& stop) {
        try {
          Fetch(source, options, stop);
          Watch(stop);
        } catch (...) {
          const std::lock_guard lock(mutex_);
          failure_ = std::current_exception();
          wakeup_.Raise();
        }
      }) {}

ServedModel::News ServedModel::TakeNews() {
  wakeup_.Clear();
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  is_announced_ |= news_.was_pinned;
  return std::exchange(news_, {});
}

void ServedModel::Fetch(const ModelSource& source, const proto::EngineOptions& options,
                        const std::stop_token& stop) {
  const auto tell = [this](News news) {
    const std::lock_guard lock(mutex_);
    news_ = std::move(news);
    wakeup_.Raise();
  };
  pinned_.emplace(source([&](const proto::Progress& progress) { tell({progress}); }, stop),
                  options);
  tell({.was_pinned = true});
}

void ServedModel::Watch(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  bool has_warned = false;
  while (!stopped.wait_for(lock, stop, kWatchInterval, [&] { return stop.stop_requested(); })) {
    pinned_->ExpectWeightsIntact();
    try {
      if (!has_warned) pinned_->PollLoadable();
    } catch (const Error& change) {
      LOG(WARNING) << change.what() << ". It serves the old one until a worker has to restart";
      has_warned = true;
    }
  }
}

}  // namespace sluice
