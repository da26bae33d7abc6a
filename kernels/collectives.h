// The links between the ranks of one model.
#pragma once

#include <string>
#include <vector>

#include "kernels/ops/collective.h"

namespace sluice {

// The ranks, and a slow way between them for setting up.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual int rank() const = 0;
  // The IP address at which the others reach this host. Empty if all are on it.
  virtual std::string own_host() const = 0;
  // Waits for all ranks, and returns what each gave, in order.
  virtual std::vector<std::string> Exchange(const std::string& own) = 0;
  // All ranks of the model, of which these may be some. Every one connects as many groups.
  virtual Peers& world() { return *this; }
};

// Runs the collective ops, in a back end's queue and on its memory.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual void Run(const AllReduceOp& op) = 0;
  virtual void Run(const GatherColumnsOp& op) = 0;
  virtual void Run(const BroadcastOp& op) = 0;
  virtual void Run(const SendOp& op) = 0;
  virtual void Run(const ReceiveOp& op) = 0;
};

template <class Op>
concept Collective = requires(Op op) { op.ranks; };

}  // namespace sluice
