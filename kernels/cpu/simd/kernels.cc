// Compiled once for each instruction set, which SLUICE_SIMD names.
#include "kernels/cpu/simd/decode_attention.h"
#include "kernels/cpu/simd/delta_net.h"
#include "kernels/cpu/simd/few_tokens.h"
#include "kernels/cpu/simd/kda.h"
#include "kernels/cpu/simd/many_tokens.h"
#include "kernels/cpu/simd/prefill_attention.h"
#include "kernels/cpu/simd/scans.h"
#include "kernels/cpu/simd/state_space.h"
#include "kernels/cpu/simd/vision.h"

namespace sluice::SLUICE_SIMD {

constinit const SimdKernels kKernels = {
    .lanes = kLanes,
    .panel_width = kPanelWidth,
    .float_products = {.rounds_input = false,
                       // With fewer, too many of a panel's lanes would be idle.
                       .most_row_tokens = kLanes * 3 / 2,
                       .panel_width = kPanelWidth,
                       .tile_rows = kTileRows,
                       .arrange = Arrange,
                       .pack_panel = PackColumns,
                       .multiply_rows = MultiplyRows,
                       .multiply_panels = MultiplyPanels},
    .normalize = Normalize,
    .add_scaled = AddScaled,
    .prepare_token = PrepareToken,
    .attend_block = AttendBlock,
    .attend_range = AttendRange,
    .merge_ranges = MergeRanges,
    .advance_delta_head = AdvanceDeltaHead,
    .advance_mamba2_head = AdvanceMamba2Head,
    .advance_kda_head = AdvanceKdaHead,
    .advance_mamba1_channels = AdvanceMamba1Channels,
    .convolve_channels = ConvolveChannels,
    .norm_groups = NormGroups,
    .norm_layer = NormLayer,
    .apply_gelu = ApplyGelu,
    .rotate_patch = RotatePatch,
    .attend_patches = AttendPatches,
    .finite_max = FiniteMax,
    .find_at_least = FindAtLeast,
    .total_weight = TotalWeight,
    .find_contender = FindContender,
    .read_memory = ReadMemory,
};

}  // namespace sluice::SLUICE_SIMD
