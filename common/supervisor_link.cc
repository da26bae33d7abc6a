#include "common/supervisor_link.h"

namespace sluice {

SupervisorLink::SupervisorLink(const proto::WorkerLaunch& launch)
    : outbox_(SupervisorAddress(launch.run_directory())) {
  sender_.set_role(launch.role());
  sender_.set_index(launch.index());
  sender_.set_incarnation(launch.incarnation());
}

void SupervisorLink::ReportProgress(const std::string& stage, uint64_t done, uint64_t total) {
  proto::WorkerReport report = sender_;
  report.mutable_progress()->set_stage(stage);
  report.mutable_progress()->set_done(done);
  report.mutable_progress()->set_total(total);
  Send(report);
}

void SupervisorLink::ReportReady(const proto::Ready& ready) {
  proto::WorkerReport report = sender_;
  *report.mutable_ready() = ready;
  Send(report);
}

void SupervisorLink::ReportLoad(const proto::SchedulerLoad& load) {
  proto::WorkerReport report = sender_;
  *report.mutable_load() = load;
  Send(report);
}

void SupervisorLink::ReportFatalError(const std::string& message) {
  proto::WorkerReport report = sender_;
  report.set_fatal_error(message);
  Send(report);
}

void SupervisorLink::Send(const proto::WorkerReport& report) {
  const std::lock_guard lock(mutex_);
  outbox_.Send(report);
}

}  // namespace sluice
