// The scheduler's part in images. docs/scheduler.md has the terms.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/sequence.pb.h"
#include "proto/step.pb.h"
#include "scheduler/page.h"

namespace sluice {

// Whether the tiles lie in order within the prompt, and the model's tower takes them.
bool HasValidTiles(const proto::Submit& submit, const proto::ModelLimits& limits);

PageSalts SaltsOf(const proto::Submit& submit);

// Which tiles the engines' encoder cache holds. It is a ring of rows, so the oldest go first.
class EncoderCache {
 public:
  explicit EncoderCache(int rows) : rows_(rows) {}

  // The tile's first row.
  std::optional<int> Find(const proto::Tile& tile) const;
  int Insert(const proto::Tile& tile);
  void Clear() { entries_.clear(); }

  uint64_t encoded_tokens() const { return encoded_tokens_; }

 private:
  struct Entry {
    std::string digest;
    int first;
    int end;
  };

  int rows_;
  int next_ = 0;
  std::list<Entry> entries_;
  uint64_t encoded_tokens_ = 0;
};

// The tiles of one request. It holds a tile's pixels only from when they are asked for until its
// last token is planned, so a tile that the prefix cache covers costs nothing.
class RequestTiles {
 public:
  // Takes them from `submit`.
  explicit RequestTiles(proto::Submit& submit);

  // Those whose pixels it lacks in order to compute the tokens from `position` on.
  std::vector<uint32_t> Missing(int position) const;
  void Await(const std::vector<uint32_t>& tiles);
  bool awaits_pixels() const { return num_awaited_ > 0; }
  // False if they are not of the tile's size. Pixels that nobody awaits are ignored.
  bool Take(proto::Pixels pixels, size_t token_side);

  // As in proto::Span.
  int RopeShift(int position) const;
  // Adds those that `span`, which has its position, touches up to `end`.
  void Plan(int end, EncoderCache& cache, proto::Span& span);

 private:
  struct Held {
    proto::Tile tile;
    int end;
    int rope_shift;  // From its end on.
    std::string rgb;
    bool awaited = false;
  };

  size_t FirstEndingAfter(int position) const;

  std::vector<Held> tiles_;
  int num_awaited_ = 0;
};

}  // namespace sluice
