#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "tokenizer_worker/requests/opened_request.h"

namespace sluice {

// Admits requests on threads of its own, so that the one that streams never renders or tokenizes.
//
// There are three lanes with a thread each, for light, middling and heavy requests. A request takes
// the first that its size allows, and starts again in the next if it needs more work than that lane
// gives. So none waits behind much heavier ones, and only one heavy request holds working memory.
// Images for a model that sees have a fourth lane, and a fifth if they must be fetched.
class AdmissionQueue {
 public:
  struct LaneLimits {
    size_t bytes;  // Of a request.
    size_t work;   // In a WorkWatch's units.
  };
  static constexpr size_t kUnlimited = std::numeric_limits<size_t>::max();
  // The work is about 50 ms, and half a second.
  static constexpr auto kLaneLimits = std::to_array<LaneLimits>(
      {{64 << 10, 2'000'000}, {2 << 20, 20'000'000}, {kUnlimited, kUnlimited}});
  // A lane refuses new requests while it has this much waiting.
  static constexpr size_t kMaxWaitingBytes = 512 << 20;

  // `wake` says that TakeOpened has something. Any thread may call it, but never two at once.
  AdmissionQueue(const ModelText& model, std::function<void()> wake,
                 size_t max_waiting_bytes = kMaxWaitingBytes);
  AdmissionQueue(const AdmissionQueue&) = delete;
  AdmissionQueue& operator=(const AdmissionQueue&) = delete;
  ~AdmissionQueue();

  // Each request comes out of TakeOpened once, refused or not, unless it is cancelled first.
  void Add(proto::Generate request, const proto::ModelLimits& limits);
  std::vector<OpenedRequest> TakeOpened();

  // Drops the requests whose ids match, whether they are waiting, in work or not yet taken.
  void Cancel(const std::function<bool(uint64_t)>& matches);

  // Whether anything is waiting, in work or not yet taken.
  bool busy() const;

  // Whether each thread that has work has got further since this was last true.
  bool Advanced();

  // All that was ever done, in a WorkWatch's units.
  uint64_t work_done() const;

 private:
  static constexpr size_t kImageLane = kLaneLimits.size();
  static constexpr size_t kFetchLane = kImageLane + 1;

  struct Job {
    proto::Generate request;
    proto::ModelLimits limits;
    size_t bytes;
  };

  // The choices of one prompt arrive in a row, so a lane remembers only its last.
  struct LastPrompt {
    std::optional<std::string> key;
    std::optional<TokenizedPrompt> prompt;
    bool too_heavy = false;
  };

  struct Lane {
    // By the lane's `clock` on arrival plus the job's size: a small job passes large ones, but a
    // stream of small ones cannot pass one for ever.
    std::multimap<uint64_t, Job> waiting;
    uint64_t clock = 0;
    size_t waiting_bytes = 0;
    std::condition_variable_any arrived;
    std::optional<uint64_t> running;  // A request's id.
    std::atomic<bool> cancelled = false;
    std::atomic<uint64_t> work_done = 0;
    uint64_t work_seen = 0;  // By Advanced.
    LastPrompt last;         // The thread's own.
    std::jthread thread;
  };

  // With the mutex held.
  void Enqueue(size_t lane_index, Job job);
  void Deliver(OpenedRequest opened);

  void Serve(size_t lane_index, const std::stop_token& stop);
  // Nothing if the job was cancelled, or is too heavy for the lane.
  std::optional<OpenedRequest> Attempt(size_t lane_index, const Job& job);
  TokenizedPrompt PromptOf(const Job& job, LastPrompt& last) const;

  const ModelText* model_;
  std::function<void()> wake_;
  size_t max_waiting_bytes_;
  mutable std::mutex mutex_;
  std::vector<OpenedRequest> opened_;
  std::array<Lane, kFetchLane + 1> lanes_;
};

}  // namespace sluice
