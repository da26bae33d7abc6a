#include "cli/flags/image_flags.h"

#include <cctype>
#include <filesystem>

#include "common/error.h"
#include "common/gguf_names.h"

namespace sluice {
namespace {

std::string ParseHost(std::string host) {
  for (char& letter : host) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  const std::string_view name = std::string_view(host).substr(host.starts_with("*.") ? 2 : 0);
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz0123456789-_.:[]";
  if (name.empty() || name.find_first_not_of(kLetters) != std::string_view::npos) {
    throw Error("takes hosts such as example.com, *.example.com or example.com:8080, not '{}'",
                host);
  }
  return host;
}

std::string ParseFolder(const std::string& text) {
  if (text.empty()) return text;
  std::error_code error;
  if (!std::filesystem::is_directory(text, error)) throw Error("must be a folder, not '{}'", text);
  return std::filesystem::absolute(text);
}

}  // namespace

void AddImageFlags(Subcommand& table, ServeCommand& command) {
  EngineFlags& engine = command.engine;
  ImageFlags& flags = command.images;
  table.ModelGroup("Images");
  table.Switch("--text-model-only", engine.text_model_only, "Leave the vision tower out");
  table.Switch("--enable-vision", engine.enable_vision, "Load it even where text loses by that")
      .excludes = "--text-model-only";
  table.Add("--mmproj", "FILE", "A GGUF model's vision tower", [&engine](const std::string& text) {
    if (!IsGguf(text) || !std::filesystem::exists(text))
      throw Error("must be a GGUF file, not '{}'", text);
    engine.tower_file = std::filesystem::absolute(text);
  });
  table.Integer("--image-max-tokens", engine.max_image_tokens, 1, 65536,
                "A larger image is scaled down");
  table.Integer("--max-images", flags.max_images, 1, 65536, "Images in one request");
  const auto add_hosts = [&flags](const std::string& text) {
    for (const std::string& host : Split(text, ',')) {
      if (!host.empty()) flags.hosts.push_back(ParseHost(host));
    }
  };
  table.Add("--allowed-media-domains", "HOST,...", "Where images may be fetched from", add_hosts)
      .repeats = true;
  table.Add("--allowed-local-media-path", "FOLDER", "Where file: URLs may lead",
            [&flags](const std::string& text) { flags.folder = ParseFolder(text); });
}

}  // namespace sluice
