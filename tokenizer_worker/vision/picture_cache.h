#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tokenizer_worker/vision/picture.h"

namespace sluice::vision {

using SharedPicture = std::shared_ptr<const Picture>;

// The pictures that were used last, so that a conversation's next turn decodes none of its earlier
// ones. Threads may share it.
class PictureCache {
 public:
  // The screenshots of a context of about 170,000 tokens.
  static constexpr size_t kUsualBytes = size_t{512} << 20;

  explicit PictureCache(size_t max_bytes = kUsualBytes) : max_bytes_(max_bytes) {}

  // Adds the pixels that it had to decode to `decoded`. Nothing is shared between salts. Throws as
  // Decode does.
  SharedPicture Get(std::string_view file, std::string_view salt, const proto::Vision& vision,
                    uint64_t& decoded);

 private:
  SharedPicture Find(const std::string& digest);
  void Keep(const SharedPicture& picture);

  size_t max_bytes_;
  std::mutex mutex_;
  size_t bytes_ = 0;
  std::list<SharedPicture> pictures_;  // The latest first.
  std::unordered_map<std::string, std::list<SharedPicture>::iterator> by_digest_;
};

}  // namespace sluice::vision
