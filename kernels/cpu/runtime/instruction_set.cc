#include "kernels/cpu/runtime/instruction_set.h"

#include "common/error.h"
#include "common/platform/amx.h"
#include "kernels/cpu/simd_kernels.h"

namespace sluice {
namespace {

[[maybe_unused]] SimdKernels WithIntegers(SimdKernels kernels, const ProductKernels& products,
                                          const ProductKernels& int16_products) {
  kernels.integer_products = &products;
  kernels.int16_products = &int16_products;
  return kernels;
}

// The features asked for here are those that CMakeLists.txt compiles each set with.
const SimdKernels* FindKernels(InstructionSet set) {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  static const SimdKernels narrow =
      WithIntegers(avx2::kKernels, avx2::kIntegerProducts, avx2::kInt16Products);
  static const SimdKernels wide =
      __builtin_cpu_supports("avx512vnni")
          ? WithIntegers(avx512::kKernels, avx512_vnni::kIntegerProducts,
                         avx512_vnni::kInt16Products)
          : WithIntegers(avx512::kKernels, avx2::kIntegerProducts, avx2::kInt16Products);
  if (set == InstructionSet::kAvx2 && avx2) return &narrow;
  if (set == InstructionSet::kAvx512 && avx512) return &wide;
  if (set == InstructionSet::kAvx512Bf16 && avx512 && __builtin_cpu_supports("avx512bf16"))
    return &wide;
  static const ProductKernels tiles = [] {
    ProductKernels products = avx512_vnni::kIntegerProducts;
    products.tile_rows = TileKernels::kRows;
    products.multiply_panels = amx_int8::MultiplyPanels;
    return products;
  }();
  static const SimdKernels tiled =
      WithIntegers(avx512::kKernels, tiles, avx512_vnni::kInt16Products);
  if (set == InstructionSet::kAmx && avx512 && MayUseAmx()) return &tiled;
#endif
  return set == InstructionSet::kPortable ? &portable::kKernels : nullptr;
}

}  // namespace

std::string_view NameOf(InstructionSet set) {
  if (set == InstructionSet::kAmx) return "AMX";
  if (set == InstructionSet::kAvx512Bf16) return "AVX-512 BF16";
  if (set == InstructionSet::kAvx512) return "AVX-512";
  return set == InstructionSet::kAvx2 ? "AVX2" : "portable";
}

bool IsAvailable(InstructionSet set) { return FindKernels(set) != nullptr; }

InstructionSet BestInstructionSet([[maybe_unused]] InputPrecision precision) {
#ifdef __x86_64__
  // AMD's cores issue BF16's dot products as fast as FP32's, which do half the work. On a Xeon they
  // took twice as long for the same work.
  if (precision == InputPrecision::k16Bits && __builtin_cpu_is("amd") &&
      IsAvailable(InstructionSet::kAvx512Bf16))
    return InstructionSet::kAvx512Bf16;
#endif
  for (const InstructionSet set :
       {InstructionSet::kAmx, InstructionSet::kAvx512, InstructionSet::kAvx2}) {
    if (IsAvailable(set)) return set;
  }
  return InstructionSet::kPortable;
}

const SimdKernels& KernelsFor(InstructionSet set) {
  const SimdKernels* kernels = FindKernels(set);
  if (kernels == nullptr) throw Error("this CPU does not have {}", NameOf(set));
  return *kernels;
}

const TileKernels* TileKernelsFor([[maybe_unused]] InstructionSet set) {
#ifdef __x86_64__
  if (set == InstructionSet::kAmx) return &amx::kKernels;
  if (set == InstructionSet::kAvx512Bf16) return &avx512_bf16::kKernels;
#endif
  return nullptr;
}

}  // namespace sluice
