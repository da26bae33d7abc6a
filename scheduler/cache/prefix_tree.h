#pragma once

#include <array>
#include <boost/intrusive/list.hpp>
#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "scheduler/cache/block_pool.h"
#include "scheduler/page.h"

namespace sluice {

struct PrefixNode;

// What one cache group keeps for a node: the block, or the state, that ends with its page.
struct CacheEntry : boost::intrusive::list_base_hook<> {
  using List = boost::intrusive::list<CacheEntry>;

  CacheEntry(Block block, PrefixNode& node, List& idle, uint64_t step)
      : block(std::move(block)), node(node), idle(idle), step(step) {}
  ~CacheEntry();

  void Hold();
  void Release();
  // Moves it to the end of the eviction order, if it is idle.
  void Refresh();

  Block block;
  PrefixNode& node;
  List& idle;                // Its group's, which has it while nobody holds it.
  uint64_t step;             // In which it was cached.
  int holders = 0;           // They keep it from eviction.
  int claims = 0;            // Without one, it is freed when its last holder lets go.
  bool goes_to_host = true;  // When it is evicted.
};

// One page of one prefix. It names the tokens up to its end, and owns no memory but its entries'.
struct PrefixNode : boost::intrusive::list_base_hook<> {
  // Keys are compared whole, so no two prefixes can ever be taken for each other.
  struct Key {
    auto operator<=>(const Key&) const = default;

    std::array<int32_t, kPageTokens> tokens;
    std::string salt;  // See PageSalts.
  };
  // Only forgotten pages can repeat.
  using Children = std::multimap<Key, std::unique_ptr<PrefixNode>>;

  std::vector<std::unique_ptr<CacheEntry>> entries;  // By group. Null where it has none.
  std::vector<std::unique_ptr<CacheEntry>> copies;   // Likewise, in the host cache.
  Children children;
  Children* siblings = nullptr;
  Children::iterator place;  // In `siblings`.
  uint64_t step = 0;         // In which it last came to the device.
  uint64_t restored_by = 0;  // The last batch of transfers that filled one of its entries.
  // Only copies are left of it, and of all that follows it. A lease brings it back, and must then
  // give it the entries of the groups that retain everything.
  bool demoted = false;
  int leases = 0;
  int turn_start = 0;  // See ResumePoints.
};

// Nodes from the root on, one for each page.
using PrefixPath = std::span<PrefixNode* const>;

// A radix tree with one page of tokens in each node. Each salt has first pages of its own.
class PrefixTree {
 public:
  using List = boost::intrusive::list<PrefixNode>;

  // A path whose nodes stay in the tree while it lives.
  class Lease {
   public:
    Lease(PrefixTree& tree, PageSalts salts, PrefixPath path);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    int length() const { return static_cast<int>(path_.size()) * kPageTokens; }
    // `position` is a positive multiple of kPageTokens, at most length().
    PrefixNode& NodeEndingAt(int position) const;
    // Goes on to the last whole page of `tokens`, which start with its own.
    void Extend(Tokens tokens);

   private:
    void Append(PrefixNode& node);

    PrefixTree& tree_;
    PageSalts salts_;
    std::vector<PrefixNode*> path_;
  };

  explicit PrefixTree(size_t num_groups) : num_groups_(num_groups) {}
  ~PrefixTree();

  // The longest path with which `tokens` start.
  std::vector<PrefixNode*> Match(const PageSalts& salts, Tokens tokens) const;
  // Hides, for good, the first page of `tokens` and all that follows it. Leases stay valid.
  void Forget(const PageSalts& salts, Tokens tokens);
  // The nodes on the device that have no lease, least recently used first. A lease ends from its
  // last page to its first, so each comes before its parent.
  List& idle() { return idle_; }
  // Frees the entries of the first idle node.
  void DemoteOldest();
  // With all that follows it. It must have no lease.
  void Drop(PrefixNode& node);
  // Drops all that was cached from step `first` on. There must be no lease.
  void Discard(uint64_t first);

  // What is cached from now on may have been written by step `number`, but by no later one.
  void BeginStep(uint64_t number) { step_ = number; }
  uint64_t step() const { return step_; }

 private:
  void Unlink(PrefixNode& node);

  size_t num_groups_;
  uint64_t step_ = 0;
  PrefixNode::Children first_pages_;
  PrefixNode::Children forgotten_;
  List idle_;
  List demoted_;
};

}  // namespace sluice
