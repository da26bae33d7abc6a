#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/trial.h"
#include "kernels/formats/floats.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

struct Chunk {
  int position;
  int length = 1;
};

struct Heads {
  int group = 2;
  int kv_heads = 2;
  int dim = 64;
  int rope_dim = dim;
  float rope_scale = 1;
  bool norms = false;
  int window = 0;
  float score_deviation = 2.5F;  // Enough that a few keys of a thousand hold most of the weight.
  bool gated = false;
  bool sinks = false;
  KvType cache_type = KvType::kBF16;
  float input_deviation = norms ? 0.5F : 1;
  bool norms_values = false;
  int first_position = 0;
  bool shifts_rope = false;
  bool mrope = false;
};

// The host's side of a Batch. Blocks are shuffled, and a few belong to nobody.
struct Layout {
  Layout(const std::vector<Chunk>& chunks, Random& random) {
    int pages = 0;
    for (const auto [position, length] : chunks) {
      if (length == 1 && num_decodes == std::ssize(spans)) ++num_decodes;
      max_length = std::max(max_length, length);
      span_of_row.insert(span_of_row.end(), length, static_cast<int32_t>(spans.size()));
      spans.push_back({num_tokens, length, position, pages, 0});
      num_tokens += length;
      pages += (position + length + kPageTokens - 1) / kPageTokens;
    }
    num_blocks = pages + 3;
    blocks = random.Permutation(num_blocks);
    blocks.resize(pages);
  }

  int num_tokens = 0;
  int num_decodes = 0;
  int max_length = 0;
  int num_blocks = 0;
  std::vector<SequenceSpan> spans;
  std::vector<int32_t> span_of_row;
  std::vector<int32_t> blocks;
};

// NaN, but for each sequence's past. Values that the window hides are huge, so that a glimpse
// shows.
std::vector<float> MakeCache(const Heads& heads, const Layout& layout, Random& random) {
  const size_t page_size = kPageTokens * heads.dim;
  std::vector<float> cache(page_size * layout.num_blocks * heads.kv_heads * 2,
                           std::numeric_limits<float>::quiet_NaN());
  for (const SequenceSpan& span : layout.spans) {
    for (int position = 0; position < span.position; ++position) {
      const int block = layout.blocks[span.first_page + position / kPageTokens];
      const bool hidden = position < heads.first_position ||
                          (heads.window != 0 && position <= span.position - heads.window);
      for (int page = 0; page < heads.kv_heads * 2; ++page) {
        const size_t row =
            (block * heads.kv_heads * 2 + page) * page_size + position % kPageTokens * heads.dim;
        const float size = hidden && page % 2 == 1 ? 1e6F : 1;
        for (int d = 0; d < heads.dim; ++d) cache[row + d] = random.Bell() * size;
      }
    }
  }
  return cache;
}

std::vector<float> MakeFrequencies(int rope_dim) {
  std::vector<float> frequencies(rope_dim / 2);
  for (int i = 0; i < rope_dim / 2; ++i)
    frequencies[i] = static_cast<float>(std::pow(1e4, -2.0 * i / rope_dim));
  return frequencies;
}

std::vector<RopePosition> MakeRopePositions(int tokens, Random& random) {
  std::vector<RopePosition> positions(tokens);
  for (RopePosition& position : positions)
    position = {random.Below(300), random.Below(300), random.Below(300)};
  return positions;
}

// From one that takes nothing to one that takes nearly all of a long context's weight.
std::vector<float> MakeSinks(int num_heads, Random& random) {
  std::vector<float> sinks = random.Bells(num_heads, 4, 5);
  sinks[random.Below(num_heads)] = -200;
  return sinks;
}

Twin& AddCache(Trial& trial, const std::vector<float>& values, KvType type) {
  if (type == KvType::kBF16) return trial.AddFloats("cache", values, FloatType::kBF16);
  std::vector<uint8_t> cells(values.size());
  std::ranges::transform(values, cells.begin(), FloatToE4M3);
  return trial.Add("cache", cells);
}

