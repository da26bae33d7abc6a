#pragma once

#include <cstddef>
#include <map>

#include "kernels/backend.h"

namespace sluice {

// A back end's memory, kept from one check to the next so that each does not pay a GPU's driver for
// every array. An array still has an allocation to itself and lies at its end, so a sanitizer sees
// an access past it. One before it may go unseen.
class TrialMemory {
 public:
  explicit TrialMemory(Backend& backend) : backend_(backend) {}

  Backend& backend() const { return backend_; }
  // As Backend::Allocate. This must outlive the result.
  Buffer Take(size_t bytes);

 private:
  Backend& backend_;
  std::multimap<size_t, Buffer> idle_;  // By size.
};

}  // namespace sluice
