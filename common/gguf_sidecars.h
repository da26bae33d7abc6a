// The files that go with a GGUF model: its vision tower, with "mmproj" in its name, and its MTP
// block where that is kept apart, in a file whose name starts with "mtp-".
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/gguf_header.h"
#include "proto/control.pb.h"

namespace sluice {

constexpr std::string_view kQwenProjector = "qwen3vl_merger";
constexpr std::string_view kIdeficsProjector = "idefics3";

enum class Sidecar : uint8_t { kTower, kMtp };

// Those that are looked for, as they are neither turned off nor named.
std::vector<Sidecar> WantedSidecars(const proto::EngineOptions& options);
bool IsSidecar(const std::filesystem::path& file);
// Those among `files`, with the best type first: BF16, F16 and F32 for a tower, Q8_0 for MTP.
std::vector<std::string> SidecarsAmong(Sidecar kind, const std::vector<std::string>& files);
// The kind of tower that a header is of, or empty.
std::string ProjectorOf(const json::object& metadata);
bool HasMtpBlock(const GgufHeader& header);
// Whether it is the block that follows the model's last, in the same architecture.
bool IsMtpOf(const json::object& model, const json::object& sidecar);

// The one that suits the model, beside it or beside the folder of a split one. It must also have
// the model's name, unless no model of another name lies there. A model's own MTP block comes
// first.
std::optional<std::filesystem::path> FindSidecar(Sidecar kind, const std::filesystem::path& model);

}  // namespace sluice
