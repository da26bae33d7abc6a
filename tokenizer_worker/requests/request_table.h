#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "proto/inbox.pb.h"
#include "tokenizer_worker/model/model_text.h"
#include "tokenizer_worker/requests/admission_queue.h"
#include "tokenizer_worker/requests/reply.h"

namespace sluice {

// A tokenizer worker without its sockets: the open requests, and what each message does to them.
//
// Any process may have restarted and forgotten its requests, and none may be left running. So every
// Cancel goes on to the rank, output that nobody waits for is answered with one, and the requests
// of a frontend that has died are cancelled. A rank's death changes nothing here: the frontend
// cancels each request that it may have lost, and sends it again under a new id.
class RequestTable {
 public:
  struct Peers {
    std::function<void(const proto::ToFrontend&)> frontend;
    std::function<void(const proto::ToRank&)> rank;
    // Asks for a call to Handle, with any message. Other threads call this one, one at a time.
    std::function<void()> wake;
  };

  RequestTable(const ModelText& model, uint32_t worker_index, uint32_t incarnation, Peers peers);

  // Acts on the message, and on the requests whose admission has ended since the last call.
  void Handle(proto::ToTokenizer message);

  AdmissionQueue& admissions() { return admissions_; }

 private:
  void OnStatus(const proto::ServerStatus& status);
  void OnGenerate(proto::Generate request);
  void OnCancel(uint64_t request_id);
  void OnOutput(const proto::StepOutput& output);
  void OnOpened(OpenedRequest opened);
  void SendPixels(const proto::SequenceOutput& wish) const;
  void CancelOnRank(uint64_t request_id) const;
  bool IsOrphan(uint64_t request_id) const;

  const ModelText* model_;
  uint32_t worker_index_;
  uint32_t incarnation_;
  Peers peers_;
  std::optional<proto::ModelLimits> limits_;
  uint32_t frontend_incarnation_ = 0;
  std::vector<proto::Generate> waiting_for_limits_;
  std::unordered_map<uint64_t, Reply> replies_;
  // Of those that have images. The rank may ask again, after a preemption.
  std::unordered_map<uint64_t, TilePixels> pixels_;
  AdmissionQueue admissions_;
};

}  // namespace sluice
