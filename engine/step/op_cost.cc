#include "engine/step/op_cost.h"

#include <algorithm>
#include <set>
#include <vector>

#include "common/error.h"
#include "kernels/ops/fused.h"

namespace sluice {
namespace {

double BytesOf(const Activations& rows) {
  return static_cast<double>(SizeOf(rows.type)) * rows.rows * rows.cols;
}
double FlopsPerToken(const Weight& weight) { return 2.0 * weight.rows * weight.cols; }
int StatesMoved(const Batch& batch) {
  return batch.num_spans + (batch.writes_states() ? batch.num_segments : 0);
}

struct Accountant {
  template <class T>
  std::vector<T> Download(const T* from, size_t count) const {
    std::vector<T> values(count);
    backend.Copy(values.data(), from, count * sizeof(T));
    return values;
  }

  OpCost operator()(const EmbedOp& op) const { return {"embed", BytesOf(op.output)}; }
  OpCost operator()(const GatherOp& op) const { return {"gather", 2 * BytesOf(op.output)}; }
  OpCost operator()(const CopyOp& op) const { return {"copy", 2 * BytesOf(op.input)}; }
  OpCost operator()(const ClearOp& op) const { return {"clear", BytesOf(op.rows)}; }
  OpCost operator()(const AddNormedOp& op) const { return {"norm, add", 4 * BytesOf(op.residual)}; }
  OpCost operator()(const NormOp& op) const { return {"norm", 2 * BytesOf(op.output)}; }
  OpCost operator()(const ShiftOp& op) const { return {"shift", 2 * BytesOf(op.output)}; }
  OpCost operator()(const WriteCacheOp& op) const {
    return {"write cache", 2 * BytesOf(op.keys.qkv)};
  }
  OpCost operator()(const ShortlistOp& op) const { return {"shortlist", BytesOf(op.logits)}; }
  OpCost operator()(const ScatterLogitsOp& op) const { return {"scatter", BytesOf(op.logits)}; }
  OpCost operator()(const CountOp&) const { return {"count"}; }
  OpCost operator()(const SoftCapOp& op) const { return {"soft cap", 2 * BytesOf(op.values)}; }
  OpCost operator()(const AllReduceOp&) const { return {"all-reduce"}; }
  OpCost operator()(const GatherColumnsOp&) const { return {"gather from ranks"}; }
  OpCost operator()(const BroadcastOp&) const { return {"broadcast"}; }
  OpCost operator()(const SendOp&) const { return {"send"}; }
  OpCost operator()(const ReceiveOp&) const { return {"receive"}; }
  OpCost operator()(const RouteOp& op) const { return {"route", BytesOf(op.logits)}; }
  OpCost operator()(const PlaceOp&) const { return {"place"}; }
  OpCost operator()(const JoinOp&) const { return {"join"}; }
  OpCost operator()(const SampleOp& op) const { return {"sample", BytesOf(op.logits)}; }

  OpCost operator()(const LinearOp& op) const {
    const bool adds = op.result == LinearOp::Result::kAdd;
    const char* result = adds ? ", add" : (op.result == LinearOp::Result::kGated ? ", gate" : "");
    return {fmt::format("{}{} {} x {}{}", op.norm.scale != nullptr ? "norm, " : "",
                        InfoOf(op.weight.format).name, op.weight.rows, op.weight.cols, result),
            static_cast<double>(WeightBytes(op.weight)) + BytesOf(op.input) +
                (adds ? 2 : 1) * BytesOf(op.output),
            FlopsPerToken(op.weight) *
                (op.input.rows - (backend.QuantisesInput(op) ? 0.5 * op.fp8_rows.count : 0))};
  }

  // Its copies may be skipped, so they do not count.
  OpCost operator()(const Fused auto& op) const {
    OpCost total;
    ForEachSimpleOp(op, [&]<class Simple>(const Simple& simple) {
      if (std::is_same_v<Simple, CopyOp>) return;
      const OpCost part = (*this)(simple);
      total.label += (total.label.empty() ? "" : " + ") + part.label;
      total.bytes += part.bytes;
      total.flops += part.flops;
    });
    return total;
  }

  OpCost operator()(const AttentionOp& op) const {
    OpCost cost{op.window > 0 ? "windowed attention" : "attention",
                BytesOf(op.qkv) + BytesOf(op.output)};
    for (const SequenceSpan& span : Download(op.batch.spans, op.batch.num_spans)) {
      const int end = span.position + span.length;
      const int window = op.window > 0 ? op.window : end;
      cost.bytes += 2.0 * std::min(end, window + span.length) * op.num_kv_heads * op.head_dim *
                    static_cast<double>(SizeOf(op.cache_type));
      for (int seen = span.position + 1; seen <= end; ++seen)
        cost.flops += 4.0 * std::min(seen, window) * op.num_heads * op.head_dim;
    }
    return cost;
  }

  OpCost operator()(const DeltaNetOp& op) const {
    const double state = 4.0 * op.num_value_heads * op.log_offset();
    const double logged = op.batch.num_decodes * op.log_entries / (op.log_entries + 1.0);
    return {"delta net",
            BytesOf(op.qkvz) + BytesOf(op.output) + state * (StatesMoved(op.batch) - logged),
            6.0 * op.batch.num_tokens * op.num_value_heads * op.key_dim * op.value_dim};
  }

