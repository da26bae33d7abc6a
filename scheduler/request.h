#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "proto/control.pb.h"
#include "proto/sequence.pb.h"
#include "proto/step.pb.h"
#include "scheduler/page.h"
#include "scheduler/speculation/speculator.h"
#include "scheduler/tiles.h"
#include "scheduler/token_filter.h"

namespace sluice {

// Why the model cannot run `submit`, if it cannot.
std::optional<proto::Failure> FindFault(const proto::Submit& submit,
                                        const proto::ModelLimits& limits);

// The choices of one API request.
struct Party {
  int running = 0;
};

// What was asked and what has come of it so far. It owns no device memory, so it outlasts
// preemption.
struct Request {
  explicit Request(proto::Submit valid_submit, std::unique_ptr<TokenFilter> reply_filter = nullptr);

  int num_known() const { return static_cast<int>(tokens.size()); }
  // Counts the tokens that only the device knows yet.
  int length() const { return num_known() + samples_in_flight; }
  // How many tokens the model reads if nothing stops the request. It never reads the last sample.
  int max_computed() const;
  bool wants_scores() const { return submit.score_prompt() && num_scored < prompt_length - 1; }
  bool awaits_mask() const { return filter && !filter->Ready(samples_in_flight); }
  // The prefix that may come from the cache: the tokens whose logits are not needed.
  Tokens Skippable() const;
  proto::SlotSetup MakeSlotSetup() const;
  // Whether `token`, as the next one of the reply, ends it.
  proto::FinishReason FinishReasonOf(int32_t token) const;

  proto::Submit submit;                 // Its prompt and reply have moved to `tokens`.
  std::vector<int32_t> tokens;          // The prompt, then the reply as far as it is committed.
  std::unique_ptr<TokenFilter> filter;  // Null if any token will do.
  PageSalts salts;
  RequestTiles tiles;
  DraftHistory drafting;
  int prompt_length;
  bool alone;                        // It shares no step until it commits a token.
  int num_scored = 0;                // Prompt log-probabilities that were reported.
  std::optional<int> cached_tokens;  // Set at the first admission.
  int spans_in_flight = 0;
  int samples_in_flight = 0;
  std::shared_ptr<Party> party;
  uint64_t arrival = 0;  // Counts the requests.
  bool overdue = false;  // It has been passed so often that it now has the highest priority.
  // While it waits: what it had to compute when that was last looked up, and whether the host cache
  // has been asked.
  std::optional<int> uncached;
  bool restored = false;
  bool ended = false;  // The results of its spans in flight will be discarded.
  bool cancelled = false;
};

}  // namespace sluice
