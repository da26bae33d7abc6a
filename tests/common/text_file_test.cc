#include "common/text_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/error.h"
#include "tests/common/temporary_folder.h"

namespace sluice {
namespace {

using namespace std::string_view_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string ReadBack(std::string_view bytes) {
  const TemporaryFolder folder;
  return ReadTextFile(folder.Write("notes.txt", bytes));
}

TEST(ReadTextFile, LeavesUtf8AsItIs) {
  EXPECT_EQ(ReadBack("é\r\n\0😀"sv), "é\r\n\0😀"sv);
  EXPECT_EQ(ReadBack(""), "");
}

TEST(ReadTextFile, DropsAByteOrderMark) { EXPECT_EQ(ReadBack("\xEF\xBB\xBF{}"), "{}"); }

TEST(ReadTextFile, ConvertsUtf16OfEitherByteOrder) {
  EXPECT_EQ(ReadBack("\xFF\xFE\x61\x00\xE9\x00\x3D\xD8\x00\xDE"sv), "aé😀");
  EXPECT_EQ(ReadBack("\xFE\xFF\x00\x61\x00\xE9\xD8\x3D\xDE\x00"sv), "aé😀");
}

TEST(ReadTextFile, RefusesBrokenUtf16) {
  EXPECT_THAT([] { ReadBack("\xFF\xFE\x61"); },
              ThrowsMessage<Error>(HasSubstr("notes.txt ends inside a UTF-16 character")));
  EXPECT_THAT([] { ReadBack("\xFF\xFE\x3D\xD8\x61\x00"sv); },
              ThrowsMessage<Error>(HasSubstr("notes.txt is not valid UTF-16")));
}

TEST(ReadTextFile, RefusesAGitLfsPointer) {
  EXPECT_THAT([] { ReadBack("version https://git-lfs.github.com/spec/v1\nsize 9\n"); },
              ThrowsMessage<Error>(HasSubstr("git lfs pull")));
}

TEST(ReadTextFile, TellsAMissingFileFromAFolder) {
  const TemporaryFolder folder;
  EXPECT_THAT([&] { ReadTextFile(folder.path() + "/absent"); },
              ThrowsMessage<Error>(HasSubstr("absent is missing")));
  EXPECT_THAT([&] { ReadTextFile(folder.path()); }, ThrowsMessage<Error>(HasSubstr("is a folder")));
}

}  // namespace
}  // namespace sluice
