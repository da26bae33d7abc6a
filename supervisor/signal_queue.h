#pragma once

#include <optional>

#include "common/file_descriptor.h"

namespace sluice {

// Turns SIGINT, SIGTERM, SIGHUP and SIGCHLD into something that poll() can wait for. It blocks them
// for good, so make it before any thread is started.
class SignalQueue {
 public:
  SignalQueue();

  int fd() const { return fd_.get(); }

  // The next signal that has arrived, if any.
  std::optional<int> Take();

 private:
  FileDescriptor fd_;
};

}  // namespace sluice
