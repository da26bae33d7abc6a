#include "kernels/cuda/linear/slab_product.cuh"

namespace sluice::cuda {

template void LaunchSlabs<GgufFormats, true>(const Queue&, TiledProduct);

}  // namespace sluice::cuda
