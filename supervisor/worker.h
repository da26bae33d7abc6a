#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "common/channel.h"
#include "proto/control.pb.h"
#include "proto/inbox.pb.h"
#include "supervisor/child_process.h"
#include "supervisor/restart_policy.h"

namespace sluice {

// "frontend", "tokenizer 0" or "scheduler".
std::string WorkerName(const proto::WorkerLaunch& launch);

// One place in the process tree, and the processes that fill it one after another. Each is run as
// `EXECUTABLE worker NAME --build BUILD_ID`, with its WorkerLaunch on standard input.
class Worker {
 public:
  using Time = RestartPolicy::Time;

  // Starts the first process. A frontend gets the socket `launch.listen_fd()`.
  Worker(std::filesystem::path executable, proto::WorkerLaunch launch);

  proto::WorkerStatus status() const;

  // Whether the report is from the present process, and not from one that it replaced.
  bool IsAuthorOf(const proto::WorkerReport& report) const;
  void OnReady(Time now);
  void OnFatalError(const std::string& message);

  // Passes on what this role takes of the status, if that has changed. A worker's Ready is itself a
  // change, so a new process always hears it.
  void Tell(const proto::ServerStatus& status);

  bool HasEnded();

  // Notices a death, and restarts the process when that is due. Throws an Error, with the worker's
  // own message if it left one, when restarting is of no use.
  void KeepAlive(Time now);

  // When KeepAlive must next be called, even if nothing happens.
  std::optional<Time> restart_time() const { return restart_time_; }

 private:
  void Start();
  void OnDeath(const ProcessEnd& end, Time now);

  std::filesystem::path executable_;
  proto::WorkerLaunch launch_;
  std::optional<Outbox<proto::ToFrontend>> to_frontend_;
  std::optional<Outbox<proto::ToTokenizer>> to_tokenizer_;
  std::string told_;  // The last status that was passed on, serialized.
  RestartPolicy policy_;
  std::optional<Time> restart_time_;
  std::optional<ChildProcess> process_;
  bool is_ready_ = false;
  std::optional<std::string> fatal_error_;
};

}  // namespace sluice
