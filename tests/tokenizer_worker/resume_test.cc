#include <utility>

#include "tests/tokenizer_worker/request_table_fixture.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class ResumeTest : public RequestTableTest {
 protected:
  // Plays the rank for the latest Submit, up to the reply's token `end`.
  void Generate(const Ids& ids, size_t end) {
    const proto::Submit submit = submits_.back();
    for (size_t i = submit.reply_ids_size(); i < end; ++i) {
      proto::FinishReason reason = {};
      if (i + 1 == submit.max_tokens()) reason = proto::FINISH_REASON_LENGTH;
      if (ids[i] == kEos) reason = proto::FINISH_REASON_STOP;
      Step({Output({ids[i]}, reason)});
    }
  }

  // The Deltas so far, and then the last Finished.
  std::string TakeTranscript() {
    std::string transcript;
    for (const proto::Event& event : events_) transcript += event.delta().SerializeAsString();
    EXPECT_TRUE(events_.back().has_finished());
    transcript += events_.back().SerializeAsString();
    events_.clear();
    return transcript;
  }

  void ExpectSameReplyWhereverItIsCut(const proto::Generate& request, const Ids& ids) {
    Send(request);
    Generate(ids, ids.size());
    const std::string whole = TakeTranscript();
    for (size_t cut = 0; cut <= ids.size(); ++cut) {
      Send(request);
      Generate(ids, cut);
      proto::Generate again = request;
      for (const proto::Event& event : events_) {
        again.mutable_resume()->mutable_token_ids()->MergeFrom(event.delta().token_ids());
      }
      const bool had_ended = events_.back().has_finished();
      Start();
      submits_.clear();
      Send(again);
      ASSERT_EQ(submits_.empty(), had_ended) << cut;
      if (!had_ended) Generate(ids, ids.size());
      EXPECT_EQ(TakeTranscript(), whole) << cut;
    }
  }
};

TEST_F(ResumeTest, ReasoningAndCallsInProgressGoOn) {
  Write("chat_template.jinja", "<tool_call>");
  Start();
  proto::Generate request = Chat({"hi"});
  request.mutable_conversation()->set_tools_json(R"([{"function": {"name": "f"}}])");
  Ids ids = Bytes(R"(é</think>a<tool_call>{"name":"f","arguments":{}})");
  ids.insert(ids.begin(), kThink);
  ids.push_back(kEos);
  ExpectSameReplyWhereverItIsCut(request, ids);
  request.set_tool_calls(proto::Generate::AT_MOST_ONE);
  ExpectSameReplyWhereverItIsCut(request, ids);
}

TEST_F(ResumeTest, HeldTextIsNeitherLostNorRepeated) {
  proto::Generate request = Completion();
  request.add_stop_strings("aab");
  ExpectSameReplyWhereverItIsCut(request, Bytes("😀aaxaaab!"));
  request.set_max_tokens(6);
  ExpectSameReplyWhereverItIsCut(request, Bytes("😀aa"));
}

TEST_F(ResumeTest, ContextThatHasShrunkEndsTheReplyWithItsHeldText) {
  proto::Generate request = Prompt(Ids(58, 1));
  request.add_stop_strings("bcd");
  for (const TokenId id : Bytes("abc")) request.mutable_resume()->add_token_ids(id);
  Send(request);
  EXPECT_THAT(submits_, IsEmpty());
  EXPECT_THAT(texts_, ElementsAre("bc"));
  EXPECT_EQ(events_.back().finished().reason(), proto::FINISH_REASON_LENGTH);
}

TEST_F(ResumeTest, EchoIsNotRepeatedAndAloneReachesTheRank) {
  proto::Generate request = Completion();
  request.set_echo(true);
  request.mutable_sampling()->set_top_logprobs(0);
  request.mutable_resume()->set_echoed(true);
  request.mutable_resume()->set_alone(true);
  Send(request);
  StepEach({'a'});
  EXPECT_FALSE(submits_.at(0).score_prompt());
  EXPECT_TRUE(submits_[0].alone());
  EXPECT_TRUE(events_.at(1).has_delta());
}

TEST_F(ResumeTest, FrontendLearnsTheSeedAndTheCachedTokensEarly) {
  Send(Completion());
  proto::SequenceOutput output = Output({'a'});
  output.set_cached_tokens(16);
  Step({output, output});
  EXPECT_EQ(events_.at(0).accepted().seed(), submits_.at(0).sampling().seed());
  EXPECT_EQ(events_.at(1).delta().cached_tokens(), 16);
  EXPECT_EQ(events_.at(2).delta().cached_tokens(), 0);
}

}  // namespace
}  // namespace sluice
