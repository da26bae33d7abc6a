#include "cli/flags/settings.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <string_view>
#include <utility>

#include "cli/flags/spelling.h"
#include "common/error.h"
#include "common/platform/process.h"
#include "common/text_file.h"

namespace sluice {
namespace {

constexpr std::string_view kPrefix = "SLUICE_";
// Variables that stand for no flag, or that are read where their secret is used.
constexpr std::array<std::string_view, 4> kOtherVariables = {"api-key", "dist-secret",
                                                             "multiprocessors", "portable-kernels"};
// Those of Sluice's own scripts and tests.
constexpr std::array<std::string_view, 6> kScriptVariables = {
    "build", "chaos-faults", "check", "codex", "require-gpu", "soak-seconds"};

std::string ToFlagName(std::string_view text) {
  std::string name(text);
  for (char& letter : name) {
    letter = letter == '_' ? '-' : static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  }
  return name;
}

std::string ToVariable(std::string name) {
  for (char& letter : name) {
    letter = letter == '-' ? '_' : static_cast<char>(std::toupper(static_cast<uint8_t>(letter)));
  }
  return std::string(kPrefix) + name;
}

const KnownFlag* Find(const std::vector<KnownFlag>& flags, const std::string& name) {
  const auto found = std::ranges::find_if(
      flags, [&](const KnownFlag& flag) { return std::ranges::count(flag.names, name) > 0; });
  return found != flags.end() ? &*found : nullptr;
}

std::optional<std::string> Suggest(const std::vector<KnownFlag>& flags, const std::string& name) {
  std::vector<std::string> names;
  for (const KnownFlag& flag : flags)
    names.insert(names.end(), flag.names.begin(), flag.names.end());
  return Nearest(name, names);
}

void Add(std::vector<Setting>& settings, Setting setting) {
  const auto earlier = std::ranges::find(settings, setting.flag, &Setting::flag);
  if (earlier == settings.end()) {
    settings.push_back(std::move(setting));
  } else if (earlier->values != setting.values) {
    throw Error("{} and {} both set --{}: keep one", earlier->source, setting.source, setting.flag);
  }
}

// Kubernetes gives each pod such variables for every Service, which may be named sluice or
// sluice-*.
bool IsServiceLink(std::string_view name, std::string_view value) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return (name.ends_with("_PORT") && value.find("://") != std::string_view::npos) ||
         has("_SERVICE_HOST") || has("_SERVICE_PORT") ||
         (has("_PORT_") && (has("_TCP") || has("_UDP") || has("_SCTP")));
}

std::string WarnOrRefuse(std::vector<KnownFlag> flags, std::string_view variable,
                         const std::string& name) {
  for (const std::string_view other : kOtherVariables) flags.push_back({{std::string(other)}});
  const std::optional<std::string> meant = Suggest(flags, name);
  if (!meant) return fmt::format("{} is not a setting of Sluice, and is ignored", variable);
  // SLUICE_MODELS and SLUICE_PORT2 are more likely a script's own than slips.
  if (EditDistance(name, *meant) == 1 && !name.starts_with(*meant) && !meant->starts_with(name)) {
    throw Error("{} is not a setting of Sluice: did you mean {}?", variable, ToVariable(*meant));
  }
  return fmt::format("{} is not a setting of Sluice, and is ignored: did you mean {}?", variable,
                     ToVariable(*meant));
}

std::string ToText(const toml::node& node, const KnownFlag& flag, const std::string& where) {
  using enum KnownFlag::Kind;
  if (const auto* text = node.as_string()) return text->get();
  if (flag.kind == kSwitch && node.is_boolean()) return fmt::to_string(node.as_boolean()->get());
  // Text must have quotes: a revision 1.10 would lose its zero.
  if (flag.kind == kNumber && node.is_integer()) return fmt::to_string(node.as_integer()->get());
  if (flag.kind == kNumber && node.is_floating_point()) {
    return fmt::to_string(node.as_floating_point()->get());
  }
  throw Error("{}: {} must be {}", where, flag.names.front(),
              flag.kind == kSwitch   ? "true or false"
              : flag.kind == kNumber ? "a number"
                                     : "text in quotes");
}

std::vector<std::string> ToValues(const toml::node& node, const KnownFlag& flag,
                                  const std::string& where) {
  const std::string& name = flag.names.front();
  const toml::array* array = node.as_array();
  if (array == nullptr ||
      !(flag.repeats || name == "gpu" || name == "gpu-memory" || name == "tensor-split"))
    return {ToText(node, flag, where)};
  std::vector<std::string> values;
  for (const toml::node& element : *array) values.push_back(ToText(element, flag, where));
  // An empty list of keys was most likely never filled in, and must not open the server.
  if (values.empty() && name == "api-key") throw Error("{}: api-key is empty", where);
  if (!flag.repeats) return {fmt::to_string(fmt::join(values, ","))};
  return values;
}

[[noreturn]] void RefuseKey(const std::vector<KnownFlag>& flags, std::string_view key,
                            const toml::node& node, const std::string& where) {
  if (node.is_table() || node.is_array_of_tables()) {
    throw Error(
        "{}: unknown table [{}]: every key belongs at the top of the file, or under [[models]]",
        where, key);
  }
  const std::optional<std::string> meant = Suggest(flags, ToFlagName(key));
  throw Error("{}: unknown key '{}': {}", where, key,
              meant ? fmt::format("did you mean '{}'?", *meant)
                    : "the keys are the flags that `sluice serve --help` lists");
}

std::string Where(const std::filesystem::path& path, const toml::source_region& region) {
  return fmt::format("{}, line {}", path.string(), region.begin.line);
}

std::vector<Setting> ReadKeys(const toml::table& table, const std::filesystem::path& path,
                              const std::vector<KnownFlag>& flags, bool of_one_model) {
  std::vector<Setting> settings;
  for (const auto& [key, node] : table) {
    const std::string where = Where(path, key.source());
    const KnownFlag* flag = Find(flags, ToFlagName(key.str()));
    if (flag == nullptr || node.is_table() || node.is_array_of_tables())
      RefuseKey(flags, key.str(), node, where);
    if (flag->names.front() == "config") throw Error("{}: one file cannot name another", where);
    if (of_one_model && !flag->is_per_model) {
      throw Error("{}: {} is for the whole server: move it above the first [[models]]", where,
                  key.str());
    }
    Add(settings, {flag->names.front(), ToValues(node, *flag, where), where});
  }
  return settings;
}

}  // namespace

