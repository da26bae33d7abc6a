#include "common/text_file.h"

#include <utf8proc.h>

#include <array>
#include <fstream>
#include <sstream>

#include "common/error.h"

namespace sluice {
namespace {

std::string FromUtf16(const std::filesystem::path& path, std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) throw Error("{} ends inside a UTF-16 character", path.string());
  const auto unit_at = [&](size_t i) {
    const int first = static_cast<unsigned char>(bytes[i]);
    const int second = static_cast<unsigned char>(bytes[i + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    int code = unit_at(i);
    if ((code & 0xFC00) == 0xD800 && i + 2 < bytes.size() && (unit_at(i + 2) & 0xFC00) == 0xDC00) {
      i += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit_at(i) & 0x3FF);
    }
    if (!utf8proc_codepoint_valid(code)) throw Error("{} is not valid UTF-16", path.string());
    std::array<utf8proc_uint8_t, 4> encoded{};
    text.append(encoded.begin(), encoded.begin() + utf8proc_encode_char(code, encoded.data()));
  }
  return text;
}

}  // namespace

void RefuseGitLfsPointer(const std::filesystem::path& path, std::string_view start) {
  if (start.starts_with("version https://git-lfs")) {
    throw Error("{} is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder",
                path.string());
  }
}

std::string ReadTextFile(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (status.type() == std::filesystem::file_type::not_found) {
    throw Error("{} is missing", path.string());
  }
  if (std::filesystem::is_directory(status)) throw Error("{} is a folder", path.string());
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw Error("cannot read {}: {}", path.string(), ErrnoText());
  std::ostringstream buffer;
  buffer << file.rdbuf();
  std::string text = std::move(buffer).str();
  if (text.starts_with("\xEF\xBB\xBF")) {
    text.erase(0, 3);
  } else if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    text = FromUtf16(path, std::string_view(text).substr(2), text[0] == '\xFE');
  }
  RefuseGitLfsPointer(path, text);
  return text;
}

}  // namespace sluice