  OpCost operator()(const ConvOp& op) const { return {"convolution", 2 * BytesOf(op.output)}; }
  OpCost operator()(const GroupNormOp& op) const { return {"group norm", 2 * BytesOf(op.values)}; }

  OpCost operator()(const Mamba1Op& op) const {
    const double state = 4.0 * Mamba1Op::kStateDim * op.x.cols;
    return {"Mamba-1 scan", 4 * BytesOf(op.x) + state * (1 + StatesMoved(op.batch))};
  }

  OpCost operator()(const Mamba2Op& op) const {
    const double cells = 1.0 * op.output.cols * op.state_dim;
    return {"Mamba-2 scan",
            BytesOf(op.xbc) + 2 * BytesOf(op.output) + 4 * cells * StatesMoved(op.batch),
            4 * cells * op.batch.num_tokens};
  }

  OpCost operator()(const KdaOp& op) const {
    const double cells = 1.0 * op.width() * op.head_dim;
    return {"KDA", 6 * BytesOf(op.output) + 4 * cells * StatesMoved(op.batch),
            7 * cells * op.batch.num_tokens};
  }

  OpCost operator()(const StoreRowsOp& op) const {
    return {"store rows", 2 * BytesOf(op.input) * op.rows.cols / op.input.cols};
  }
  OpCost operator()(const PoolOp& op) const {
    return {"pool", 2.0 * SizeOf(backend.activation_type()) * op.width() * op.batch.num_tokens};
  }

  OpCost operator()(const IndexOp& op) const {
    OpCost cost{"index", BytesOf(op.queries)};
    for (const SequenceSpan& span : Download(op.batch.spans, op.batch.num_spans)) {
      const int pools = (span.position + span.length) / op.pool_tokens;
      cost.bytes += 1.0 * pools * op.keys.cols * static_cast<double>(SizeOf(op.queries.type));
      cost.flops += 2.0 * op.queries.cols * span.length * (span.position + span.length / 2.0) /
                    op.pool_tokens;
    }
    return cost;
  }

  OpCost operator()(const LatentAttentionOp& op) const {
    OpCost cost{op.picks != nullptr ? "latent attention, picked" : "latent attention",
                BytesOf(op.queries) + BytesOf(op.output)};
    const std::vector spans = Download(op.batch.spans, op.batch.num_spans);
    const std::vector span_of_row = Download(op.batch.span_of_row, op.batch.num_tokens);
    LatentAttentionOp on_host = op;
    on_host.batch.spans = spans.data();
    on_host.batch.span_of_row = span_of_row.data();
    for (int row = 0; row < op.batch.num_tokens; ++row) {
      const double seen = SeenRows(on_host, row).size();
      cost.flops += 2 * seen * (op.queries.cols + op.output.cols);
      if (row == spans[span_of_row[row]].first_row)
        cost.bytes += seen * op.tokens.cols * static_cast<double>(SizeOf(op.queries.type));
    }
    return cost;
  }

  OpCost operator()(const GroupedLinearOp& op) const {
    return {fmt::format("{} {} x {}, {} groups", InfoOf(op.weight.format).name, op.weight.rows,
                        op.weight.cols, op.groups),
            static_cast<double>(op.groups * WeightBytes(op.weight)) + BytesOf(op.input) +
                BytesOf(op.output),
            FlopsPerToken(op.weight) * op.groups * op.input.rows};
  }

  OpCost operator()(const HyperConnectionOp& op) const {
    return {"hyper-connection", 4.0 * op.num_mixes * op.streams.cols + 2.75 * BytesOf(op.streams)};
  }
  OpCost operator()(const AttentionResidualOp& op) const {
    return {"attention residual", (op.num_blocks + 2) * BytesOf(op.sum)};
  }

  OpCost operator()(const ExpertsOp& op) const {
    std::set<int32_t> chosen;
    const std::vector<ExpertChoice> choices = Download(
        op.choices, static_cast<size_t>(op.input.rows - 1) * op.choice_stride + op.num_choices);
    for (size_t i = 0; i < choices.size(); ++i) {
      if (static_cast<int>(i % op.choice_stride) < op.num_choices) chosen.insert(choices[i].expert);
    }
    return {fmt::format("{} experts, {} a token", InfoOf(op.down.format).name, op.num_choices),
            static_cast<double>(chosen.size() * op.record_bytes()) + 2 * BytesOf(op.output),
            3 * FlopsPerToken(op.down) * op.input.rows * op.num_choices};
  }

  OpCost operator()(const PatchifyOp& op) const { return {"patchify", BytesOf(op.output)}; }
  OpCost operator()(const PatchPositionsOp& op) const { return {"positions", BytesOf(op.output)}; }
  OpCost operator()(const LayerNormOp& op) const {
    return {"layer norm", BytesOf(op.input) + BytesOf(op.output)};
  }
  OpCost operator()(const GeluOp& op) const { return {"GELU", 2 * BytesOf(op.values)}; }
  OpCost operator()(const PatchAttentionOp& op) const {
    return {"patch attention", BytesOf(op.qkv) + BytesOf(op.output),
            4.0 * op.output.rows * op.output.rows * op.output.cols};
  }
  OpCost operator()(const SpliceOp& op) const {
    const size_t each = SizeOf(op.from.type) + SizeOf(op.to.type);
    return {"splice", static_cast<double>(each) * op.rows * op.cols};
  }

  Backend& backend;
};

}  // namespace

OpCost CostOf(const Op& op, Backend& backend) { return std::visit(Accountant{backend}, op); }

}  // namespace sluice
