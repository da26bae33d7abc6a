#include "engine/layers/layer_types.h"

#include <algorithm>

#include "common/error.h"

namespace sluice {

std::string ReadLayerType(const Config& config, size_t layer,
                          std::initializer_list<std::string_view> known, std::string_view key) {
  const std::vector<std::string> types = config.Texts(key);
  if (types.empty()) return "";
  if (layer >= types.size()) config.Refuse(key, "must have one entry for each layer");
  std::string type = types[layer];
  if (type == "mamba") type = "linear_attention";
  if (type == "attention") type = "full_attention";
  if (std::ranges::count(known, type) > 0) return type;
  std::string list;
  for (const std::string_view name : known)
    list += fmt::format("{}{}", list.empty() ? "" : " and ", name);
  config.Refuse(key, fmt::format("has \"{}\", but takes {}", types[layer], list));
}

}  // namespace sluice
