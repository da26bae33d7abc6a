#pragma once

#include <cstdint>
#include <span>

namespace sluice {

// Says which tokens may come next in one reply. It is told only of committed tokens, so neither a
// preemption nor a discarded step has anything to undo.
class TokenFilter {
 public:
  virtual ~TokenFilter() = default;

  // Whether it may forbid a token after `unseen` more, whatever those are.
  virtual bool MayForbid(int unseen) const = 0;
  // Sets the bits of the tokens that may come next, as Engine::Sample takes them, and clears the
  // others. Throws an exception that says why if the reply cannot go on.
  virtual void FillMask(std::span<uint32_t> mask) = 0;
  // Takes a token that it allowed, other than the reply's last.
  virtual void Accept(int32_t token) = 0;
};

}  // namespace sluice
