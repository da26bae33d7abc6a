#include "scheduler/block_pool.h"

#include <glog/logging.h>

#include <utility>

namespace sluice {

Block::Block(Block&& other) noexcept : pool_(std::exchange(other.pool_, nullptr)), id_(other.id_) {}

Block& Block::operator=(Block&& other) noexcept {
  Block replaced(std::move(other));
  std::swap(pool_, replaced.pool_);
  std::swap(id_, replaced.id_);
  return *this;
}

Block::~Block() {
  if (pool_ != nullptr) pool_->returned_.push(id_);
}

BlockPool::~BlockPool() { CHECK_EQ(num_used(), 0) << "a block outlives its pool"; }

Block BlockPool::Allocate() {
  CHECK_GT(num_free(), 0);
  if (returned_.empty()) return {*this, untouched_++};
  const int32_t id = returned_.top();
  returned_.pop();
  return {*this, id};
}

}  // namespace sluice
