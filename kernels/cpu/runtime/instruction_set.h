#pragma once

#include <cstdint>
#include <string_view>

namespace sluice {

struct SimdKernels;
struct TileKernels;

// The last two come with AVX-512. kAvx512Bf16 rounds experts' inputs to BF16 if they are many.
enum class InstructionSet : uint8_t { kPortable, kAvx2, kAvx512, kAvx512Bf16, kAmx };

// What inputs may be rounded to, unless a weight asks for 8 bits. 16 bits lose no more than a GPU's
// BF16 does. A few tokens' inputs to quantised weights then are integers, with a scale for each 32.
enum class InputPrecision : uint8_t { kFp32, k16Bits };

std::string_view NameOf(InstructionSet set);

// Whether this build and this machine have it.
bool IsAvailable(InstructionSet set);
InstructionSet BestInstructionSet(InputPrecision precision = InputPrecision::kFp32);

// Throws an Error unless the set is available.
const SimdKernels& KernelsFor(InstructionSet set);
// Null if the set has none.
const TileKernels* TileKernelsFor(InstructionSet set);

}  // namespace sluice
