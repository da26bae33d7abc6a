#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "scheduler/block_pool.h"
#include "scheduler/page.h"

namespace sluice {

// A radix tree with one page of tokens in each node. A node owns the page's KV block, and may own a
// checkpoint: the recurrent state at the page's end. The pools are here too, because a pool that
// runs dry evicts from the tree.
class PrefixCache {
  struct Node;

 public:
  // A path from the root, whose KV blocks are safe from eviction while it lives. Its checkpoints
  // are not. A `position` is a positive multiple of kPageTokens, at most length().
  class Lease {
   public:
    Lease(Lease&&) noexcept = default;
    Lease& operator=(Lease&&) = delete;
    ~Lease();

    int length() const { return static_cast<int>(path_.size()) * kPageTokens; }
    int32_t block(int page) const { return path_[page]->block.id(); }

    // Caches the next page, which `block` holds. If the cache has it already, `block` is freed.
    void Extend(Tokens page, Block block);

    // Caches the state at `position`. If the cache has it already, `state` is freed.
    // A later hit there reports `turn_start`.
    void SaveCheckpoint(int position, Block state, int turn_start = 0);
    // Undoes SaveCheckpoint, unless someone else has saved or read the same checkpoint.
    void WithdrawCheckpoint(int position);
    // Moves the checkpoint at `position`, if there is one, to the end of the eviction order.
    void RefreshCheckpoint(int position);
    // The checkpoint at the path's end, which stays until EndStep.
    int32_t ReadCheckpoint();

   private:
    friend class PrefixCache;
    explicit Lease(PrefixCache& cache) : cache_(&cache) {}
    void Append(Node& node);
    Node& NodeEndingAt(int position) const;

    PrefixCache* cache_;
    std::vector<Node*> path_;
  };

  struct Hit {
    Lease lease;     // The longest prefix from which every cache group can resume.
    int kv_length;   // How far the KV blocks alone matched.
    int turn_start;  // What was saved with the checkpoint at the lease's end, or 0.
  };

  // `num_states` is 0 for a model without recurrent state.
  PrefixCache(int num_blocks, int num_states);
  ~PrefixCache();

  Hit Find(Tokens tokens);
  // Hides, for good, the first page of `tokens` and all that follows it. Leases stay valid.
  void Forget(Tokens tokens);

  int blocks_in_use() const { return blocks_.num_used() - static_cast<int>(idle_.size()); }
  int available_blocks() const { return blocks_.num_free() + static_cast<int>(idle_.size()); }
  // One must be available. If none is free, the least recently used leaf is evicted.
  Block AllocateBlock();

  bool has_states() const { return num_states_ > 0; }
  int num_states() const { return num_states_; }
  int available_states() const;
  // One must be available. If none is free, the least recently used checkpoint is evicted.
  Block AllocateState();
  // Ends the planning of a step: later steps may overwrite the checkpoints that it reads.
  void EndStep();

 private:
  using Page = std::array<int32_t, kPageTokens>;
  // Only the pages under `forgotten_` can repeat.
  using Children = std::multimap<Page, std::unique_ptr<Node>>;
  using NodeList = std::list<Node*>;

  struct Checkpoint {
    Block state;
    NodeList::iterator entry;  // In `checkpoints_being_read_` or else in `checkpoints_`.
    bool being_read = false;
    int claims = 0;  // Saves and reads, less withdrawals.
    int turn_start = 0;
  };

  struct Node {
    Block block;
    Children children;
    Children* siblings = nullptr;
    Children::iterator entry;  // In `siblings`.
    int leases = 0;
    std::optional<NodeList::iterator> idle_entry;
    std::optional<Checkpoint> checkpoint;
  };

  static Page FirstPage(Tokens tokens);
  static Node& Adopt(Children& siblings, const Page& page, std::unique_ptr<Node> node);
  void EvictLeaf();
  void DropCheckpoint(Node& node);

  int num_states_;
  BlockPool blocks_;
  BlockPool states_;
  Children first_pages_;
  Children forgotten_;
  // Nodes without a lease, least recently used first. A lease ends from its last page to its first,
  // so each node comes before its parent, and the first one is a leaf.
  NodeList idle_;
  NodeList checkpoints_;  // Least recently used first.
  NodeList checkpoints_being_read_;
};

}  // namespace sluice
