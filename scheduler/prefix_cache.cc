#include "scheduler/prefix_cache.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

namespace sluice {

PrefixCache::Lease::~Lease() {
  for (; !path_.empty(); path_.pop_back()) {
    Node* node = path_.back();
    if (--node->leases == 0) node->idle_entry = cache_->idle_.insert(cache_->idle_.end(), node);
  }
}

void PrefixCache::Lease::Append(Node& node) {
  if (node.idle_entry) cache_->idle_.erase(*node.idle_entry);
  node.idle_entry.reset();
  ++node.leases;
  path_.push_back(&node);
}

PrefixCache::Node& PrefixCache::Lease::NodeEndingAt(int position) const {
  CHECK(position > 0 && position <= length() && position % kPageTokens == 0) << position;
  return *path_[position / kPageTokens - 1];
}

void PrefixCache::Lease::Extend(Tokens page, Block block) {
  Children& siblings = path_.empty() ? cache_->first_pages_ : path_.back()->children;
  const Page key = FirstPage(page);
  if (const auto found = siblings.find(key); found != siblings.end()) {
    Append(*found->second);
  } else {
    Append(Adopt(siblings, key, std::make_unique<Node>(Node{.block = std::move(block)})));
  }
}

void PrefixCache::Lease::SaveCheckpoint(int position, Block state, int turn_start) {
  Node& node = NodeEndingAt(position);
  if (node.checkpoint) {
    RefreshCheckpoint(position);
  } else {
    NodeList& order = cache_->checkpoints_;
    node.checkpoint = {.state = std::move(state),
                       .entry = order.insert(order.end(), &node),
                       .turn_start = turn_start};
  }
  ++node.checkpoint->claims;
}

void PrefixCache::Lease::WithdrawCheckpoint(int position) {
  Node& node = NodeEndingAt(position);
  if (!node.checkpoint || node.checkpoint->being_read) return;
  if (--node.checkpoint->claims == 0) cache_->DropCheckpoint(node);
}

void PrefixCache::Lease::RefreshCheckpoint(int position) {
  const std::optional<Checkpoint>& checkpoint = NodeEndingAt(position).checkpoint;
  if (!checkpoint || checkpoint->being_read) return;
  NodeList& order = cache_->checkpoints_;
  order.splice(order.end(), order, checkpoint->entry);
}

int32_t PrefixCache::Lease::ReadCheckpoint() {
  Checkpoint& checkpoint = NodeEndingAt(length()).checkpoint.value();
  if (!std::exchange(checkpoint.being_read, true)) {
    NodeList& being_read = cache_->checkpoints_being_read_;
    being_read.splice(being_read.end(), cache_->checkpoints_, checkpoint.entry);
  }
  ++checkpoint.claims;
  return checkpoint.state.id();
}

PrefixCache::PrefixCache(int num_blocks, int num_states)
    : num_states_(num_states), blocks_(num_blocks), states_(num_states) {}

// Leaf by leaf: the nodes' destructors would recurse once for each page of a long sequence.
PrefixCache::~PrefixCache() {
  EndStep();
  while (!idle_.empty()) EvictLeaf();
}

PrefixCache::Hit PrefixCache::Find(Tokens tokens) {
  std::vector<Node*> path;
  size_t resumable = 0;
  int turn_start = 0;
  for (Children* candidates = &first_pages_; tokens.size() >= kPageTokens;) {
    const auto found = candidates->find(FirstPage(tokens));
    if (found == candidates->end()) break;
    Node& node = *found->second;
    path.push_back(&node);
    if (!has_states() || node.checkpoint) resumable = path.size();
    if (node.checkpoint) turn_start = node.checkpoint->turn_start;
    candidates = &node.children;
    tokens = tokens.subspan(kPageTokens);
  }
  Hit hit{.lease = Lease(*this),
          .kv_length = static_cast<int>(path.size()) * kPageTokens,
          .turn_start = turn_start};
  for (Node* node : std::span(path).first(resumable)) hit.lease.Append(*node);
  return hit;
}

void PrefixCache::Forget(Tokens tokens) {
  if (tokens.size() < kPageTokens) return;
  if (auto entry = first_pages_.extract(FirstPage(tokens))) {
    Adopt(forgotten_, entry.key(), std::move(entry.mapped()));
  }
}

Block PrefixCache::AllocateBlock() {
  if (blocks_.num_free() == 0) EvictLeaf();
  return blocks_.Allocate();
}

int PrefixCache::available_states() const {
  return states_.num_free() + static_cast<int>(checkpoints_.size());
}

Block PrefixCache::AllocateState() {
  CHECK_GT(available_states(), 0);
  if (states_.num_free() == 0) DropCheckpoint(*checkpoints_.front());
  return states_.Allocate();
}

void PrefixCache::EndStep() {
  for (Node* node : checkpoints_being_read_) node->checkpoint->being_read = false;
  checkpoints_.splice(checkpoints_.end(), checkpoints_being_read_);
}

PrefixCache::Page PrefixCache::FirstPage(Tokens tokens) {
  Page page;
  std::copy_n(tokens.begin(), kPageTokens, page.begin());
  return page;
}

PrefixCache::Node& PrefixCache::Adopt(Children& siblings, const Page& page,
                                      std::unique_ptr<Node> node) {
  Node& adopted = *node;
  adopted.siblings = &siblings;
  adopted.entry = siblings.emplace(page, std::move(node));
  return adopted;
}

void PrefixCache::EvictLeaf() {
  CHECK(!idle_.empty());
  Node& leaf = *idle_.front();
  CHECK(leaf.children.empty());
  idle_.pop_front();
  if (leaf.checkpoint) DropCheckpoint(leaf);
  leaf.siblings->erase(leaf.entry);
}

void PrefixCache::DropCheckpoint(Node& node) {
  CHECK(!node.checkpoint->being_read);
  checkpoints_.erase(node.checkpoint->entry);
  node.checkpoint.reset();
}

}  // namespace sluice
