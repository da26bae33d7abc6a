#pragma once

#include <mutex>
#include <string>

#include "common/channel.h"
#include "proto/control.pb.h"

namespace sluice {

// A worker's line to the supervisor. Any thread may report.
class SupervisorLink {
 public:
  explicit SupervisorLink(const proto::WorkerLaunch& launch);

  void ReportProgress(const std::string& stage, uint64_t done, uint64_t total);
  void ReportReady(const proto::Ready& ready = {});
  void ReportLoad(const proto::SchedulerLoad& load);
  void ReportFatalError(const std::string& message);

 private:
  void Send(const proto::WorkerReport& report);

  proto::WorkerReport sender_;
  std::mutex mutex_;
  Outbox<proto::WorkerReport> outbox_;
};

}  // namespace sluice
