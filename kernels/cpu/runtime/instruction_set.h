#pragma once

#include <cstdint>
#include <string_view>

namespace sluice {

struct SimdKernels;
struct TileKernels;

// AMX comes with AVX-512.
enum class InstructionSet : uint8_t { kPortable, kAvx2, kAvx512, kAmx };

std::string_view NameOf(InstructionSet set);

// Whether this build and this machine have it.
bool IsAvailable(InstructionSet set);
InstructionSet BestInstructionSet();

// Throws an Error unless the set is available.
const SimdKernels& KernelsFor(InstructionSet set);
// Null but for AMX.
const TileKernels* TileKernelsFor(InstructionSet set);

}  // namespace sluice
