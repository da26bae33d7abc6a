#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace sluice {

// What the environment says about the hub. The variables mean what they do to huggingface_hub.
struct HubSettings {
  std::string endpoint;  // With no slash at the end.
  std::filesystem::path cache;
  std::string token;      // May be empty.
  std::string ca_bundle;  // Empty for the system's.
  bool offline = false;
  // How long the hub may stay silent.
  std::chrono::seconds metadata_timeout;
  std::chrono::seconds download_timeout;
};

HubSettings ReadHubSettings();

}  // namespace sluice
