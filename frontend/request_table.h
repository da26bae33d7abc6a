#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "common/channel.h"
#include "proto/inbox.pb.h"

namespace sluice::frontend {

enum class RequestId : uint64_t {};

// The requests that are with the workers, in no API dialect. It sends each to the least loaded
// tokenizer worker, hands events to their listeners, and fails what a dead worker held.
class RequestTable {
 public:
  class Listener {
   public:
    // May cancel any request.
    virtual void OnEvent(size_t choice, const proto::Event& event) = 0;

   protected:
    ~Listener() = default;
  };

  explicit RequestTable(const proto::WorkerLaunch& launch);

  // Throws an ApiError unless `count` more requests can be opened now.
  void RequireRoom(size_t count) const;

  // Follows RequireRoom. `listener` must live until the request's last event or its Cancel.
  RequestId Open(proto::Generate request, Listener& listener, size_t choice);

  // Does nothing if the request has ended.
  void Cancel(RequestId id);

  void OnEvents(const proto::Events& events);
  void OnStatus(const proto::ServerStatus& status);

  size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    Listener* listener;
    size_t choice;
    size_t tokenizer;
  };

  struct Tokenizer {
    Outbox<proto::ToTokenizer> outbox;
    uint32_t incarnation = 0;
    bool ready = false;
    size_t num_requests = 0;
  };

  std::optional<size_t> LeastLoadedTokenizer() const;
  std::optional<Entry> Remove(RequestId id);
  // Fails the requests of one tokenizer worker, or of all.
  void FailRequests(std::optional<size_t> tokenizer, const std::string& message);

  const size_t capacity_;
  uint64_t next_id_;
  std::unordered_map<RequestId, Entry> entries_;
  std::vector<Tokenizer> tokenizers_;
  uint32_t rank_incarnation_ = 0;
  bool rank_ready_ = false;
  bool draining_ = false;
};

}  // namespace sluice::frontend
