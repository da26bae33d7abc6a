#include "kernels/cuda/linear/slab_product.cuh"

namespace sluice::cuda {

template void LaunchSlabs<GgufFormats, false>(const Queue&, TiledProduct);

}  // namespace sluice::cuda
