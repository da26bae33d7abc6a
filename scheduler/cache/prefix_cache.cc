#include "scheduler/cache/prefix_cache.h"

#include <glog/logging.h>

#include <algorithm>
#include <limits>
#include <ranges>

namespace sluice {
namespace {

GroupFactory* FactoryOf(proto::CacheGroup::Retention retention) {
  if (retention == proto::CacheGroup::EVERYTHING) return MakeFullGroup;
  return retention == proto::CacheGroup::WINDOW ? MakeWindowGroup : MakeCheckpointGroup;
}

// The nodes whose entries of a group a sequence needs in order to go on from the path's end, from
// the last one back.
auto NodesToResume(const proto::CacheGroup& group, PrefixPath path) {
  const auto pages = static_cast<int>(path.size());
  const int stride =
      HoldsStates(group) ? pages : static_cast<int>(group.tokens_per_block()) / kPageTokens;
  return std::views::iota(0, pages / stride - FirstVisibleBlock(group, pages * kPageTokens)) |
         std::views::transform([=](int back) { return path[pages - 1 - back * stride]; });
}

}  // namespace

PrefixCache::PrefixCache(const proto::ModelLimits& limits)
    : alignment_(ResumeAlignment(limits)), host_(limits, tree_), tree_(limits.cache_groups_size()) {
  CHECK(limits.cache_groups(0).retention() == proto::CacheGroup::EVERYTHING &&
        limits.cache_groups(0).tokens_per_block() == kPageTokens);
  for (int index = 0; const proto::CacheGroup& group : limits.cache_groups()) {
    CHECK_EQ(group.tokens_per_block() % kPageTokens, 0U);
    groups_.push_back(FactoryOf(group.retention())(limits, index++, tree_, host_));
  }
}

int PrefixCache::HitLength(PrefixPath path, bool with_copies) const {
  const auto has = [&](size_t group, const PrefixNode* node) {
    return node->entries[group] || (with_copies && node->copies[group]);
  };
  // The groups that retain everything set a bound in one pass, so the search below can skip them.
  std::vector<size_t> others;
  for (size_t group = 0; group < groups_.size(); ++group) {
    const proto::CacheGroup& spec = groups_[group]->spec();
    if (spec.retention() != proto::CacheGroup::EVERYTHING) {
      others.push_back(group);
      continue;
    }
    const size_t stride = spec.tokens_per_block() / kPageTokens;
    size_t pages = 0;
    while (pages + stride <= path.size() && has(group, path[pages + stride - 1])) pages += stride;
    path = path.first(pages);
  }
  int length = RoundDown(static_cast<int>(path.size()) * kPageTokens, alignment_);
  const auto resumes = [&](size_t group) {
    return std::ranges::all_of(
        NodesToResume(groups_[group]->spec(), path.first(length / kPageTokens)),
        [&](const PrefixNode* node) { return has(group, node); });
  };
  while (length > 0 && !std::ranges::all_of(others, resumes)) length -= alignment_;
  return length;
}

Hit PrefixCache::FindHit(PrefixPath path) const {
  const int length = HitLength(path, /*with_copies=*/false);
  return {length, static_cast<int>(path.size()) * kPageTokens,
          length > 0 ? path[length / kPageTokens - 1]->turn_start : 0};
}

int PrefixCache::Restore(const Request& request) {
  if (groups_.front()->spec().host_blocks() == 0) return 0;
  const std::vector<PrefixNode*> matched = tree_.Match(request.salts, request.Skippable());
  const int length = FindLongestHit(matched);
  const int gain = length - FindHit(matched).length;
  if (gain == 0) return 0;
  const PrefixPath path = PrefixPath(matched).first(length / kPageTokens);

  std::vector<CacheEntry*> held;
  std::vector<std::pair<size_t, PrefixNode*>> missing;
  for (size_t group = 0; group < groups_.size(); ++group) {
    int room = groups_[group]->available();
    for (PrefixNode* node : std::views::reverse(NodesToResume(groups_[group]->spec(), path))) {
      CacheEntry* entry = node->entries[group].get();
      if (entry == nullptr) missing.emplace_back(group, node);
      if (entry == nullptr || entry->holders == 0) --room;
      held.push_back(entry != nullptr ? entry : node->copies[group].get());
    }
    if (room < 0) return 0;
  }
  // Making room must not evict the rest of the hit, from the device or from the host.
  const PrefixTree::Lease lease(tree_, request.salts, path);
  for (CacheEntry* entry : held) entry->Hold();
  std::vector<Block> blocks;
  blocks.reserve(missing.size());
  for (size_t first = 0; const auto& [group, node] : missing) {
    blocks.push_back(groups_[group]->AllocateForTransfer());
    if (blocks.size() < missing.size() && missing[blocks.size()].first == group) continue;
    // As in BlockTable::Grow.
    std::ranges::sort(std::span(blocks).subspan(std::exchange(first, blocks.size())), {},
                      &Block::id);
  }
  for (size_t i = 0; const auto& [group, node] : missing) {
    node->restored_by = host_.transfers().Add(/*to_host=*/false, group, blocks[i].id(),
                                              node->copies[group]->block.id());
    groups_[group]->Insert(*node, std::move(blocks[i++])).claims = 1;
  }
  for (CacheEntry* entry : held) entry->Release();
  return gain;
}

bool PrefixCache::HasRoomForRound(int spans) const {
  static_assert(kMaxRoundLength <= kPageTokens);
  return std::ranges::all_of(groups_, [&](const auto& group) {
    return HoldsStates(group->spec()) || group->available() >= spans;
  });
}

std::vector<int> PrefixCache::HeldBlocks() const {
  std::vector<int> held;
  held.reserve(groups_.size());
  for (const auto& group : groups_) held.push_back(group->num_held());
  return held;
}

void PrefixCache::EndStep() {
  for (const auto& group : groups_) group->EndStep();
}

SequenceCache::SequenceCache(PrefixCache& cache, const Request& request, PrefixPath matched)
    : cache_(cache),
      hit_(cache.FindHit(matched)),
      sequence_{request,
                {cache.tree(), request.salts, matched.first(hit_.length / kPageTokens)},
                ChooseResumePoints(request, hit_, cache.alignment()),
                cache.alignment()} {
  for (const auto& group : cache.groups()) tables_.push_back(group->OpenTable(sequence_));
}

uint64_t SequenceCache::restored_by() const {
  uint64_t batch = 0;
  for (int end = kPageTokens; end <= hit_.length; end += kPageTokens)
    batch = std::max(batch, sequence_.lease.NodeEndingAt(end).restored_by);
  return batch;
}

bool SequenceCache::Fits(const Vacancy& vacancy) const {
  for (size_t i = 0; i < tables_.size(); ++i) {
    if (tables_[i]->BlocksToStart(vacancy) > cache_.groups()[i]->available() ||
        tables_[i]->SegmentsToStart() > vacancy.segments)
      return false;
  }
  return true;
}

void SequenceCache::AddBlocksToStart(const Vacancy& vacancy, std::vector<int>& blocks) const {
  for (size_t i = 0; i < tables_.size(); ++i) blocks[i] += tables_[i]->BlocksToStart(vacancy);
}

void SequenceCache::AddBlocksToGoOn(int computed, std::vector<int>& blocks) const {
  for (size_t i = 0; i < tables_.size(); ++i) blocks[i] += tables_[i]->BlocksToGoOn(computed);
}

void SequenceCache::Start() {
  cache_.host().transfers().Await(restored_by());
  for (const auto& table : tables_) table->Start();
}

int SequenceCache::Reach() const {
  int64_t reach = std::numeric_limits<int>::max();
  for (const auto& table : tables_) reach = std::min(reach, table->Reach());
  return static_cast<int>(reach);
}

int SequenceCache::Plan(int end, bool others_wait, proto::Span& span) {
  int segments = 0;
  for (const auto& table : tables_) {
    proto::GroupUse& use = *span.add_groups();
    table->Plan(static_cast<int>(span.position()), end, others_wait, use);
    segments = std::max(segments, use.segments_size());
  }
  return segments;
}

void SequenceCache::PlanRound(int end, proto::Span& span) {
  for (const auto& table : tables_)
    table->PlanRound(static_cast<int>(span.position()), end, *span.add_groups());
}

void SequenceCache::PlanKept(int end, proto::Span& span) {
  for (const auto& table : tables_)
    table->PlanKept(static_cast<int>(span.position()), end, *span.add_groups());
}

void SequenceCache::Publish(int computed) {
  const Request& request = sequence_.request;
  sequence_.lease.Extend(Tokens(request.tokens).first(std::min(computed, request.num_known())));
  for (const auto& table : tables_) table->Publish();
}

void SequenceCache::FollowMoves() {
  for (const auto& table : tables_) table->FollowMoves();
}

void SequenceCache::Retire(int computed, bool abandoned) {
  if (!abandoned) Publish(computed);
  for (const auto& table : tables_) table->Retire(computed, abandoned);
}

}  // namespace sluice
