#include "frontend/fields/image.h"

#include <openssl/evp.h>

#include <algorithm>

#include "frontend/http/letter_case.h"

namespace sluice::frontend {
namespace {

// In either alphabet, with white space anywhere, and with or without its padding.
std::string DecodeBase64(std::string text, const Field& field) {
  size_t size = 0;
  for (const char letter : text) {
    if (letter == ' ' || (letter >= '\t' && letter <= '\r')) continue;
    text[size++] = letter == '-' ? '+' : letter == '_' ? '/' : letter;
  }
  while (size > 0 && text[size - 1] == '=') --size;
  text.resize(size);
  if (size == 0) field.Invalid("is empty, but must hold an image");
  const bool is_whole = size % 4 != 1 && text.find('=') == std::string::npos;
  text.resize((size + 3) / 4 * 4, 'A');
  std::string bytes(text.size() / 4 * 3, '\0');
  if (!is_whole || EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size())) != std::ssize(bytes)) {
    field.Invalid("is not valid base64");
  }
  bytes.resize(size * 3 / 4);
  return bytes;
}

void ParseUrl(const Field& field, proto::Image& image) {
  constexpr std::string_view kScheme = "data:";
  constexpr size_t kMaxUrlBytes = 8192;
  std::string url = field.String();
  if (http::ToLower(url.substr(0, kScheme.size())) != kScheme) {
    if (url.size() > kMaxUrlBytes)
      field.Invalid("is too long for a URL: base64 must follow \"data:image/png;base64,\"");
    return image.set_url(std::move(url));
  }
  const size_t comma = url.find(',');
  if (comma == std::string::npos || !http::ToLower(url.substr(0, comma)).ends_with(";base64"))
    field.Invalid("must start like \"data:image/png;base64,\"");
  url.erase(0, comma + 1);
  image.set_file(DecodeBase64(std::move(url), field));
}

}  // namespace

bool IsImage(const Field& part) {
  if (!part.is_object()) return false;
  const Field type = part["type"];
  return type.Is("image_url") || type.Is("input_image") || type.Is("image") ||
         type.Is("computer_screenshot");
}

proto::Image ParseImage(const Field& part) {
  constexpr std::string_view kNoFiles = "names an uploaded file, and this server keeps none";
  proto::Image image;
  image.set_field(part.path());
  image.set_type(part["type"].String());
  if (const Field source = part["source"]) {
    const std::string kind = source["type"].String();
    if (kind == "file") source.Unsupported(kNoFiles);
    if (kind != "base64" && kind != "url") source["type"].Expected("base64 or url");
    if (kind == "url") ParseUrl(source["url"], image);
    if (kind == "base64") image.set_file(DecodeBase64(source["data"].String(), source["data"]));
  } else if (const Field url = part["image_url"]) {
    ParseUrl(url.is_object() ? url["url"] : url, image);
  } else if (part["file_id"]) {
    part["file_id"].Unsupported(kNoFiles);
  } else {
    part.Invalid(image.type() == "image" ? "has no `source`" : "has no `image_url`");
  }
  return image;
}

}  // namespace sluice::frontend
