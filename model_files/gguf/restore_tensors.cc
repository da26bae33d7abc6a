// Undoes the converter's renames, reshapes and reorderings, as views: no weight is copied.
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <span>

#include "common/error.h"
#include "kernels/ops/expert_cache.h"
#include "model_files/gguf/architectures.h"
#include "model_files/gguf/views.h"

namespace sluice {
namespace {

using enum GgufArchitecture::Recurrence;

// A tensor, or a module with its ".weight" and ".bias", within a layer.
struct Rename {
  std::string_view from;
  std::string_view ModuleNames::* module;  // If not null, `to` follows that name.
  std::string_view to;
};

constexpr auto kRenames = std::to_array<Rename>({
    {"attn_norm", &ModuleNames::first_norm, ""},
    {"ffn_norm", &ModuleNames::second_norm, ""},
    {"post_attention_norm", nullptr, "post_attention_layernorm"},
    {"attn_q", &ModuleNames::attention, ".q_proj"},
    {"attn_k", &ModuleNames::attention, ".k_proj"},
    {"attn_v", &ModuleNames::attention, ".v_proj"},
    {"attn_output", &ModuleNames::attention, ".o_proj"},
    {"attn_q_norm", &ModuleNames::attention, ".q_norm"},
    {"attn_k_norm", &ModuleNames::attention, ".k_norm"},
    {"attn_sinks.weight", &ModuleNames::attention, ".sinks"},
    {"ffn_gate", &ModuleNames::mlp, ".gate_proj"},
    {"ffn_up", &ModuleNames::mlp, ".up_proj"},
    {"ffn_down", &ModuleNames::mlp, ".down_proj"},
    {"ffn_gate_inp", &ModuleNames::router, ""},
    {"ffn_gate_inp_shexp", &ModuleNames::shared_expert, "_gate"},
    {"ffn_gate_shexp", &ModuleNames::shared_expert, ".gate_proj"},
    {"ffn_up_shexp", &ModuleNames::shared_expert, ".up_proj"},
    {"ffn_down_shexp", &ModuleNames::shared_expert, ".down_proj"},
    {"ssm_in", &ModuleNames::recurrent, ".in_proj"},
    {"ssm_conv1d", &ModuleNames::recurrent, ".conv1d"},
    {"ssm_a", &ModuleNames::recurrent, ".A_log"},
    {"ssm_d", &ModuleNames::recurrent, ".D"},
    {"ssm_norm", &ModuleNames::recurrent, ".norm"},
    {"ssm_out", &ModuleNames::recurrent, ".out_proj"},
    // Jamba's
    {"ssm_x", &ModuleNames::recurrent, ".x_proj"},
    {"ssm_dt", &ModuleNames::recurrent, ".dt_proj"},
    {"ssm_dt_norm", &ModuleNames::recurrent, ".dt_layernorm"},
    {"ssm_b_norm", &ModuleNames::recurrent, ".b_layernorm"},
    {"ssm_c_norm", &ModuleNames::recurrent, ".c_layernorm"},
    // The delta net's
    {"attn_qkv", &ModuleNames::recurrent, ".in_proj_qkv"},
    {"attn_gate", &ModuleNames::recurrent, ".in_proj_z"},
    {"ssm_beta", &ModuleNames::recurrent, ".in_proj_b"},
    {"ssm_alpha", &ModuleNames::recurrent, ".in_proj_a"},
    {"ssm_ba", &ModuleNames::recurrent, ".in_proj_ba"},
    // Gemma's
    {"pre_ffw_norm_2", nullptr, "pre_feedforward_layernorm_2"},
    {"post_ffw_norm", nullptr, "post_feedforward_layernorm"},
    {"post_ffw_norm_1", nullptr, "post_feedforward_layernorm_1"},
    {"post_ffw_norm_2", nullptr, "post_feedforward_layernorm_2"},
    {"ffn_gate_inp.scale", nullptr, "router.scale"},
    {"ffn_down_exps.scale", nullptr, "router.per_expert_scale"},
    {"layer_output_scale.weight", nullptr, "layer_scalar"},
});

constexpr auto kMtpRenames = std::to_array<Rename>({
    {"nextn.eh_proj", nullptr, "fc"},
    {"nextn.enorm", nullptr, "pre_fc_norm_embedding"},
    {"nextn.hnorm", nullptr, "pre_fc_norm_hidden"},
    {"nextn.shared_head_norm", nullptr, "norm"},
});

// A tensor's name, after "blk.N.".
struct LayerName {
  explicit LayerName(std::string_view whole) : whole(whole), module(whole) {
    for (const std::string_view known : {".weight", ".bias"}) {
      if (whole.ends_with(known)) kind = known;
    }
    module.remove_suffix(kind.size());
  }

