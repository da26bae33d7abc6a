#include "engine/models/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "common/error.h"

namespace sluice {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

std::string RopeType(const Config& rope) {
  return rope.Text("rope_type", rope.Text("type", "default"));
}

// Every key of the section is about the arithmetic. For text, the three sections of a multimodal
// rope have the same position, and make a plain one.
void RefuseUnknownKeys(const Config& rope) {
  constexpr auto kKnown = std::to_array<std::string_view>({"rope_type",
                                                           "type",
                                                           "rope_theta",
                                                           "partial_rotary_factor",
                                                           "factor",
                                                           "low_freq_factor",
                                                           "high_freq_factor",
                                                           "original_max_position_embeddings",
                                                           "max_position_embeddings",
                                                           "beta_fast",
                                                           "beta_slow",
                                                           "truncate",
                                                           "attention_factor",
                                                           "attn_factor",
                                                           "mscale",
                                                           "mscale_all_dim",
                                                           "mrope_section",
                                                           "mrope_interleaved",
                                                           "finetuned",
                                                           "frequency_divisors"});
  for (const std::string& key : rope.Keys()) {
    if (rope.Has(key) && std::ranges::count(kKnown, key) == 0) rope.Refuse(key, "is not supported");
  }
}

double Setting(const Config& config, const Config& rope, std::string_view key, double otherwise) {
  otherwise = config.Section("rope_parameters").Number(key, otherwise);
  return rope.Number(key, config.Number(key, otherwise));
}

double TrainedLength(const Config& config, const Config& rope) {
  const char* key = "original_max_position_embeddings";
  if (config.Has(key)) return config.Size(key);
  return rope.Has(key) ? rope.Size(key) : config.Size("max_position_embeddings");
}

double Factor(const Config& config, const Config& rope) {
  if (RopeType(rope) == "yarn" && !rope.Has("factor")) {
    return config.Size("max_position_embeddings") / TrainedLength(config, rope);
  }
  const double factor =
      rope.Number("factor", RopeType(rope) == "proportional" ? std::optional(1.0) : std::nullopt);
  if (factor == 0) rope.Refuse("factor", "must be above 0");
  return factor;
}

// Every kind of scaling slows frequency i by the factor, to a degree from 0 to 1.
using Degree = std::function<double(int i, double frequency)>;

Degree Llama3Degree(const Config& config, const Config& rope) {
  const double low = rope.Number("low_freq_factor");
  const double high = rope.Number("high_freq_factor");
  return [=, length = TrainedLength(config, rope)](int, double frequency) {
    const double turns = length * frequency / kTurn;
    return high > low ? (high - turns) / (high - low) : turns < low;
  };
}

Degree YarnDegree(const Config& config, const Config& rope, int dim, double theta) {
  const auto index_that_turns = [&](double turns) {
    return dim * std::log(TrainedLength(config, rope) / (turns * kTurn)) / (2 * std::log(theta));
  };
  double low = index_that_turns(rope.Number("beta_fast", 32));
  double high = index_that_turns(rope.Number("beta_slow", 1));
  if (rope.Flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, dim - 1.0);
  return [=](int i, double) { return (i - low) / (high == low ? 0.001 : high - low); };
}

double YarnScale(const Config& rope, double factor) {
  const auto scale = [&](double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
  };
  const double weight = rope.Number("mscale", 0);
  const double divisor = rope.Number("mscale_all_dim", 0);
  const double usual = weight > 0 && divisor > 0 ? scale(weight) / scale(divisor) : scale(1);
  return rope.Number("attention_factor", usual * rope.Number("attn_factor", 1));
}

Rope MakeRope(const Config& config, const Config& rope, WeightLoader& weights, int head_dim,
              int rotated, double theta) {
  RefuseUnknownKeys(rope);
  const std::string type = RopeType(rope);
  if (theta <= 1) config.Refuse("rope_theta", "must be above 1");
  // A proportional rope pairs a whole head's elements, and leaves its slowest pairs as they are.
  const int dim = type == "proportional" ? head_dim : rotated;

  Degree degree = [](int, double) { return 1; };
  if (type == "llama3") {
    degree = Llama3Degree(config, rope);
  } else if (type == "yarn") {
    degree = YarnDegree(config, rope, dim, theta);
  } else if (type != "default" && type != "linear" && type != "proportional") {
    rope.Refuse(
        "rope_type",
        fmt::format("is \"{}\", but must be default, linear, proportional, llama3 or yarn", type));
  }
  const double factor = type == "default" ? 1 : Factor(config, rope);

  std::vector<float> frequencies(dim / 2);
  for (int i = 0; i < rotated / 2; ++i) {
    // In FP32, as models were trained: far into the context the last bit moves the angle.
    const float frequency = 1 / std::pow(static_cast<float>(theta),
                                         static_cast<float>(2 * i) / static_cast<float>(dim));
    const double slowed = std::clamp(degree(i, frequency), 0.0, 1.0);
    frequencies[i] = static_cast<float>(frequency * (1 - slowed + slowed / factor));
  }
  // GGUF has llama3's and the proportional scaling as a tensor, which this key names.
  const std::string divisors = rope.Text("frequency_divisors", "");
  return {.frequencies = divisors.empty() ? weights.Constant(frequencies)
                                          : weights.Quotients(frequencies, divisors),
          .dim = dim,
          .scale = static_cast<float>(type == "yarn" ? YarnScale(rope, factor) : 1)};
}

}  // namespace

// transformers 4 wrote rope_scaling, with rope_theta beside it; 5 writes rope_parameters.
Config RopeSection(const Config& config) {
  const Config scaling = config.Section("rope_scaling");
  return scaling.empty() ? config.Section("rope_parameters") : scaling;
}

Rope ReadRope(const Config& config, WeightLoader& weights, int head_dim,
              const RopeDefaults& defaults, std::string_view layer_type) {
  const Config rope =
      layer_type.empty() ? RopeSection(config) : RopeSection(config).Section(layer_type);
  if (!layer_type.empty() && rope.empty() && !RopeSection(config).empty())
    RopeSection(config).Refuse(layer_type,
                               "is missing: this model has a rope for each kind of layer");
  const double theta = Setting(config, rope, "rope_theta", defaults.theta);
  const auto rotated = static_cast<int>(
      head_dim * Setting(config, rope, "partial_rotary_factor", defaults.rotary_share));
  if (rotated == 0 || rotated % 8 != 0 || rotated > head_dim) {
    config.Refuse("partial_rotary_factor", "must rotate a multiple of 8 of a head's elements");
  }
  return MakeRope(config, rope, weights, head_dim, rotated, theta);
}

Rope ReadScaledRope(const Config& config, const Config& section, WeightLoader& weights, int dim,
                    double theta) {
  return MakeRope(config, section, weights, dim, dim, theta);
}

int ReadContextLength(const Config& config, int default_length) {
  const int length = config.Size("max_position_embeddings", default_length);
  // Dual-chunk attention is ordinary attention until its first chunk ends.
  if (const Config chunks = config.Section("dual_chunk_attention_config"); !chunks.empty())
    return std::clamp(chunks.Size("chunk_size") - chunks.Count("local_size"), 1, length);
  const Config rope = RopeSection(config);
  if (RopeType(rope) != "yarn") return length;
  return static_cast<int>(
      std::clamp<double>(TrainedLength(config, rope) * Factor(config, rope), length, 2e9));
}

}  // namespace sluice
