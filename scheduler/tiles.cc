#include "scheduler/tiles.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <utility>

namespace sluice {
namespace {

uint64_t LengthOf(const proto::Tile& tile) { return uint64_t{tile.rows()} * tile.cols(); }

}  // namespace

bool HasValidTiles(const proto::Submit& submit, const proto::ModelLimits& limits) {
  uint64_t end = 0;
  for (const proto::Tile& tile : submit.tiles()) {
    const uint64_t length = LengthOf(tile);
    if (tile.position() < end || length == 0 || length > limits.vision().max_tile_tokens())
      return false;
    end = tile.position() + length;
  }
  return std::cmp_less_equal(end, submit.prompt_ids_size());
}

// A page's key follows those of the pages before it, so a tile need only be named once.
PageSalts SaltsOf(const proto::Submit& submit) {
  const auto delimited = [](const std::string& bytes) {
    return fmt::format("{}:{}", bytes.size(), bytes);
  };
  PageSalts salts;
  if (!submit.cache_salt().empty()) salts[0] = delimited(submit.cache_salt());
  for (const proto::Tile& tile : submit.tiles()) {
    salts[tile.position() / kPageTokens] +=
        fmt::format("{},{}", tile.position() % kPageTokens, delimited(tile.digest()));
  }
  return salts;
}

std::optional<int> EncoderCache::Find(const proto::Tile& tile) const {
  const auto entry = std::ranges::find(entries_, tile.digest(), &Entry::digest);
  return entry != entries_.end() ? std::optional(entry->first) : std::nullopt;
}

int EncoderCache::Insert(const proto::Tile& tile) {
  const auto length = static_cast<int>(LengthOf(tile));
  CHECK_LE(length, rows_);
  const int first = next_ + length <= rows_ ? next_ : 0;
  next_ = first + length;
  entries_.remove_if([&](const Entry& entry) { return entry.first < next_ && first < entry.end; });
  entries_.push_back({tile.digest(), first, next_});
  encoded_tokens_ += length;
  return first;
}

RequestTiles::RequestTiles(proto::Submit& submit) {
  int shift = 0;
  for (proto::Tile& tile : *submit.mutable_tiles()) {
    const auto length = static_cast<int>(LengthOf(tile));
    const int end = static_cast<int>(tile.position()) + length;
    shift += static_cast<int>(std::max(tile.rows(), tile.cols())) - length;
    tiles_.push_back({.tile = std::move(tile), .end = end, .rope_shift = shift});
  }
  submit.clear_tiles();
}

size_t RequestTiles::FirstEndingAfter(int position) const {
  return std::ranges::upper_bound(tiles_, position, {}, &Held::end) - tiles_.begin();
}

std::vector<uint32_t> RequestTiles::Missing(int position) const {
  std::vector<uint32_t> missing;
  for (size_t i = FirstEndingAfter(position); i < tiles_.size(); ++i) {
    if (tiles_[i].rgb.empty()) missing.push_back(i);
  }
  return missing;
}

void RequestTiles::Await(const std::vector<uint32_t>& tiles) {
  for (const uint32_t i : tiles) num_awaited_ += std::exchange(tiles_[i].awaited, true) ? 0 : 1;
}

bool RequestTiles::Take(proto::Pixels pixels, size_t token_side) {
  if (pixels.tile() >= tiles_.size() || !tiles_[pixels.tile()].awaited) return true;
  Held& held = tiles_[pixels.tile()];
  if (pixels.rgb().size() != 3 * token_side * token_side * LengthOf(held.tile)) return false;
  held.rgb = std::move(*pixels.mutable_rgb());
  held.awaited = false;
  --num_awaited_;
  return true;
}

int RequestTiles::RopeShift(int position) const {
  const size_t before = FirstEndingAfter(position);
  return before > 0 ? tiles_[before - 1].rope_shift : 0;
}

void RequestTiles::Plan(int end, EncoderCache& cache, proto::Span& span) {
  const auto start = static_cast<int>(span.position());
  span.set_rope_shift(RopeShift(start));
  for (size_t i = FirstEndingAfter(start); i < tiles_.size(); ++i) {
    Held& held = tiles_[i];
    if (std::cmp_greater_equal(held.tile.position(), end)) break;
    proto::TileUse& use = *span.add_tiles();
    use.set_position(held.tile.position());
    use.set_rows(held.tile.rows());
    use.set_cols(held.tile.cols());
    CHECK(!held.rgb.empty());
    std::string spent;
    if (held.end <= end) spent.swap(held.rgb);
    const std::optional<int> row = cache.Find(held.tile);
    use.set_cache_row(row ? *row : cache.Insert(held.tile));
    if (!row) use.set_rgb(held.end <= end ? std::move(spent) : held.rgb);
  }
}

}  // namespace sluice
