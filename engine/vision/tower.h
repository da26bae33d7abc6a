#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/layers/linear.h"
#include "engine/vision/host_tower.h"
#include "proto/control.pb.h"

namespace sluice {

// A vision transformer of pre-LayerNorm blocks. The names are of modules.
struct TowerOptions {
  struct Block {
    std::string attention_norm;
    std::vector<std::string> qkv;  // One for all three, or one each.
    std::string attention_output;
    std::string mlp_norm;
    std::string up;
    std::string down;
  };
  // Makes a token's row of the patches of one block of the grid.
  struct Merger {
    int after_block = 0;
    std::string norm;
    bool norms_joined = false;  // And not each patch.
    // With a hidden layer there is an exact GELU, and biases.
    std::string hidden;
    std::string output;
  };

  int width = 0;
  int inner_size = 0;
  int num_heads = 0;
  int patch_side = 0;
  int frames = 1;
  int merge = 1;
  int table_side = 0;  // Of the learned positions.
  float epsilon = 0;
  bool exact_gelu = false;
  float rope_theta = 0;  // 0 for no rope.
  std::string patch_embedding;
  Shape patch_shape;  // Of its convolution, after the output channels.
  std::string position_table;
  std::vector<Block> blocks;
  std::vector<Merger> mergers;  // That of the embeddings, and then those of deepstack.

  std::vector<float> pixel_scales;  // As in PatchifyOp.
  MRope mrope;                      // The text model's, without positions.
  proto::Vision vision;             // Without the sizes that the memory plan chooses.
};

// Turns a tile's pixels into ImageRows. Every rank has all of it.
class Tower {
 public:
  // The loader must be its own.
  Tower(WeightLoader& weights, int text_width, const TowerOptions& options);

  const proto::Vision& vision() const { return vision_; }
  const MRope& mrope() const { return mrope_; }
  size_t weight_bytes() const { return weight_bytes_; }
  // Nothing if its weights are on the device.
  const std::optional<TowerOnHost>& on_host() const { return on_host_; }
  std::optional<TowerOnHost>& on_host() { return on_host_; }
  // Of its ImageRows.
  int cols() const { return static_cast<int>(mergers_.size()) * text_width_; }

  // Of a tile of so many tokens down and across. It fills `output`'s rows from `first_row` on.
  void Encode(const Pass& pass, const uint8_t* rgb, int rows, int cols, Activations output,
              int first_row) const;

 private:
  // The GELU adds the first bias, which spares a pass over the widest rows.
  struct Mlp {
    void Forward(const Pass& pass, Activations input, Activations output) const;

    std::optional<Linear> up;
    GeluOp gelu;
    Linear down;
  };
  struct Block {
    LayerNormOp attention_norm;
    Linear qkv;
    Linear attention_output;
    LayerNormOp mlp_norm;
    Mlp mlp;
  };
  struct Merger {
    int after_block;
    LayerNormOp norm;
    Mlp mlp;
  };

  static Block LoadBlock(WeightLoader& weights, const TowerOptions& options,
                         const TowerOptions::Block& names);
  Merger LoadMerger(WeightLoader& weights, const TowerOptions& options,
                    const TowerOptions::Merger& names) const;
  Activations Embed(const Pass& pass, const uint8_t* rgb, PatchGrid grid) const;
  void Attend(const Pass& pass, const Block& block, PatchGrid grid, Activations residual) const;
  Activations Merge(const Pass& pass, const Merger& merger, Activations residual) const;

  proto::Vision vision_;
  MRope mrope_;
  int text_width_;
  int merge_;
  PatchifyOp patchify_;
  Linear patch_embedding_;
  PatchPositionsOp positions_;
  PatchAttentionOp attention_;
  std::vector<Block> blocks_;
  std::vector<Merger> mergers_;
  size_t weight_bytes_;
  std::optional<TowerOnHost> on_host_;
};

}  // namespace sluice
