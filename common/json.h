#pragma once

#include <boost/json/value.hpp>
#include <filesystem>
#include <string>
#include <string_view>

namespace sluice {

namespace json = boost::json;

constexpr int kMaxJsonDepth = 64;

// Parses strict JSON, with numbers rounded correctly and objects kept in order. Throws an Error
// that starts with `what` and gives the line and column.
json::value ParseJson(std::string_view text, std::string_view what);

// Reads a file that holds one JSON object (see ReadTextFile). Python writes bare Infinity and NaN
// into such files: the first reads as an infinite number, the second as null.
json::object ReadJsonFile(const std::filesystem::path& path);

}  // namespace sluice
