// Written by tools/write_code_books.py.
// An entry of a book has a nibble for each of its 8 or 4 columns, lowest first. With the column's
// sign as its highest bit, that is an index into the type's values.
#pragma once

#include <array>
#include <cstdint>

namespace sluice {

using CodeValues = std::array<int8_t, 16>;

// clang-format off
inline constexpr CodeValues kIq4Values =
    {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

inline constexpr CodeValues kIq2XxsValues =
    {8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43, 0, 0, 0, 0, 0};
extern const std::array<uint32_t, 256> kIq2XxsBook;

inline constexpr CodeValues kIq2XsValues =
    {8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43, 0, 0, 0, 0, 0};
extern const std::array<uint32_t, 512> kIq2XsBook;

inline constexpr CodeValues kIq2SValues =
    {8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43, 0, 0, 0, 0, 0};
extern const std::array<uint32_t, 1024> kIq2SBook;

inline constexpr CodeValues kIq3XxsValues =
    {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};
extern const std::array<uint32_t, 256> kIq3XxsBook;

inline constexpr CodeValues kIq3SValues =
    {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};
extern const std::array<uint32_t, 512> kIq3SBook;
// clang-format on

}  // namespace sluice
