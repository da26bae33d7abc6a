#include "engine/memory/cache_division.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "common/error.h"

namespace sluice {
namespace {

using Group = proto::CacheGroup;

// The host's memory has other users, so each kind stops here unless one context needs more.
constexpr size_t kHostCacheBytes = size_t{4} << 30;
// Without a flag, a context that shrinks to less than this is no use to anybody.
constexpr uint32_t kLeastContext = 512;
constexpr size_t kMostBlocks = 1 << 24;
constexpr size_t kLeastCheckpoints = 4;
// The places to resume from that are worth keeping: states, or windows.
constexpr size_t kUsefulPlacesPerSequence = 8;
// Windows and full attention get their shares of a conversation of this length with this many
// places to resume from.
constexpr size_t kUsualTokens = 8192;
constexpr size_t kUsualPlaces = 3;
// Where no layer keeps every page, a KV block holds nothing, and only lets the prefix cache keep
// the page's tokens. It counts as this much.
constexpr size_t kEmptyBlockBytes = 1;
// Groups trade about one part in this many of their budget at a time.
constexpr size_t kTradeDivisor = 32;

size_t PagesFor(size_t tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

// The pages that are worth having, however much memory there is.
size_t UsefulPages(const proto::ModelLimits& limits, bool on_host, size_t page_bytes) {
  const size_t one_context = PagesFor(limits.max_model_len());
  if (on_host && page_bytes > kEmptyBlockBytes)
    return std::max(one_context, kHostCacheBytes / page_bytes);
  return std::min<size_t>(one_context * std::max(limits.max_sequences(), 256U), kMostBlocks);
}

}  // namespace

void DeclareCacheGroups(std::span<const CacheLayout> layouts, proto::ModelLimits& limits) {
  static const std::map<Group::Retention, std::string> names = {
      {Group::EVERYTHING, "kv"}, {Group::CHECKPOINTS, "state"}, {Group::WINDOW, "window"}};
  std::map<Group::Retention, int> seen;
  for (const CacheLayout& layout : layouts) {
    const CacheKind& kind = layout.kind;
    Group& group = *limits.add_cache_groups();
    const int number = ++seen[kind.retention];
    group.set_name(names.at(kind.retention) + (number > 1 ? std::to_string(number) : ""));
    group.set_retention(kind.retention);
    group.set_tokens_per_block(kind.tokens_per_block);
    group.set_window(kind.window);
    group.set_bytes_per_block(std::max(layout.bytes_per_block(), kEmptyBlockBytes));
  }
}

CacheDivision::CacheDivision(const proto::ModelLimits& limits, const proto::EngineOptions& options)
    : limits_(limits),
      options_(options),
      pages_(PagesFor(options.kv_cache_tokens() > 0
                          ? options.kv_cache_tokens()
                          : std::min(limits.max_model_len(), kLeastContext))),
      trades_(std::ranges::count_if(limits.cache_groups(),
                                    [&](const Group& group) { return IsFlexible(group); }) > 1) {
  for (const Group& group : limits.cache_groups()) prices_.push_back(group.bytes_per_block());
  if (UnitBytes(Group::CHECKPOINTS) == 0) return;
  const bool is_fixed = !trades_ || options.state_cache_size() > 0;
  const size_t sequences =
      is_fixed && options.max_running_requests() > 0 ? limits.max_sequences() : 1;
  states_ =
      options.state_cache_size() > 0 ? options.state_cache_size() : sequences + kLeastCheckpoints;
  if (states_ < sequences + 2) {
    throw Error(
        "--state-cache-size is {}, but must be at least {}: two more than the running requests",
        states_, sequences + 2);
  }
}

bool CacheDivision::IsFlexible(const Group& group) const {
  return group.bytes_per_block() > kEmptyBlockBytes &&
         (HoldsStates(group) ? options_.state_cache_size() : options_.kv_cache_tokens()) == 0;
}

size_t CacheDivision::BlocksOf(const Group& group) const {
  if (HoldsStates(group)) return states_;
  const int all = BlocksFor(group, static_cast<int64_t>(kv_tokens()));
  if (group.retention() == Group::EVERYTHING) return all;
  return std::min(all, WindowBlocksHeld(group, ResumeAlignment(limits_)) +
                           BlocksFor(group, static_cast<int64_t>(window_pages_ * kPageTokens)));
}

size_t CacheDivision::UnitBytes(Group::Retention retention) const {
  size_t bytes = 0;
  for (int i = 0; i < limits_.cache_groups_size(); ++i) {
    if (const Group& group = limits_.cache_groups(i); group.retention() == retention)
      bytes += prices_[i] / std::max<size_t>(group.tokens_per_block() / kPageTokens, 1);
  }
  return bytes;
}

size_t CacheDivision::BytesAt(std::span<const size_t> block_bytes) const {
  size_t bytes = 0;
  for (int i = 0; i < limits_.cache_groups_size(); ++i)
    bytes += (BlocksOf(limits_.cache_groups(i)) + 1) * std::max(block_bytes[i], kEmptyBlockBytes);
  return bytes;
}

void CacheDivision::RaisePages(size_t wanted, size_t room) {
  if (options_.kv_cache_tokens() > 0) return;
  for (size_t step = std::bit_floor(wanted); step > 0; step /= 2) {
    pages_ += step;
    if (pages_ > wanted || bytes() > room) pages_ -= step;
  }
}

void CacheDivision::Grow(size_t room, bool on_host) {
  RaisePages(PagesFor(limits_.max_model_len()), room);
  size_t spare = room - bytes();
  // Returns how many units, up to `most`, that share of the spare bytes pays for.
  const auto buy = [&](Group::Retention retention, double share, size_t most) -> size_t {
    const size_t price = UnitBytes(retention);
    if (price == 0) return 0;
    const auto bytes = static_cast<size_t>(share * static_cast<double>(spare));
    const size_t count =
        std::min((on_host ? std::min(bytes, kHostCacheBytes) : bytes) / price, most);
    spare -= count * price;
    return count;
  };
  const size_t places = kUsefulPlacesPerSequence * std::max(limits_.max_sequences(), 32U);
  window_pages_ = buy(Group::WINDOW, 1, PagesFor(limits_.max_step_tokens()));
  if (options_.state_cache_size() == 0) states_ += buy(Group::CHECKPOINTS, 0.5, places - states_);

  const size_t window = std::ranges::max(limits_.cache_groups(), {}, &Group::window).window();
  const auto windows =
      static_cast<double>(UnitBytes(Group::WINDOW) * std::min(kUsualPlaces * window, kUsualTokens));
  const auto full = static_cast<double>(UnitBytes(Group::EVERYTHING) * kUsualTokens);
  const double share = options_.kv_cache_tokens() > 0 ? 1 : windows / (windows + full);
  window_pages_ += buy(Group::WINDOW, share, places * (PagesFor(window) + 1));
  RaisePages(UsefulPages(limits_, on_host, UnitBytes(Group::EVERYTHING)), room);
}

// A block counts for the largest share of a stage's room that it takes.
size_t CacheDivision::SetPrices(std::span<const Stage> stages, bool beyond_least) {
  const auto room_of = [&](const Stage& stage) {
    return stage.room - (beyond_least ? BytesAt(stage.block_bytes) : 0);
  };
  size_t all = 0;
  for (const Stage& stage : stages) all += room_of(stage);
  for (size_t i = 0; i < prices_.size(); ++i) {
    prices_[i] = limits_.cache_groups(static_cast<int>(i)).bytes_per_block();
    for (const Stage& stage : stages) {
      const size_t bytes = stage.block_bytes[i];
      if (bytes == 0) continue;
      const double share =
          static_cast<double>(bytes) / static_cast<double>(std::max(room_of(stage), bytes));
      const auto price = static_cast<size_t>(std::ceil(share * static_cast<double>(all)));
      prices_[i] = std::max(prices_[i], bytes > room_of(stage) ? price + 1 : price);
    }
  }
  return all;
}

// Groups that trade may give up a part of the least, so then the prices must hold for that too.
void CacheDivision::Grow(std::span<const Stage> stages, bool on_host) {
  if (trades_) {
    const size_t room = SetPrices(stages, /*beyond_least=*/false);
    if (bytes() <= room) return Grow(room, on_host);
    trades_ = false;
  }
  const size_t spare = SetPrices(stages, /*beyond_least=*/true);
  Grow(bytes() + spare, on_host);
}

void CacheDivision::AddShares(proto::ModelLimits& limits) const {
  size_t budget = 0;
  size_t spare = 0;
  for (size_t i = 0; Group& group : *limits.mutable_cache_groups()) {
    const size_t price = prices_[i++];
    if (!IsFlexible(group)) continue;
    const size_t least = HoldsStates(group)   ? 1 + kLeastCheckpoints
                         : group.window() > 0 ? WindowBlocksHeld(group, ResumeAlignment(limits))
                                              : 1;
    proto::Share& share = *group.mutable_share();
    share.set_blocks(group.num_blocks());
    share.set_least_blocks(std::min<size_t>(least, share.blocks()));
    share.set_price(price);
    budget += share.blocks() * price;
    spare += (share.blocks() - share.least_blocks()) * price;
  }
  for (Group& group : *limits.mutable_cache_groups()) {
    if (!group.has_share()) continue;
    group.set_num_blocks(std::min<size_t>(
        group.share().least_blocks() + spare / group.share().price(), kMostBlocks));
    group.mutable_share()->set_step_blocks(
        std::max<size_t>(budget / kTradeDivisor / group.share().price(), 1));
  }
}

proto::ModelLimits CacheDivision::Limits() const {
  proto::ModelLimits limits = limits_;
  for (Group& group : *limits.mutable_cache_groups()) group.set_num_blocks(BlocksOf(group));
  limits.set_max_context(std::min<size_t>(limits.max_model_len(), kv_tokens()));
  if (trades_) AddShares(limits);
  for (const Group& group : limits.cache_groups()) {
    if (!HoldsStates(group)) continue;
    // A pool that cannot grow leaves each running request a state for a checkpoint.
    const bool halves = !group.has_share() && options_.max_running_requests() == 0;
    const uint32_t most = halves ? group.num_blocks() / 2 - 1 : group.num_blocks() - 2;
    limits.set_max_sequences(std::clamp(most, 1U, limits.max_sequences()));
  }
  return limits;
}

}  // namespace sluice