std::vector<Setting> ReadVariables(const std::vector<KnownFlag>& flags,
                                   std::vector<std::string>& warnings) {
  std::vector<Setting> settings;
  for (const auto& [variable, value] : Environment()) {
    if (!variable.starts_with(kPrefix)) continue;
    const std::string name = ToFlagName(variable.substr(kPrefix.size()));
    if (IsServiceLink(variable, value) || std::ranges::count(kScriptVariables, name) > 0) continue;
    if (std::ranges::count(kOtherVariables, name) > 0) {
      Add(settings,
          {.flag = name, .source = variable});  // With no value, it only hides the file's.
    } else if (const KnownFlag* flag = Find(flags, name)) {
      // Templates write an unset variable as an empty one. For a key, that must not open the
      // server.
      if (value.empty() && name != "api-key-file" && name != "require-api-key") continue;
      Add(settings, {flag->names.front(), {value}, variable});
    } else {
      warnings.push_back(WarnOrRefuse(flags, variable, name));
    }
  }
  return settings;
}

ConfigFile ReadConfigFile(const std::filesystem::path& path, const std::vector<KnownFlag>& flags) {
  toml::table table;
  try {
    table = toml::parse(ReadTextFile(path));
  } catch (const toml::parse_error& error) {
    throw Error("{}, line {}, is not TOML: {}", path.string(), error.source().begin.line,
                error.description());
  }
  ConfigFile file;
  if (const toml::node* models = table.get("models"); models && models->is_array_of_tables()) {
    for (const toml::node& model : *models->as_array()) {
      file.models.push_back(ReadKeys(*model.as_table(), path, flags, /*of_one_model=*/true));
      if (std::ranges::count(file.models.back(), "model", &Setting::flag) == 0)
        throw Error("{}: each [[models]] needs the key model", Where(path, model.source()));
    }
    table.erase("models");
  }
  file.settings = ReadKeys(table, path, flags, /*of_one_model=*/false);
  const auto model = std::ranges::find(file.settings, "model", &Setting::flag);
  if (model != file.settings.end() && !file.models.empty())
    throw Error("{}: the file has [[models]], so this model needs one too", model->source);
  return file;
}

}  // namespace sluice
