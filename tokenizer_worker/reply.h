#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/conversation.pb.h"
#include "proto/sequence.pb.h"
#include "tokenizer_worker/admission.h"
#include "tokenizer_worker/bpe/detokenizer.h"
#include "tokenizer_worker/stop_strings.h"

namespace sluice {

// Turns the rank's output for one request into that request's events: tokens pass through the
// detokenizer, and their text through the stop strings.
class Reply {
 public:
  Reply(const proto::Generate& request, const Admitted& admitted, const PieceTable& pieces);

  // The events that need nothing from the rank.
  void Start(proto::Events& events);

  // Returns whether the reply has ended, which a stop string can make it do before the rank knows.
  bool Advance(const proto::SequenceOutput& output, proto::Events& events);

 private:
  proto::Event& AddEvent(proto::Events& events) const;
  void ScorePrompt(const proto::SequenceOutput& output);
  void SendEcho(proto::Events& events);
  void Score(TokenId id, const proto::Logprobs* logprobs, proto::ScoredToken& scored) const;
  std::optional<std::string> Write(const proto::SequenceOutput& output, proto::Delta& delta);

  uint64_t request_id_;
  bool is_conversation_;
  const PieceTable* pieces_;
  proto::Accepted accepted_;
  std::optional<proto::Echo> echo_;       // Until it is sent.
  std::vector<TokenId> prompt_to_score_;  // Empty unless the echo needs log-probabilities.
  std::vector<TokenId> stop_tokens_;      // Sorted.
  Detokenizer detokenizer_;
  StopStrings stop_strings_;
  uint32_t completion_tokens_ = 0;
  uint32_t cached_tokens_ = 0;
};

}  // namespace sluice
