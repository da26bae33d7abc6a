#include "scheduler/cache/prefix_tree.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

namespace sluice {
namespace {

PrefixNode::Key KeyOf(const PageSalts& salts, Tokens tokens, size_t page) {
  const auto salt = salts.find(page);
  PrefixNode::Key key{.salt = salt != salts.end() ? salt->second : ""};
  std::ranges::copy(tokens.subspan(page * kPageTokens, kPageTokens), key.tokens.begin());
  return key;
}

PrefixNode& Adopt(PrefixNode::Children& siblings, const PrefixNode::Key& key,
                  std::unique_ptr<PrefixNode> node) {
  PrefixNode& adopted = *node;
  adopted.siblings = &siblings;
  adopted.place = siblings.emplace(key, std::move(node));
  return adopted;
}

}  // namespace

CacheEntry::~CacheEntry() {
  CHECK_EQ(holders, 0);
  if (is_linked()) idle.erase(idle.iterator_to(*this));
}

void CacheEntry::Hold() {
  if (holders++ == 0) idle.erase(idle.iterator_to(*this));
}

void CacheEntry::Release() {
  if (--holders == 0) idle.push_back(*this);
}

void CacheEntry::Refresh() {
  if (holders == 0) idle.splice(idle.end(), idle, idle.iterator_to(*this));
}

PrefixTree::Lease::Lease(PrefixTree& tree, PageSalts salts, PrefixPath path)
    : tree_(tree), salts_(std::move(salts)) {
  for (PrefixNode* node : path) Append(*node);
}

PrefixTree::Lease::~Lease() {
  for (; !path_.empty(); path_.pop_back()) {
    if (--path_.back()->leases == 0) tree_.idle_.push_back(*path_.back());
  }
}

void PrefixTree::Lease::Append(PrefixNode& node) {
  if (node.is_linked()) tree_.Unlink(node);
  if (std::exchange(node.demoted, false)) node.step = tree_.step_;
  ++node.leases;
  path_.push_back(&node);
}

PrefixNode& PrefixTree::Lease::NodeEndingAt(int position) const {
  CHECK(position > 0 && position <= length() && position % kPageTokens == 0) << position;
  return *path_[position / kPageTokens - 1];
}

void PrefixTree::Lease::Extend(Tokens tokens) {
  while (path_.size() < tokens.size() / kPageTokens) {
    PrefixNode::Children& siblings = path_.empty() ? tree_.first_pages_ : path_.back()->children;
    const PrefixNode::Key key = KeyOf(salts_, tokens, path_.size());
    if (const auto found = siblings.find(key); found != siblings.end()) {
      Append(*found->second);
      continue;
    }
    PrefixNode& node = Adopt(siblings, key, std::make_unique<PrefixNode>());
    node.entries.resize(tree_.num_groups_);
    node.copies.resize(tree_.num_groups_);
    node.step = tree_.step_;
    Append(node);
  }
}

PrefixTree::~PrefixTree() {
  while (!demoted_.empty()) Drop(demoted_.front());
  while (!idle_.empty()) Drop(idle_.front());
}

std::vector<PrefixNode*> PrefixTree::Match(const PageSalts& salts, Tokens tokens) const {
  std::vector<PrefixNode*> path;
  while (path.size() < tokens.size() / kPageTokens) {
    const PrefixNode::Children& candidates = path.empty() ? first_pages_ : path.back()->children;
    const auto found = candidates.find(KeyOf(salts, tokens, path.size()));
    if (found == candidates.end()) break;
    path.push_back(found->second.get());
  }
  return path;
}

void PrefixTree::Forget(const PageSalts& salts, Tokens tokens) {
  if (tokens.size() < kPageTokens) return;
  if (auto first = first_pages_.extract(KeyOf(salts, tokens, 0)))
    Adopt(forgotten_, first.key(), std::move(first.mapped()));
}

// Each list has a node before its parent, so the next one outlasts a Drop.
void PrefixTree::Discard(uint64_t first) {
  for (List* nodes : {&demoted_, &idle_}) {
    for (auto next = nodes->begin(); next != nodes->end();) {
      PrefixNode& node = *next++;
      for (auto* tier : {&node.entries, &node.copies}) {
        for (std::unique_ptr<CacheEntry>& entry : *tier) {
          if (entry && entry->step >= first) entry.reset();
        }
      }
      if (node.step >= first) Drop(node);
    }
  }
}

void PrefixTree::DemoteOldest() {
  PrefixNode& node = idle_.front();
  for (std::unique_ptr<CacheEntry>& entry : node.entries) entry.reset();
  node.demoted = true;
  demoted_.splice(demoted_.end(), idle_, idle_.begin());
}

// Leaf by leaf: the nodes' destructors would recurse once for each page of a long sequence.
void PrefixTree::Drop(PrefixNode& node) {
  std::vector<PrefixNode*> above;
  for (PrefixNode* next = &node;;) {
    if (!next->children.empty()) {
      above.push_back(std::exchange(next, next->children.begin()->second.get()));
      continue;
    }
    Unlink(*next);
    next->siblings->erase(next->place);
    if (above.empty()) return;
    next = above.back();
    above.pop_back();
  }
}

void PrefixTree::Unlink(PrefixNode& node) {
  List& nodes = node.demoted ? demoted_ : idle_;
  nodes.erase(nodes.iterator_to(node));
}

}  // namespace sluice