// The batch's keys are within a unit in the last place. Its values are rounded once, so they are
// exact unless they are normed. Every other row is as it was, bit for bit.
void CompareCaches(const Trial& trial, const Heads& heads, const Layout& layout, const Twin& cache,
                   Faults& faults) {
  const auto expected = cache.Read<uint8_t>(Side::kReference);
  const auto actual = cache.Read<uint8_t>(Side::kDevice);
  const bool fp8 = heads.cache_type == KvType::kE4M3;
  const size_t row_bytes = heads.dim * SizeOf(heads.cache_type);
  const auto append = [&](std::vector<float>& to, const uint8_t* cells) {
    to.resize(to.size() + heads.dim);
    float* head = &to[to.size() - heads.dim];
    if (fp8) std::transform(cells, cells + heads.dim, head, E4M3ToFloat);
    if (!fp8) ConvertFloats(head, FloatType::kF32, cells, FloatType::kBF16, heads.dim);
  };
  const Tolerance of_keys = {.of_row = 4 * trial.rounding() + (fp8 ? 0x1p-9F : 0),
                             .of_element = fp8 ? 0x1p-3F : 0x1p-7F,
                             .least_rms = fp8 ? 1.0F : 0};
  std::vector<bool> written(expected.size() / row_bytes);
  for (const int half : {0, 1}) {
    std::vector<float> want;
    std::vector<float> got;
    for (int token = 0; token < layout.num_tokens; ++token) {
      const SequenceSpan& span = layout.spans[layout.span_of_row[token]];
      const int position = span.position + token - span.first_row;
      const size_t block = layout.blocks[span.first_page + position / kPageTokens];
      for (int head = 0; head < heads.kv_heads; ++head) {
        const size_t row =
            ((block * heads.kv_heads + head) * 2 + half) * kPageTokens + position % kPageTokens;
        written[row] = true;
        append(want, &expected[row * row_bytes]);
        append(got, &actual[row * row_bytes]);
      }
    }
    faults.Compare(half == 0 ? "cached keys" : "cached values", want, got,
                   {heads.dim, heads.kv_heads},
                   half == 0 || heads.norms_values ? of_keys : Tolerance{});
  }
  for (size_t row = 0; row < written.size(); ++row) {
    const size_t at = row * row_bytes;
    if (written[row] || std::memcmp(&expected[at], &actual[at], row_bytes) == 0) continue;
    faults.Add(
        fmt::format("row {} of the cache was written, but belongs to no token of the batch", row));
  }
}

void CheckAttention(Trial& trial, const Heads& heads, const std::vector<Chunk>& chunks) {
  Random& random = trial.random();
  Layout layout(chunks, random);
  for (SequenceSpan& span : layout.spans)
    span.rope_shift = heads.shifts_rope ? -random.Below(span.position + 1) : 0;
  const int num_heads = heads.group * heads.kv_heads;
  const int qkv_cols = ((heads.gated ? 2 : 1) * num_heads + 2 * heads.kv_heads) * heads.dim;
  const int output_cols = num_heads * heads.dim;
  const FloatType native = trial.native();

  Twin& spans = trial.Add("spans", layout.spans);
  Twin& span_of_row = trial.Add("span_of_row", layout.span_of_row);
  Twin& blocks = trial.Add("blocks", layout.blocks);
  Twin& qkv = trial.AddFloats(
      "qkv", random.Bells(layout.num_tokens * qkv_cols, heads.input_deviation), native);
  Twin& query_norm = trial.Add("query_norm", random.Bells(heads.norms ? heads.dim : 0, 0.3F, 1));
  Twin& key_norm = trial.Add("key_norm", random.Bells(heads.norms ? heads.dim : 0, 0.3F, 1));
  Twin& sinks =
      trial.Add("sinks", heads.sinks ? MakeSinks(num_heads, random) : std::vector<float>());
  Twin& frequencies = trial.Add("frequencies", MakeFrequencies(heads.rope_dim));
  Twin& positions =
      trial.Add("positions", MakeRopePositions(heads.mrope ? layout.num_tokens : 0, random));
  Twin& cache = AddCache(trial, MakeCache(heads, layout, random), heads.cache_type);
  Twin& output = trial.AddPoison("output", SizeOf(native) * layout.num_tokens * output_cols);
  const auto op = [&](Side side) {
    return AttentionOp{
        .batch = {layout.num_tokens, static_cast<int>(chunks.size()), layout.num_decodes,
                  layout.max_length, 0, spans.On<SequenceSpan>(side), span_of_row.On<int32_t>(side),
                  blocks.On<int32_t>(side), nullptr, Batch::Mode::kWhole,
                  MRope{positions.On<RopePosition>(side), heads.rope_dim / 6, heads.rope_dim / 8}},
        .qkv = {qkv.On(side), native, layout.num_tokens, qkv_cols},
        .num_heads = num_heads,
        .num_kv_heads = heads.kv_heads,
        .head_dim = heads.dim,
        .query_norm = {query_norm.On<float>(side), 0.02F},
        .key_norm = {key_norm.On<float>(side), 0.05F},
        .rope = {frequencies.On<float>(side), heads.rope_dim, heads.rope_scale},
        .scale = heads.score_deviation / std::sqrt(static_cast<float>(heads.dim)),
        .window = heads.window,
        .sinks = sinks.On<float>(side),
        .gated = heads.gated,
        .norms_values = heads.norms_values,
        .cache_type = heads.cache_type,
        .cache = cache.On(side),
        .output = {output.On(side), native, layout.num_tokens, output_cols},
        .first_position = heads.first_position};
  };
  trial.RunOnDevice(num_heads > 0 ? Op(op(Side::kDevice)) : WriteCacheOp{op(Side::kDevice)});

  reference::WriteCache(op(Side::kReference));
  Faults faults;
  CompareCaches(trial, heads, layout, cache, faults);

  if (num_heads == 0) return faults.ThrowIfAny();
  cache.CopyDeviceToReference();
  reference::Attend(op(Side::kReference));
  // A rounded query moves each score, and so each weight, in proportion to the scores' size. Gates
  // halve a row's RMS, but an open one lets all of its element's error through.
  const float of_row = (4 + 3 * heads.score_deviation) * (heads.gated ? 1.5F : 1);
  faults.Compare("output", output.ReadFloats(Side::kReference, native),
                 output.ReadFloats(Side::kDevice, native), {heads.dim, num_heads},
                 {.of_row = of_row * trial.rounding(),
                  .of_element = 3 * trial.rounding(),
                  // A small head has too few elements for its RMS to tell their scale.
                  .rows_together = heads.dim < 32 ? num_heads : 1});
  faults.ThrowIfAny();
}

