#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "tokenizer_worker/requests/prompt.h"

namespace sluice {

bool HasImages(const proto::Generate& request);
bool HasImageUrls(const proto::Generate& request);

// A request's images, on their way into its prompt. The arguments must outlive it.
class PromptImages {
 public:
  static constexpr uint32_t kUsualMaxImages = 256;

  // Fetches and decodes them. Throws a RequestError.
  PromptImages(const proto::Generate& request, const ModelText& model,
               const proto::ModelLimits& limits);

  // With a mark in place of each image that the model is shown, and a note for any other.
  const proto::Conversation& conversation() const {
    return marked_ ? *marked_ : request_.conversation();
  }

  // Puts the pictures' tokens in place of the one that the template has written for each.
  void Expand(const std::vector<ShownImage>& shown, TokenizedPrompt& prompt) const;

 private:
  void Mark(proto::Message& message);
  vision::SharedPicture Read(const proto::Image& image);
  // Returns what stands for it in its message.
  std::string Show(const proto::Image& image, const std::string& role);
  void CheckTotals() const;
  void Append(const vision::SharedPicture& picture, TokenizedPrompt& prompt) const;

  const proto::Generate& request_;
  const ModelText& model_;
  const proto::ModelLimits& limits_;
  std::optional<proto::Conversation> marked_;
  std::vector<vision::SharedPicture> pictures_;
  std::optional<std::chrono::steady_clock::time_point> fetch_deadline_;
  uint64_t decoded_pixels_ = 0;
  uint64_t tokens_ = 0;
};

}  // namespace sluice
