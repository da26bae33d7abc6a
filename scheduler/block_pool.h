#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

namespace sluice {

class BlockPool;

// Owns one block of a pool, and gives it back when destroyed.
class Block {
 public:
  Block(Block&& other) noexcept;
  Block& operator=(Block&& other) noexcept;
  ~Block();

  int32_t id() const { return id_; }

 private:
  friend class BlockPool;
  Block(BlockPool& pool, int32_t id) : pool_(&pool), id_(id) {}

  BlockPool* pool_;  // Null once moved from.
  int32_t id_;
};

// The ids 0 to size - 1, of KV blocks, recurrent states or slots. It must outlive its blocks.
class BlockPool {
 public:
  explicit BlockPool(int size) : size_(size) {}
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool();

  int num_used() const { return untouched_ - static_cast<int>(returned_.size()); }
  int num_free() const { return size_ - num_used(); }

  // The lowest free block, so that memory at the top stays untouched. One must be free.
  Block Allocate();

 private:
  friend class Block;

  int size_;
  int32_t untouched_ = 0;  // No id from here on was ever handed out.
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> returned_;
};

}  // namespace sluice
