#include "tokenizer_worker/bpe/merge_table.h"

#include <algorithm>
#include <array>
#include <functional>
#include <queue>

namespace sluice {
namespace {

// Up to this many tokens, looking through all pairs for each merge is faster than a queue.
constexpr size_t kShortWord = 48;

uint64_t Pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

}  // namespace

MergeTable::MergeTable(std::span<const Rule> rules) {
  merges_.reserve(rules.size());
  uint32_t rank = 0;
  for (const auto& [left, right, joined] : rules) merges_[Pack(left, right)] = {rank++, joined};
}

MergeTable::Merge MergeTable::Find(TokenId left, TokenId right) const {
  const auto found = merges_.find(Pack(left, right));
  return found == merges_.end() ? Merge{} : found->second;
}

size_t MergeTable::Apply(std::span<TokenId> tokens) const {
  if (tokens.size() < 2) return tokens.size();
  return tokens.size() <= kShortWord ? ApplyByScanning(tokens) : ApplyByQueue(tokens);
}

size_t MergeTable::ApplyByScanning(std::span<TokenId> tokens) const {
  size_t size = tokens.size();
  std::array<Merge, kShortWord> pairs;  // Of each token with the next.
  for (size_t i = 0; i + 1 < size; ++i) pairs[i] = Find(tokens[i], tokens[i + 1]);
  while (size > 1) {
    const size_t best =
        std::ranges::min_element(pairs.data(), &pairs[size - 1], {}, &Merge::rank) - pairs.data();
    if (pairs[best].rank == kNoRank) break;
    tokens[best] = pairs[best].joined;
    --size;
    for (size_t i = best + 1; i < size; ++i) {
      tokens[i] = tokens[i + 1];
      pairs[i] = pairs[i + 1];
    }
    if (best > 0) pairs[best - 1] = Find(tokens[best - 1], tokens[best]);
    if (best + 1 < size) pairs[best] = Find(tokens[best], tokens[best + 1]);
  }
  return size;
}

// The tokens form a linked list, and each pair waits in a queue under its rank and position. An
// entry whose pair has changed is skipped when it comes up.
size_t MergeTable::ApplyByQueue(std::span<TokenId> tokens) const {
  struct Link {
    uint32_t previous;
    uint32_t next;
    Merge with_next;
  };
  const auto size = static_cast<uint32_t>(tokens.size());
  std::vector<Link> links(size);
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;
  const auto pair_up = [&](uint32_t i) {
    Link& link = links[i];
    link.with_next = link.next < size ? Find(tokens[i], tokens[link.next]) : Merge{};
    if (link.with_next.rank != kNoRank) queue.push(Pack(link.with_next.rank, i));
  };
  for (uint32_t i = 0; i < size; ++i) {
    links[i] = {.previous = i - 1, .next = i + 1};
    pair_up(i);
  }
  while (!queue.empty()) {
    const uint64_t entry = queue.top();
    queue.pop();
    const auto i = static_cast<uint32_t>(entry);
    Link& link = links[i];
    if (Pack(link.with_next.rank, i) != entry) continue;
    tokens[i] = link.with_next.joined;
    links[link.next].with_next = {};
    link.next = links[link.next].next;
    if (link.next < size) links[link.next].previous = i;
    if (i > 0) pair_up(link.previous);
    pair_up(i);
  }
  size_t left = 0;
  for (uint32_t i = 0; i < size; i = links[i].next) tokens[left++] = tokens[i];
  return left;
}

}  // namespace sluice
