#include "kernels/cuda/linear/slab_product.cuh"

namespace sluice::cuda {

int MostTileTokens(const Queue& queue, const Weight& weight) {
  int tokens = queue.warpgroup_mma ? kMaxTileTokens : kMaxPortableTileTokens;
  while (IsGgufFormat(weight.format) && Divide<GgufFormats>(queue, weight, tokens).stages < 2)
    tokens /= 2;
  return tokens;
}

void RunBySlabs(const Queue& queue, const TiledProduct& product) {
  if (!queue.warpgroup_mma) return LaunchSlabs<GgufFormats, false>(queue, product);
  if (IsGgufFormat(product.weight.format)) return LaunchSlabs<GgufFormats, true>(queue, product);
  WithFormat(product.weight.format,
             [&]<class Format>(Format) { LaunchSlabs<Format, true>(queue, product); });
}

}  // namespace sluice::cuda
