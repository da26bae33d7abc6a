#include "engine/vision/tower.h"

#include <cmath>

namespace sluice {
namespace {

using enum LinearOp::Result;

Linear LoadLinear(WeightLoader& weights, const std::vector<Projection>& projections, int cols,
                  LinearOp::Result result, bool bias) {
  std::vector<Weight> matrices = weights.Matrices(projections, cols);
  return {std::move(matrices),
          {.bias = bias ? weights.Biases(projections) : nullptr, .result = result}};
}

// Its input has the size, and nothing else yet.
LayerNormOp LoadNorm(WeightLoader& weights, const std::string& module, int size, float epsilon) {
  return {.input = {.cols = size},
          .scale = weights.Floats(module + ".weight", {size}),
          .bias = weights.Floats(module + ".bias", {size}),
          .epsilon = epsilon};
}

// A convolution whose stride is its size is a matrix over the patch.
Linear LoadPatchEmbedding(WeightLoader& weights, const TowerOptions& options) {
  const std::string name = options.patch_embedding + ".weight";
  Shape shape = options.patch_shape;
  shape.insert(shape.begin(), options.width);
  if (DummyTensors* dummy = weights.checkpoint().dummy()) dummy->AddPlain(name, shape);
  const StoredTensor& tensor = weights.checkpoint().Get(name);
  tensor.ExpectShape(shape);
  const StoredLinear matrix{
      .shape = {.format = FormatOf(FloatTypeOf(tensor)),
                .rows = options.width,
                .cols = 3 * options.frames * options.patch_side * options.patch_side},
      .elements = &tensor};
  if (matrix.shape.cols % 8 != 0) tensor.Refuse("must have a multiple of 8 values in a patch");
  std::vector<Weight> matrices = weights.Matrices({matrix});
  return {std::move(matrices),
          {.bias = weights.Biases({{options.patch_embedding, options.width}}), .result = kAdd}};
}

const float* LoadFrequencies(WeightLoader& weights, float theta, int head_dim) {
  if (theta == 0) return nullptr;
  std::vector<float> frequencies(head_dim / 4);
  for (int i = 0; i < head_dim / 4; ++i)
    frequencies[i] = 1 / std::pow(theta, static_cast<float>(4 * i) / static_cast<float>(head_dim));
  return weights.Constant(frequencies);
}

// The same numbers, in rows of another length.
Activations Reshaped(Activations rows, int cols) {
  const auto count = static_cast<int>(int64_t{rows.rows} * rows.cols / cols);
  return {rows.data, rows.type, count, cols};
}

Activations Normed(const Pass& pass, LayerNormOp norm, Activations rows) {
  norm.input = Reshaped(rows, norm.input.cols);
  norm.output = pass.Temporary(norm.input.rows, norm.input.cols, pass.native);
  pass.Emit(norm);
  return norm.output;
}

}  // namespace

Tower::Tower(WeightLoader& weights, int text_width, const TowerOptions& options)
    : vision_(options.vision),
      mrope_(options.mrope),
      text_width_(text_width),
      merge_(options.merge) {
  const int head_dim = options.width / options.num_heads;
  patchify_ = {.side = options.patch_side,
               .frames = options.frames,
               .scales = weights.Constant(options.pixel_scales)};
  patch_embedding_ = LoadPatchEmbedding(weights, options);
  positions_ = {.table = weights.Floats(options.position_table + ".weight",
                                        {options.table_side * options.table_side}, {options.width}),
                .side = options.table_side};
  attention_ = {.num_heads = options.num_heads,
                .head_dim = head_dim,
                .frequencies = LoadFrequencies(weights, options.rope_theta, head_dim),
                .scale = 1 / std::sqrt(static_cast<float>(head_dim))};
  for (const TowerOptions::Block& names : options.blocks)
    blocks_.push_back(LoadBlock(weights, options, names));
  for (const TowerOptions::Merger& names : options.mergers)
    mergers_.push_back(LoadMerger(weights, options, names));
  weight_bytes_ = weights.bytes();
}

Tower::Block Tower::LoadBlock(WeightLoader& weights, const TowerOptions& options,
                              const TowerOptions::Block& names) {
  const int width = options.width;
  std::vector<Projection> qkv;
  qkv.reserve(names.qkv.size());
  for (const std::string& module : names.qkv)
    qkv.push_back({module, 3 * width / static_cast<int>(names.qkv.size())});
  const std::vector<Projection> up = {{names.up, options.inner_size}};
  return {
      .attention_norm = LoadNorm(weights, names.attention_norm, width, options.epsilon),
      .qkv = LoadLinear(weights, qkv, width, kStore, true),
      .attention_output = LoadLinear(weights, {{names.attention_output, width}}, width, kAdd, true),
      .mlp_norm = LoadNorm(weights, names.mlp_norm, width, options.epsilon),
      .mlp = {.up = LoadLinear(weights, up, width, kStore, false),
              .gelu = {.bias = weights.Biases(up), .exact = options.exact_gelu},
              .down = LoadLinear(weights, {{names.down, width}}, options.inner_size, kAdd, true)}};
}

Tower::Merger Tower::LoadMerger(WeightLoader& weights, const TowerOptions& options,
                                const TowerOptions::Merger& names) const {
  const int joined = options.width * merge_ * merge_;
  Merger merger{.after_block = names.after_block,
                .norm = LoadNorm(weights, names.norm, names.norms_joined ? joined : options.width,
                                 options.epsilon)};
  const bool has_hidden = !names.hidden.empty();
  if (has_hidden) {
    const std::vector<Projection> hidden = {{names.hidden, joined}};
    merger.mlp.up = LoadLinear(weights, hidden, joined, kStore, false);
    merger.mlp.gelu = {.bias = weights.Biases(hidden), .exact = true};
  }
  merger.mlp.down = LoadLinear(weights, {{names.output, text_width_}}, joined, kStore, has_hidden);
  return merger;
}

void Tower::Mlp::Forward(const Pass& pass, Activations input, Activations output) const {
  if (up) {
    GeluOp activate = gelu;
    activate.values = pass.Temporary(input.rows, up->rows(), pass.native);
    up->Forward(pass, input, activate.values);
    pass.Emit(activate);
    input = activate.values;
  }
  down.Forward(pass, input, output);
}

Activations Tower::Embed(const Pass& pass, const uint8_t* rgb, PatchGrid grid) const {
  PatchPositionsOp positions = positions_;
  positions.grid = grid;
  positions.output = pass.Temporary(grid.size(), patch_embedding_.rows(), FloatType::kF32);
  pass.Emit(positions);
  const Arena::Scope scope(pass.workspace);
  PatchifyOp patchify = patchify_;
  patchify.rgb = rgb;
  patchify.grid = grid;
  patchify.output = pass.Temporary(grid.size(), patch_embedding_.cols(), pass.native);
  pass.Emit(patchify);
  patch_embedding_.Forward(pass, patchify.output, positions.output);
  return positions.output;
}

void Tower::Attend(const Pass& pass, const Block& block, PatchGrid grid,
                   Activations residual) const {
  const Arena::Scope scope(pass.workspace);
  const Activations normed = Normed(pass, block.attention_norm, residual);
  PatchAttentionOp attention = attention_;
  attention.grid = grid;
  attention.qkv = pass.Temporary(grid.size(), block.qkv.rows(), pass.native);
  attention.output = normed;  // Which is spent by then.
  block.qkv.Forward(pass, normed, attention.qkv);
  pass.Emit(attention);
  block.attention_output.Forward(pass, attention.output, residual);
}

Activations Tower::Merge(const Pass& pass, const Merger& merger, Activations residual) const {
  const Activations joined =
      Reshaped(Normed(pass, merger.norm, residual), residual.cols * merge_ * merge_);
  const Activations tokens = pass.Temporary(joined.rows, text_width_, pass.native);
  merger.mlp.Forward(pass, joined, tokens);
  return tokens;
}

void Tower::Encode(const Pass& pass, const uint8_t* rgb, int rows, int cols, Activations output,
                   int first_row) const {
  const Arena::Scope whole(pass.workspace);
  const PatchGrid grid{rows * merge_, cols * merge_, merge_};
  const Activations residual = Embed(pass, rgb, grid);
  for (int index = 0; index < std::ssize(blocks_); ++index) {
    const Block& block = blocks_[index];
    Attend(pass, block, grid, residual);
    {
      const Arena::Scope scope(pass.workspace);
      block.mlp.Forward(pass, Normed(pass, block.mlp_norm, residual), residual);
    }
    for (int level = 0; level < std::ssize(mergers_); ++level) {
      if (mergers_[level].after_block != index) continue;
      const Arena::Scope scope(pass.workspace);
      const Activations tokens = Merge(pass, mergers_[level], residual);
      pass.Emit(SpliceOp{.from = tokens,
                         .to = output,
                         .to_row = first_row,
                         .to_col = level * text_width_,
                         .rows = tokens.rows,
                         .cols = text_width_});
    }
  }
}

}  // namespace sluice