  std::string_view whole;
  std::string_view module;
  std::string_view kind;
};

class Restorer {
 public:
  Restorer(const GgufArchitecture& architecture, const GgufTensors& tensors, const Config& config)
      : architecture_(architecture), tensors_(tensors), config_(config) {}

  std::vector<StoredTensor> Restore() && {
    for (const auto& [name, tensor] : tensors_) {
      constexpr std::string_view kBlock = "blk.";
      const char* const last = name.data() + name.size();
      const char* end = name.starts_with(kBlock)
                            ? std::from_chars(name.data() + kBlock.size(), last, layer_).ptr
                            : last;
      if (end != last && *end == '.') {
        AddToLayer(LayerName({end + 1, last}), *tensor);
      } else {
        AddOuter(*tensor);
      }
    }
    return std::move(restored_);
  }

 private:
  bool Has(GgufArchitecture::Recurrence recurrence) const {
    return architecture_.recurrence == recurrence;
  }
  bool HasDeltaNets() const { return Has(kDeltaNet) || Has(kTiledDeltaNet); }
  int64_t KeyHeads() const { return config_.Size("linear_num_key_heads"); }
  int64_t ValueHeads() const { return config_.Size("linear_num_value_heads"); }
  int64_t KeyChannels() const { return 2 * KeyHeads() * config_.Size("linear_key_head_dim"); }
  int64_t ValueChannels() const { return ValueHeads() * config_.Size("linear_value_head_dim"); }
  int MtpIndex() const { return layer_ - config_.Size("num_hidden_layers"); }

  void Add(std::string name, StoredTensor tensor) {
    // Qwen's hybrids scale by one more than a norm's weights, and the file has the sum.
    if (HasDeltaNets() && tensor.stored_name.ends_with("norm.weight") &&
        !tensor.stored_name.ends_with("ssm_norm.weight"))
      tensor = Transform(tensor, [](float scale) { return scale - 1; });
    tensor.name = std::move(name);
    restored_.push_back(std::move(tensor));
  }

  void AddInLayer(std::string_view name, StoredTensor tensor) {
    Add(MtpIndex() < 0 ? fmt::format("model.layers.{}.{}", layer_, name)
                       : fmt::format("mtp.layers.{}.{}", MtpIndex(), name),
        std::move(tensor));
  }

  void AddOuter(const StoredTensor& tensor) {
    const ModuleNames& modules = architecture_.modules;
    std::string name = tensor.name;
    if (name == "token_embd.weight") name = fmt::format("model.{}.weight", modules.embedding);
    if (name == "output_norm.weight") name = fmt::format("model.{}.weight", modules.final_norm);
    if (name == "output.weight") name = "lm_head.weight";
    Add(std::move(name), tensor);
  }

  // Empty if none of the `renames` is for it.
  std::string NameOf(const LayerName& name, std::span<const Rename> renames) const {
    for (const Rename& rename : renames) {
      if (rename.from != name.whole && rename.from != name.module) continue;
      return fmt::format("{}{}{}",
                         rename.module != nullptr ? architecture_.modules.*rename.module : "",
                         rename.to, rename.from == name.whole ? "" : name.kind);
    }
    return "";
  }

