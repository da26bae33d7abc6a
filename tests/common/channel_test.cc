#include "common/channel.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>

#include "common/error.h"
#include "common/supervisor_link.h"
#include "tests/common/temporary_folder.h"

namespace sluice {
namespace {

constexpr std::chrono::milliseconds kPatience{20'000};

proto::Progress Numbered(uint64_t number) {
  proto::Progress message;
  message.set_done(number);
  return message;
}

class Channel : public testing::Test {
 protected:
  TemporaryFolder folder;
  std::string address = SupervisorAddress(folder.path());
};

TEST_F(Channel, MessagesWaitInOrderForAReceiverThatStartsLater) {
  constexpr uint64_t kCount = 5000;  // More than ZeroMQ queues by default.
  Outbox<proto::Progress> outbox(address);
  for (uint64_t i = 0; i < kCount; ++i) outbox.Send(Numbered(i));
  Inbox<proto::Progress> inbox(address);
  for (uint64_t i = 0; i < kCount; ++i) ASSERT_EQ(inbox.Receive(kPatience).value().done(), i);
  EXPECT_FALSE(inbox.Receive(kNoWait));
}

TEST_F(Channel, ASenderFindsTheReceiversReplacement) {
  Outbox<proto::Progress> outbox(address);
  std::optional<Inbox<proto::Progress>> inbox(address);
  outbox.Send(Numbered(1));
  ASSERT_TRUE(inbox->Receive(kPatience));
  inbox.emplace(address);
  // What is sent before the sender notices the change is lost.
  std::optional<proto::Progress> received;
  for (int attempt = 0; attempt < 200 && !received; ++attempt) {
    outbox.Send(Numbered(2));
    received = inbox->Receive(std::chrono::milliseconds(100));
  }
  EXPECT_EQ(received.value().done(), 2);
}

TEST_F(Channel, TheDescriptorWakesAnEventLoop) {
  Inbox<proto::Progress> inbox(address);
  ASSERT_FALSE(inbox.Receive(kNoWait));
  Outbox<proto::Progress> outbox(address);
  outbox.Send(Numbered(7));
  std::optional<proto::Progress> received;
  while (!received) {
    pollfd source{.fd = inbox.fd(), .events = POLLIN};
    ASSERT_EQ(poll(&source, 1, kPatience.count()), 1);
    received = inbox.Receive(kNoWait);
  }
  EXPECT_EQ(received->done(), 7);
}

TEST_F(Channel, AnAddressThatCannotBeOpenedIsNamed) {
  EXPECT_THAT([&] { Inbox<proto::Progress>(RankAddress(folder.path() + "/absent")); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("absent/rank0")));
}

TEST_F(Channel, AWorkersReportSaysWhoSentIt) {
  Inbox<proto::WorkerReport> inbox(address);
  proto::WorkerLaunch launch;
  launch.set_run_directory(folder.path());
  launch.set_role(proto::ROLE_TOKENIZER);
  launch.set_index(2);
  launch.set_incarnation(3);
  SupervisorLink link(launch);
  link.ReportFatalError("no vocabulary");

  const proto::WorkerReport report = inbox.Receive(kPatience).value();
  EXPECT_EQ(report.role(), proto::ROLE_TOKENIZER);
  EXPECT_EQ(report.index(), 2);
  EXPECT_EQ(report.incarnation(), 3);
  EXPECT_EQ(report.fatal_error(), "no vocabulary");
}

TEST_F(Channel, AFatalErrorThatQuotesBrokenUtf8StillArrives) {
  Inbox<proto::WorkerReport> inbox(address);
  proto::WorkerLaunch launch;
  launch.set_run_directory(folder.path());
  SupervisorLink link(launch);
  link.ReportFatalError("no token `caf\xE9`");

  EXPECT_EQ(inbox.Receive(kPatience).value().fatal_error(), "no token `caf\uFFFD`");
}

}  // namespace
}  // namespace sluice
