#pragma once

#include <cstdint>
#include <map>

#include "common/channel.h"
#include "proto/inbox.pb.h"

namespace sluice::frontend::cache {

// Sends resizes to the rank, and tells each one's listener what became of it.
class ResizeTable {
 public:
  class Listener {
   public:
    // One of these is called, once.
    virtual void OnResized(const proto::ServerStatus& status) = 0;
    virtual void OnRankDied() = 0;

   protected:
    ~Listener() = default;
  };

  explicit ResizeTable(const proto::WorkerLaunch& launch);

  // Returns its number. `listener` must live until it is called or forgotten.
  uint64_t Open(proto::Resize resize, Listener& listener);

  // The resize still takes effect.
  void Forget(uint64_t number) { listeners_.erase(number); }

  void OnStatus(const proto::ServerStatus& status);

 private:
  uint64_t Send(proto::Resize resize);
  void OnRankDied();

  Outbox<proto::ToRank> rank_;
  uint64_t last_number_;
  bool unconfirmed_ = false;  // Whether the last one that was opened may still be on its way.
  uint32_t rank_incarnation_ = 0;
  std::map<uint64_t, Listener*> listeners_;
};

}  // namespace sluice::frontend::cache