  void AddToLayer(const LayerName& name, const StoredTensor& tensor) {
    if (name.module.ends_with("_exps")) return AddExperts(name, tensor);
    if (HasDeltaNets() && AddJoined(name, tensor)) return;
    if (name.module == "attn_qkv" && !HasDeltaNets())
      tensor.Refuse(
          "joins q, k and v, which is not supported: convert the model without that option");
    if (const std::string of_mtp = NameOf(name, kMtpRenames); MtpIndex() == 0 && !of_mtp.empty())
      return Add("mtp." + of_mtp, tensor);
    std::string restored = NameOf(name, kRenames);
    if (restored.empty() && MtpIndex() < 0) return Add(tensor.name, tensor);
    if (restored.empty()) restored = name.whole;  // The MTP block cannot change a result.
    if (name.whole == "ssm_dt.bias" && !Has(kMamba1))
      restored = fmt::format("{}.dt_bias", architecture_.modules.recurrent);
    if (name.module == "ssm_in" && HasDeltaNets()) restored = "linear_attn.in_proj_qkvz.weight";
    AddInLayer(restored, Reshaped(name, Reordered(name, tensor)));
  }

  void AddExperts(const LayerName& name, const StoredTensor& stack) {
    const int count = config_.Count("num_local_experts", 0);
    if (stack.shape[0] != count || count >= kMaxExperts) {
      stack.Refuse(fmt::format("has {} experts, but the header says {}, and the most is {}",
                               stack.shape[0], count, kMaxExperts - 1));
    }
    for (int i = 0; i < count; ++i) {
      const StoredTensor expert = EntryOf(stack, i);
      const auto add = [&](std::string_view role, const StoredTensor& matrix) {
        AddInLayer(
            fmt::format("{}.{}.{}_proj{}", architecture_.modules.experts, i, role, name.kind),
            matrix);
      };
      if (name.module == "ffn_gate_up_exps") {
        const int64_t half = expert.shape[0] / 2;
        add("gate", RowsOf(expert, 0, half));
        add("up", RowsOf(expert, half, expert.shape[0] - half));
      } else {
        const size_t first = name.module.find('_') + 1;
        add(name.module.substr(first, name.module.rfind('_') - first), expert);
      }
    }
  }

  // Parts what some files join. False if it is no such tensor.
  bool AddJoined(const LayerName& name, const StoredTensor& tensor) {
    const auto cut = [&](int64_t rows, std::string_view upper, std::string_view lower) {
      AddToLayer(LayerName(upper), RowsOf(tensor, 0, rows));
      AddToLayer(LayerName(lower), RowsOf(tensor, rows, tensor.shape[0] - rows));
      return true;
    };
    if (name.whole == "attn_qkv_gate.weight")
      return cut(KeyChannels() + ValueChannels(), "attn_qkv.weight", "attn_gate.weight");
    if (name.whole == "ssm_beta_alpha.weight")
      return cut(ValueHeads(), "ssm_beta.weight", "ssm_alpha.weight");
    if (name.whole != "ssm_ba.weight" ||
        tensors_.contains(fmt::format("blk.{}.ssm_in.weight", layer_)))
      return false;
    // Each key head has its b and then its a.
    ExpectRows(tensor, 2 * ValueHeads());
    for (const int half : {0, 1}) {
      std::vector<int64_t> order(KeyHeads());
      for (int64_t i = 0; i < KeyHeads(); ++i) order[i] = 2 * i + half;
      AddToLayer(LayerName(half == 0 ? "ssm_beta.weight" : "ssm_alpha.weight"),
                 ReorderRows(tensor, 2 * KeyHeads(), order));
    }
    return true;
  }

  static void ExpectRows(const StoredTensor& tensor, int64_t rows) {
    Shape shape = tensor.shape;
    shape[0] = rows;
    tensor.ExpectShape(shape);
  }