// Contexts on both sides of the edges of pages and tiles.
std::vector<Chunk> Decodes() { return {{0}, {1}, {15}, {16}, {17}, {63}, {64}, {127}, {300}}; }
std::vector<Chunk> Prefills() { return {{0, 70}, {21, 33}}; }
std::vector<Chunk> Mixed() {
  return {{130}, {5}, {0, 17}, {47}, {90, 2}, {14, 4}, {75, 37}, {0, 5}};
}

}  // namespace

void AddAttentionChecks(std::vector<KernelCheck>& checks) {
  const auto add = [&](const std::string& name, const Heads& heads,
                       const std::vector<Chunk>& chunks) {
    checks.push_back(
        {"Attention_" + name, [=](Trial& trial) { CheckAttention(trial, heads, chunks); }});
  };
  const auto add_batches = [&](const std::string& name, const Heads& heads) {
    add(name + "_Decode", heads, Decodes());
    add(name + "_Prefill", heads, Prefills());
    add(name + "_Mixed", heads, Mixed());
  };
  for (const int dim : {8, 16, 32, 64, 72, 80, 96, 128, 256, 264, 512})
    add_batches(fmt::format("Dim{}", dim), {.dim = dim});
  for (const int group : {1, 3, 4, 5, 7, 8, 16, 24}) {
    add_batches(fmt::format("Group{}", group), {.group = group, .kv_heads = group < 8 ? 3 : 1});
  }
  for (const int window : {1, 7, 16, 50, 1000})
    add_batches(fmt::format("Window{}", window), {.window = window});
  add_batches("Norms", {.group = 4, .dim = 128, .norms = true});
  add_batches("PartialRope", {.dim = 96, .rope_dim = 24, .rope_scale = 1.2F});
  add_batches("NormsAndPartialRope", {.group = 8, .dim = 256, .rope_dim = 64, .norms = true});
  add_batches("NoRope_Group20", {.group = 20, .kv_heads = 1, .dim = 128, .rope_dim = 0});
  add_batches("ShiftedRope", {.dim = 256, .rope_dim = 64, .norms = true, .shifts_rope = true});
  add_batches("MRope_Dim256", {.dim = 256, .rope_dim = 64, .norms = true, .mrope = true});
  add_batches("MRope_Dim128", {.group = 4, .dim = 128, .shifts_rope = true, .mrope = true});
  add_batches("FlatScores", {.score_deviation = 0.1F});
  add_batches("PeakedScores", {.score_deviation = 12});
  for (const int length : {1, 2, 3, 7, 8, 9, 16, 17, 32, 33, 64, 65, 130, 400}) {
    add(fmt::format("Prompt{}", length), {.group = 3, .dim = 32}, {{0, length}});
  }
  add("LongDecode", {.group = 4, .dim = 128, .norms = true}, {{4100}});
  add("LongDecodeOfOneKvHead", {.group = 24, .kv_heads = 1}, {{2999}});
  add("LongAndShortDecodes", {.group = 7}, {{3}, {2500}, {40}, {1023}, {1024}});
  add("LongDecodesInWindow", {.group = 4, .window = 777}, {{3000}, {776}, {777}});
  add("LongChunk", {.group = 4, .kv_heads = 1, .dim = 128}, {{2005, 70}});
  add("LongChunkInWindow", {.window = 300}, {{1500}, {1203, 200}});
  add("LongContextAndFewTokens", {.group = 3}, {{1800, 3}, {1000, 6}});
  std::vector<Chunk> many(130);
  for (int i = 0; i < std::ssize(many); ++i) many[i].position = i * 37 % 150;
  add("ManyDecodes", {.group = 4}, many);
  add("FromPosition1", {.group = 4, .first_position = 1}, Decodes());
  add_batches("WriteCache", {.group = 0, .dim = 256, .rope_dim = 64, .norms = true, .gated = true});

  for (const int dim : {8, 72, 128}) {
    add_batches(fmt::format("Gated_Dim{}", dim), {.group = 3, .dim = dim, .gated = true});
    add_batches(fmt::format("E4M3_Dim{}", dim), {.dim = dim, .cache_type = KvType::kE4M3});
  }
  add_batches("E4M3_Window50", {.window = 50, .cache_type = KvType::kE4M3});
  add_batches("E4M3_Saturated",
              {.norms = true, .cache_type = KvType::kE4M3, .input_deviation = 300});
  // The heads of the hybrid models.
  const auto hybrid = [](int group, int kv_heads, KvType type) {
    return Heads{.group = group,
                 .kv_heads = kv_heads,
                 .dim = 256,
                 .rope_dim = 64,
                 .norms = true,
                 .gated = true,
                 .cache_type = type};
  };
  for (const KvType type : {KvType::kBF16, KvType::kE4M3}) {
    const std::string name = type == KvType::kBF16 ? "Gated_Dim256" : "Gated_E4M3_Dim256";
    add_batches(name + "_Group8", hybrid(8, 2, type));
    add(name + "_Group6_Mixed", hybrid(6, 4, type), Mixed());
    add(name + "_Group6_LongDecodes", hybrid(6, 1, type), {{4100}, {7}, {1024}});
    add(name + "_Group8_LongChunk", hybrid(8, 1, type), {{2005, 19}});
  }
  add("Gated_Dim256_Group8_DecodeAt33000", hybrid(8, 1, KvType::kBF16), {{33000}});
  // Enough queries that a GPU does not split the context, so that a block walks many key tiles.
  add("LongWideChunk", {.group = 8, .kv_heads = 8}, {{1200, 260}});
  add("Gated_Dim256_Group8_LongWideChunk", hybrid(8, 8, KvType::kBF16), {{380, 130}});

  add_batches("Sinks_Group3", {.group = 3, .dim = 72, .sinks = true});
  add_batches("Sinks_Gated_E4M3",
              {.group = 4, .dim = 128, .gated = true, .sinks = true, .cache_type = KvType::kE4M3});
  // Gemma's heads.
  add_batches("NormedValues_Dim256_Window50",
              {.dim = 256, .norms = true, .window = 50, .norms_values = true});
  add_batches("NormedValues_Dim72", {.dim = 72, .norms_values = true});
  for (const KvType type : {KvType::kBF16, KvType::kE4M3}) {
    const std::string name =
        type == KvType::kBF16 ? "NormedValues_Dim512" : "NormedValues_E4M3_Dim512";
    const Heads heads = {.group = 8,
                         .kv_heads = 1,
                         .dim = 512,
                         .norms = true,
                         .cache_type = type,
                         .norms_values = true};
    add(name + "_Mixed", heads, Mixed());
    add(name + "_LongDecodes", heads, {{4100}, {7}, {1024}});
    add(name + "_LongChunk", heads, {{1005, 19}});
  }
  add("ManyDecodes_Dim512_Gated_Sinks", {.dim = 512, .gated = true, .sinks = true}, many);
  // gpt-oss's heads.
  for (const int window : {0, 128}) {
    const std::string name = window == 0 ? "Sinks" : "Sinks_Window128";
    Heads heads = {.group = 8, .kv_heads = 8, .window = window, .sinks = true};
    add_batches(name, heads);
    heads.kv_heads = 2;
    add(name + "_LongDecodes", heads, {{4100}, {128}, {129}, {1024}});
    add(name + "_LongChunk", heads, {{1005, 19}, {0, 150}});
  }
}

}  // namespace sluice
