#include "tokenizer_worker/requests/prompt_images.h"

#include <algorithm>
#include <utility>

#include "common/utf8.h"
#include "common/work_watch.h"
#include "tokenizer_worker/requests/request_error.h"
#include "tokenizer_worker/vision/fetch.h"

namespace sluice {
namespace {

using Clock = std::chrono::steady_clock;

// For one request, whose images hold up those of others meanwhile.
constexpr std::chrono::seconds kFetchTime{20};
constexpr uint64_t kMaxDecodedPixels = uint64_t{1} << 30;
// One image's work, in a WorkWatch's units: enough that it always looks whether to go on.
constexpr size_t kImageWork = size_t{1} << 20;

size_t CountImages(const proto::Generate& request) {
  size_t count = 0;
  for (const proto::Message& message : request.conversation().messages())
    count += message.images_size();
  return count;
}

template <class... Args>
RequestError Refusal(const proto::Image& image, fmt::format_string<Args...> format,
                     Args&&... args) {
  return {proto::Failure::INVALID_REQUEST, image.field(), format, std::forward<Args>(args)...};
}

}  // namespace

bool HasImages(const proto::Generate& request) { return CountImages(request) > 0; }

bool HasImageUrls(const proto::Generate& request) {
  return std::ranges::any_of(request.conversation().messages(), [](const proto::Message& message) {
    return std::ranges::any_of(message.images(), &proto::Image::has_url);
  });
}

PromptImages::PromptImages(const proto::Generate& request, const ModelText& model,
                           const proto::ModelLimits& limits)
    : request_(request), model_(model), limits_(limits) {
  const size_t count = CountImages(request);
  if (count == 0) return;
  const uint32_t given = model.image_options.max_images();
  if (const uint32_t most = given > 0 ? given : kUsualMaxImages;
      limits.has_vision() && count > most) {
    throw InvalidRequest("messages",
                         "the request has {} images, but the limit is {}: send fewer, or raise "
                         "--max-images",
                         count, most);
  }
  marked_ = request.conversation();
  for (proto::Message& message : *marked_->mutable_messages()) Mark(message);
}

// A note has a line of its own.
void PromptImages::Mark(proto::Message& message) {
  if (message.images().empty()) return;
  const std::string_view text = message.content();
  std::string marked;
  size_t done = 0;
  bool after_note = false;
  const auto append = [&](std::string_view more, bool is_note) {
    if (more.empty()) return;
    if (!marked.empty() && (is_note || after_note)) marked += '\n';
    marked += more;
    after_note = is_note;
  };
  auto join = message.mutable_joins()->begin();
  const auto append_text = [&](size_t end) {
    append(text.substr(done, end - done), false);
    for (; join != message.mutable_joins()->end() && *join < end; ++join)
      *join = marked.size() - (end - *join);
    done = end;
  };
  for (const proto::Image& image : message.images()) {
    append_text(std::clamp<size_t>(image.offset(), done, text.size()));
    const size_t shown = pictures_.size();
    const std::string stand_in = Show(image, message.role());
    append(stand_in, pictures_.size() == shown);
    CheckTotals();
  }
  append_text(text.size());
  message.set_content(std::move(marked));
  message.clear_images();
}

vision::SharedPicture PromptImages::Read(const proto::Image& image) {
  if (image.has_fault()) throw Refusal(image, "{}", image.fault());
  WorkWatch::Count(kImageWork);
  try {
    std::string fetched;
    if (image.has_url()) {
      if (!fetch_deadline_) fetch_deadline_ = Clock::now() + kFetchTime;
      fetched = vision::Fetch(image.url(), model_.image_options, *fetch_deadline_);
    }
    return model_.pictures->Get(image.has_url() ? fetched : image.file(), request_.cache_salt(),
                                limits_.vision(), decoded_pixels_);
  } catch (const Error& fault) {
    throw Refusal(image, "the image in `{}` {}", image.field(), ToValidUtf8(fault.what()));
  }
}

std::string PromptImages::Show(const proto::Image& image, const std::string& role) {
  const auto note = [&](std::string_view why) {
    return fmt::format("[{} left out: {}]", image.type(), why);
  };
  if (!limits_.has_vision()) {
    if (!image.required()) return note("this model reads only text");
    throw Refusal(image, "`{}` has the type \"{}\", but this server reads only text{}{}",
                  image.field(), image.type(), limits_.why_no_vision().empty() ? "" : ": ",
                  limits_.why_no_vision());
  }
  vision::SharedPicture picture = Read(image);
  if (role != "user" && role != "tool") return note("only users and tools can show images");
  const size_t side = limits_.vision().token_side();
  tokens_ += picture->bytes() / (3 * side * side);
  pictures_.push_back(std::move(picture));
  return ImageMark(pictures_.size() - 1);
}

void PromptImages::CheckTotals() const {
  if (decoded_pixels_ > kMaxDecodedPixels) {
    throw InvalidRequest("messages",
                         "the request's new images have more than {} million pixels together: "
                         "scale them down",
                         kMaxDecodedPixels / 1'000'000);
  }
  // A count may go past the context, but its pixels take memory too.
  if (tokens_ > uint64_t{limits_.max_model_len()} + (request_.count_only() ? 1 << 16 : 0)) {
    throw RequestError(proto::Failure::CONTEXT_LENGTH, "messages",
                       "this model's maximum context length is {} tokens, but the prompt's images "
                       "alone have {} or more: send fewer or smaller ones",
                       limits_.max_context(), tokens_);
  }
}

void PromptImages::Append(const vision::SharedPicture& picture, TokenizedPrompt& prompt) const {
  const proto::Vision& spec = limits_.vision();
  const TokenId token = spec.image_token_id();
  std::vector<TokenId> ids = {token};
  if (spec.has_squares()) {
    const MarkedText text(vision::SpellPicture(*picture, model_.tokenizer.pieces().piece(token)));
    ids = model_.tokenizer.Encode(text).value().ids;
  }
  if (std::ranges::count(ids, token) != std::ssize(picture->tiles))
    throw InvalidRequest("messages", "the model's tokenizer does not know its image token");
  for (size_t next = 0; const TokenId id : ids) {
    if (id != token) {
      prompt.ids.push_back(id);
      continue;
    }
    const vision::Bitmap& bitmap = picture->tiles[next];
    proto::Tile& tile = prompt.tiles.emplace_back();
    tile.set_position(prompt.ids.size());
    tile.set_rows(bitmap.height / spec.token_side());
    tile.set_cols(bitmap.width / spec.token_side());
    tile.set_digest(picture->digest + std::to_string(next++));
    prompt.pixels.emplace_back(picture, &bitmap);
    prompt.ids.insert(prompt.ids.end(), size_t{tile.rows()} * tile.cols(), token);
  }
}

void PromptImages::Expand(const std::vector<ShownImage>& shown, TokenizedPrompt& prompt) const {
  if (pictures_.empty()) return;
  const TokenId token = limits_.vision().image_token_id();
  const std::vector<TokenId> ids = std::exchange(prompt.ids, {});
  const std::vector<uint32_t> boundaries = std::exchange(prompt.boundaries, {});
  if (const size_t written = std::ranges::count(ids, token);
      written != pictures_.size() || shown.size() != written) {
    throw InvalidRequest("messages",
                         "the model's chat template writes {} image tokens for these {} images: "
                         "it must take a message's content as a list of parts",
                         written, pictures_.size());
  }
  auto boundary = boundaries.begin();
  auto image = shown.begin();
  for (size_t at = 0; at <= ids.size(); ++at) {
    for (; boundary != boundaries.end() && *boundary <= at; ++boundary) {
      if (prompt.boundaries.empty() || prompt.boundaries.back() < prompt.ids.size())
        prompt.boundaries.push_back(prompt.ids.size());
    }
    if (at == ids.size()) break;
    if (ids[at] != token) {
      prompt.ids.push_back(ids[at]);
      continue;
    }
    Append(pictures_[image->index], prompt);
    // The template's own account of a message ends with its text.
    if (image->ends_message) {
      if (image->follows_text && !prompt.boundaries.empty()) prompt.boundaries.pop_back();
      prompt.boundaries.push_back(prompt.ids.size());
    }
    ++image;
  }
}

}  // namespace sluice