  StoredTensor Reordered(const LayerName& name, const StoredTensor& tensor) const {
    if (architecture_.pairs_neighbours && (name.module == "attn_q" || name.module == "attn_k"))
      return WithHalvesApart(tensor, config_.Size(name.module == "attn_q" ? "num_attention_heads"
                                                                          : "num_key_value_heads"));
    if (!Has(kTiledDeltaNet) || config_.Size("linear_key_head_run") == KeyHeads()) return tensor;
    if (name.module == "ssm_out") {
      tensor.ExpectShape({tensor.shape[0], ValueChannels()});
      return ReorderColumns(tensor,
                            OrderOfValues(0, ValueHeads() / config_.Size("linear_key_head_run")));
    }
    if (name.module == "attn_qkv" || name.module == "ssm_conv1d")
      return WithValuesGrouped(tensor, KeyChannels(), ValueChannels());
    if (name.module == "attn_gate") return WithValuesGrouped(tensor, 0, ValueChannels());
    for (const std::string_view of_heads : {"ssm_beta", "ssm_alpha", "ssm_a", "ssm_dt"}) {
      if (name.module == of_heads) return WithValuesGrouped(tensor, 0, ValueHeads());
    }
    return tensor;
  }

  // The file has rows i and dim / 2 + i of a head as 2i and 2i + 1.
  StoredTensor WithHalvesApart(const StoredTensor& tensor, int64_t heads) const {
    const int64_t dim = config_.Size("head_dim");
    ExpectRows(tensor, heads * dim);
    if (dim % 2 != 0) return tensor;  // The family refuses that.
    std::vector<int64_t> order(heads * dim);
    for (int64_t row = 0; row < heads * dim; ++row)
      order[row] = row / dim * dim + row % (dim / 2) * 2 + row % dim / (dim / 2);
    return ReorderRows(tensor, heads * dim, std::move(order));
  }

  // For an axis with `kept` places that stay, and then `values` of the value heads.
  std::vector<int64_t> OrderOfValues(int64_t kept, int64_t values) const {
    const int64_t ratio = ValueHeads() / KeyHeads();
    const int64_t runs = KeyHeads() / config_.Size("linear_key_head_run");
    const int64_t each = values / (runs * ratio);
    std::vector<int64_t> order(kept + values);
    std::iota(order.begin(), order.begin() + kept, 0);
    for (int64_t i = 0; i < values; ++i) {
      const int64_t part = i / each;
      order[kept + i] = kept + (part % ratio * runs + part / ratio) * each + i % each;
    }
    return order;
  }

  StoredTensor WithValuesGrouped(const StoredTensor& tensor, int64_t kept, int64_t values) const {
    ExpectRows(tensor, kept + values);
    return ReorderRows(tensor, kept + values, OrderOfValues(kept, values));
  }

  StoredTensor Reshaped(const LayerName& name, StoredTensor tensor) const {
    Shape& shape = tensor.shape;
    if (name.whole == "ssm_conv1d.weight" && shape.size() == 2) shape.insert(shape.begin() + 1, 1);
    if (name.whole == "ffn_gate_inp_shexp.weight" && shape.size() == 1)
      shape.insert(shape.begin(), 1);
    if (Has(kMamba2) && shape.size() == 2 &&
        (name.module == "ssm_a" || name.module == "ssm_d" || name.module == "ssm_norm"))
      shape = {shape[0] * shape[1]};
    if (name.module != "ssm_a") return tensor;
    return Transform(tensor, [](float rate) { return std::log(-rate); });
  }

  const GgufArchitecture& architecture_;
  const GgufTensors& tensors_;
  const Config& config_;
  int layer_ = 0;  // Of the tensor in hand.
  std::vector<StoredTensor> restored_;
};

}  // namespace

std::vector<StoredTensor> RestoreTensors(const GgufArchitecture& architecture,
                                         const GgufTensors& tensors, const Config& config) {
  return Restorer(architecture, tensors, config).Restore();
}

}  // namespace sluice
