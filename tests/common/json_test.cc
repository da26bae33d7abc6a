#include "common/json.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "common/error.h"
#include "tests/common/temporary_folder.h"

namespace sluice {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

auto Parsing(const std::string& text) {
  return [text] { ParseJson(text, "the body"); };
}

std::string NestedArrays(int depth) { return std::string(depth, '[') + std::string(depth, ']'); }

TEST(ParseJson, KeepsTheOrderOfKeys) {
  const json::value value = ParseJson(R"({"z": 1, "a": 2, "m": 3})", "the body");
  std::string keys;
  for (const auto& member : value.as_object()) keys += member.key();
  EXPECT_EQ(keys, "zam");
}

TEST(ParseJson, RoundsDecimalsAsTheCompilerDoes) {
  const json::value value = ParseJson(
      "[0.1, 1e23, 8.41e21, 2.2250738585072014e-308, 0.30000000000000004, -1.7976931348623157e308]",
      "the body");
  std::vector<double> numbers;
  for (const json::value& number : value.as_array()) numbers.push_back(number.as_double());
  EXPECT_THAT(numbers, testing::ElementsAre(0.1, 1e23, 8.41e21, 2.2250738585072014e-308,
                                            0.30000000000000004, -1.7976931348623157e308));
}

TEST(ParseJson, KeepsLargeIntegersExact) {
  EXPECT_EQ(ParseJson("9007199254740993", "the body").as_int64(), 9007199254740993);
  EXPECT_EQ(ParseJson("18446744073709551615", "the body").as_uint64(), UINT64_MAX);
}

TEST(ParseJson, NamesTheLineAndColumnOfAFault) {
  EXPECT_THAT(Parsing("{\n  \"a\": ?\n}"), ThrowsMessage<Error>(HasSubstr("line 2, column 8")));
  EXPECT_THAT(Parsing("{} x"), ThrowsMessage<Error>(HasSubstr("line 1, column 4")));
}

TEST(ParseJson, SaysWhatStandsAtAFault) {
  EXPECT_THAT(Parsing("{\"a\": 1,\n}"), ThrowsMessage<Error>(HasSubstr("remove the comma")));
  EXPECT_THAT(Parsing("// Mine\n{}"), ThrowsMessage<Error>(HasSubstr("no comments")));
  EXPECT_THAT(Parsing("```json\n{}"), ThrowsMessage<Error>(HasSubstr("near '```json'")));
  EXPECT_THAT(Parsing("[\xFF]"), ThrowsMessage<Error>(HasSubstr("near '\uFFFD]'")));
}

TEST(ParseJson, TellsEmptyInputFromInputThatIsCutOff) {
  EXPECT_THAT(Parsing(" \n"), ThrowsMessage<Error>(HasSubstr("the body is empty")));
  EXPECT_THAT(Parsing(R"({"a": [1)"), ThrowsMessage<Error>(HasSubstr("cut off")));
}

TEST(ParseJson, RefusesNestingOnlyBeyondTheLimit) {
  EXPECT_NO_THROW(Parsing(NestedArrays(kMaxJsonDepth))());
  EXPECT_THAT(Parsing(NestedArrays(kMaxJsonDepth + 1)),
              ThrowsMessage<Error>(HasSubstr("limit of 64 levels")));
}

TEST(ParseJson, RefusesWhatIsNotStrictJson) {
  for (const char* text : {"[1,]", "NaN", "{'a': 1}", "\"\xFF\"", "[1] // note"}) {
    EXPECT_THROW(Parsing(text)(), Error) << text;
  }
}

TEST(ReadJsonFile, ReadsPythonsInfinityAndNanOutsideStrings) {
  const TemporaryFolder folder;
  const json::object object = ReadJsonFile(folder.Write(
      "a.json", R"({"text": "\" NaN Infinity", "high": Infinity, "low": -Infinity, "nan": NaN})"));
  EXPECT_EQ(object.at("text").as_string(), "\" NaN Infinity");
  EXPECT_EQ(object.at("high").as_double(), INFINITY);
  EXPECT_EQ(object.at("low").as_double(), -INFINITY);
  EXPECT_TRUE(object.at("nan").is_null());
}

TEST(ReadJsonFile, RefusesAnythingButAnObjectByName) {
  const TemporaryFolder folder;
  EXPECT_THAT([&] { ReadJsonFile(folder.Write("a.json", "[]")); },
              ThrowsMessage<Error>(HasSubstr("a.json must hold a JSON object")));
}

}  // namespace
}  // namespace sluice
