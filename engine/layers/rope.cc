#include "engine/layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/error.h"

namespace sluice {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// transformers 4 wrote rope_scaling, with rope_theta beside it; 5 writes rope_parameters.
Config RopeSection(const Config& config) {
  const Config scaling = config.Section("rope_scaling");
  return scaling.empty() ? config.Section("rope_parameters") : scaling;
}

std::string RopeType(const Config& rope) {
  return rope.Text("rope_type", rope.Text("type", "default"));
}

double Setting(const Config& config, std::string_view key, double otherwise) {
  otherwise = config.Section("rope_parameters").Number(key, otherwise);
  return RopeSection(config).Number(key, config.Number(key, otherwise));
}

double TrainedLength(const Config& config) {
  const char* key = "original_max_position_embeddings";
  if (config.Has(key)) return config.Size(key);
  const Config rope = RopeSection(config);
  return rope.Has(key) ? rope.Size(key) : config.Size("max_position_embeddings");
}

double Factor(const Config& config) {
  const Config rope = RopeSection(config);
  if (RopeType(rope) == "yarn" && !rope.Has("factor")) {
    return config.Size("max_position_embeddings") / TrainedLength(config);
  }
  const double factor = rope.Number("factor");
  if (factor == 0) rope.Refuse("factor", "must be above 0");
  return factor;
}

// Every kind of scaling slows frequency i by the factor, to a degree from 0 to 1.
using Degree = std::function<double(int i, double frequency)>;

Degree Llama3Degree(const Config& config) {
  const double low = RopeSection(config).Number("low_freq_factor");
  const double high = RopeSection(config).Number("high_freq_factor");
  return [=, length = TrainedLength(config)](int, double frequency) {
    const double turns = length * frequency / kTurn;
    return high > low ? (high - turns) / (high - low) : turns < low;
  };
}

Degree YarnDegree(const Config& config, int dim, double theta) {
  const Config rope = RopeSection(config);
  const auto index_that_turns = [&](double turns) {
    return dim * std::log(TrainedLength(config) / (turns * kTurn)) / (2 * std::log(theta));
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
  return rope.Number("attention_factor",
                     weight > 0 && divisor > 0 ? scale(weight) / scale(divisor) : scale(1));
}

}  // namespace

Rope ReadRope(const ModelSource& source, int head_dim, double default_rotary_share) {
  const Config& config = source.config;
  const Config rope = RopeSection(config);
  const double theta = Setting(config, "rope_theta", source.default_rope_theta);
  if (theta <= 1) config.Refuse("rope_theta", "must be above 1");
  const auto dim =
      static_cast<int>(head_dim * Setting(config, "partial_rotary_factor", default_rotary_share));
  if (dim == 0 || dim % 8 != 0 || dim > head_dim) {
    config.Refuse("partial_rotary_factor", "must rotate a multiple of 8 of a head's elements");
  }

  const std::string type = RopeType(rope);
  Degree degree = [](int, double) { return 1; };
  if (type == "llama3") {
    degree = Llama3Degree(config);
  } else if (type == "yarn") {
    degree = YarnDegree(config, dim, theta);
  } else if (type != "default" && type != "linear") {
    rope.Refuse("rope_type",
                fmt::format("is \"{}\", but must be default, linear, llama3 or yarn", type));
  }
  const double factor = type == "default" ? 1 : Factor(config);

  std::vector<float> frequencies(dim / 2);
  for (int i = 0; i < dim / 2; ++i) {
    // In FP32, as models were trained: far into the context the last bit moves the angle.
    const float frequency = 1 / std::pow(static_cast<float>(theta),
                                         static_cast<float>(2 * i) / static_cast<float>(dim));
    const double slowed = std::clamp(degree(i, frequency), 0.0, 1.0);
    frequencies[i] = static_cast<float>(frequency * (1 - slowed + slowed / factor));
  }
  return {.frequencies = source.weights.Constant(frequencies),
          .dim = dim,
          .scale = static_cast<float>(type == "yarn" ? YarnScale(rope, factor) : 1)};
}

int ReadContextLength(const Config& config, int default_length) {
  const int length = config.Size("max_position_embeddings", default_length);
  if (RopeType(RopeSection(config)) != "yarn") return length;
  return static_cast<int>(std::clamp<double>(TrainedLength(config) * Factor(config), length, 2e9));
}

}  // namespace sluice
