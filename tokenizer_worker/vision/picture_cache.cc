#include "tokenizer_worker/vision/picture_cache.h"

#include <glog/logging.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "tokenizer_worker/vision/decode.h"

namespace sluice::vision {
namespace {

std::string Sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  CHECK_EQ(EVP_Digest(bytes.data(), bytes.size(), reinterpret_cast<unsigned char*>(digest.data()),
                      nullptr, EVP_sha256(), nullptr),
           1);
  return digest;
}

}  // namespace

SharedPicture PictureCache::Get(std::string_view file, std::string_view salt,
                                const proto::Vision& vision, uint64_t& decoded) {
  const std::string digest =
      Sha256(Sha256(file) + Sha256(salt) + Sha256(vision.SerializeAsString()));
  if (SharedPicture known = Find(digest)) return known;
  Bitmap bitmap = Decode(file);
  decoded += static_cast<uint64_t>(bitmap.width) * bitmap.height;
  const auto picture = std::make_shared<Picture>(MakePicture(std::move(bitmap), vision));
  picture->digest = digest;
  Keep(picture);
  return picture;
}

SharedPicture PictureCache::Find(const std::string& digest) {
  const std::lock_guard lock(mutex_);
  const auto found = by_digest_.find(digest);
  if (found == by_digest_.end()) return nullptr;
  pictures_.splice(pictures_.begin(), pictures_, found->second);
  return pictures_.front();
}

void PictureCache::Keep(const SharedPicture& picture) {
  const std::lock_guard lock(mutex_);
  if (by_digest_.contains(picture->digest)) return;
  pictures_.push_front(picture);
  by_digest_.emplace(picture->digest, pictures_.begin());
  for (bytes_ += picture->bytes(); bytes_ > max_bytes_; pictures_.pop_back()) {
    bytes_ -= pictures_.back()->bytes();
    by_digest_.erase(pictures_.back()->digest);
  }
}

}  // namespace sluice::vision
