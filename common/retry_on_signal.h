#pragma once

#include <cerrno>
#include <zmq.hpp>

namespace sluice {

// Calls a ZeroMQ `operation` again whenever a signal interrupts it.
template <class Operation>
auto RetryOnSignal(Operation operation) {
  while (true) {
    try {
      return operation();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
  }
}

}  // namespace sluice
