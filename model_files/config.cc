#include "model_files/config.h"

#include <boost/json/serialize.hpp>
#include <cmath>
#include <limits>

#include "common/error.h"
#include "common/gguf_names.h"
#include "common/json.h"
#include "model_files/gguf/gguf_model.h"

namespace sluice {
namespace {

std::optional<double> AsNumber(const json::value& value) {
  if (!value.is_number()) return {};
  const auto number = value.to_number<double>();
  if (!std::isfinite(number) || number < 0) return {};
  return number;
}

std::optional<double> AsBound(const json::value& value) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const json::value* tag =
      value.is_object() ? value.get_object().if_contains("__float__") : nullptr;
  if (value == kInfinity || (tag != nullptr && *tag == "Infinity")) return kInfinity;
  return AsNumber(value);
}

std::optional<int> AsCount(const json::value& value) {
  const std::optional<double> number = AsNumber(value);
  if (!number || *number != std::floor(*number) || *number > std::numeric_limits<int>::max()) {
    return {};
  }
  return static_cast<int>(*number);
}

std::optional<std::string> AsText(const json::value& value) {
  if (!value.is_string()) return {};
  return std::string(value.get_string());
}

template <class T, std::optional<T> (*Convert)(const json::value&)>
std::optional<std::vector<T>> AsList(const json::value& value) {
  if (!value.is_array()) return {};
  std::vector<T> list;
  for (const json::value& entry : value.get_array()) {
    std::optional<T> converted = Convert(entry);
    if (!converted) return {};
    list.push_back(std::move(*converted));
  }
  return list;
}

void EraseAtAnyDepth(json::value* section, std::string_view key) {
  if (section == nullptr || !section->is_object()) return;
  section->get_object().erase(key);
  for (auto& member : section->get_object()) EraseAtAnyDepth(&member.value(), key);
}

// A config has its rope under either of two keys. A new one keeps what the old one says of the
// plain rope, as that would otherwise fall back to the family's default. A key that is set beside
// the rope leaves its sections, whose value would win.
void Override(json::object& config, std::string_view key, json::value value) {
  constexpr std::array kRopeKeys = {"rope_scaling", "rope_parameters"};
  for (const char* rope_key : kRopeKeys) {
    if (key == "rope_theta" || key == "partial_rotary_factor")
      EraseAtAnyDepth(config.if_contains(rope_key), key);
  }
  if (value.is_object() && std::ranges::count(kRopeKeys, key) > 0) {
    for (const char* rope_key : kRopeKeys) {
      const json::object* old = config[rope_key].if_object();
      for (const char* kept : {"rope_theta", "partial_rotary_factor"}) {
        if (old != nullptr && old->contains(kept)) value.get_object().emplace(kept, old->at(kept));
      }
      config.erase(rope_key);
    }
  }
  config[key] = std::move(value);
}

json::object ParseOverrides(std::string_view text) {
  return text.empty() ? json::object() : ParseJson(text, "--hf-overrides").as_object();
}

std::string WhereIn(const std::filesystem::path& path, std::string_view overrides) {
  return path.string() + (overrides.empty() ? ": " : ", as overridden: ");
}

}  // namespace

Config::Config(std::shared_ptr<const json::object> object, std::string where)
    : object_(std::move(object)),
      where_(std::move(where)),
      read_(std::make_shared<std::set<std::string, std::less<>>>()) {}

Config Config::Read(const std::filesystem::path& path, std::string_view overrides) {
  return Of(ReadJsonFile(path), WhereIn(path, overrides), overrides);
}

Config Config::OfModel(const std::filesystem::path& model, std::string_view overrides) {
  if (IsGguf(model)) return Of(GgufModel(model).config(), WhereIn(model, overrides), overrides);
  std::error_code ignored;
  if (!exists(model / "config.json", ignored)) {
    for (const auto& entry : std::filesystem::directory_iterator(model, ignored)) {
      if (entry.path().extension() == ".gguf")
        throw Error("{} has no config.json. For GGUF, name the file, as in {}", model.string(),
                    entry.path().string());
    }
  }
  return Read(model / "config.json", overrides);
}

Config Config::Of(json::object object, std::string where, std::string_view overrides) {
  auto whole = std::make_shared<json::object>(std::move(object));
  json::value* inner = whole->if_contains("text_config");
  json::object& text = inner != nullptr && inner->is_object() ? inner->get_object() : *whole;
  for (const auto& [key, value] : ParseOverrides(overrides)) Override(text, key, value);
  return {std::move(whole), std::move(where)};
}

void Config::RefuseUnreadOverrides(std::string_view overrides) const {
  for (const auto& entry : ParseOverrides(overrides)) {
    if (Unread(entry.key())) Refuse(entry.key(), "means nothing to this model: leave it out");
  }
}

const json::value* Config::Find(std::string_view key) const {
  read_->emplace(key);
  const json::value* value = object_->if_contains(key);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

template <class T, class Convert>
T Config::Get(std::string_view key, std::optional<T> otherwise, std::string_view kind,
              Convert convert) const {
  const json::value* value = Find(key);
  if (value == nullptr) {
    if (!otherwise) Refuse(key, "is missing");
    return std::move(*otherwise);
  }
  std::optional<T> converted = convert(*value);
  if (!converted) Refuse(key, fmt::format("must be {}, not {:.60}", kind, json::serialize(*value)));
  return std::move(*converted);
}

bool Config::IsNull(std::string_view key) const { return object_->contains(key) && !Has(key); }

bool Config::IsList(std::string_view key) const { return Has(key) && Find(key)->is_array(); }

bool Config::IsNegative(std::string_view key) const {
  return Has(key) && Find(key)->is_number() && Find(key)->to_number<double>() < 0;
}

bool Config::Is(std::string_view key, std::string_view text) const {
  return Has(key) && AsText(*Find(key)) == text;
}

size_t Config::Fingerprint() const {
  return std::hash<std::string>()(boost::json::serialize(*object_));
}

std::optional<std::string> Config::Unread(std::string_view key) const {
  const json::value* value = object_->if_contains(key);
  if (value == nullptr || value->is_null() || read_->contains(key)) return std::nullopt;
  return value->is_number() ? fmt::format("{:g}", value->to_number<double>())
                            : json::serialize(*value);
}

std::vector<std::string> Config::Keys() const {
  std::vector<std::string> keys;
  for (const auto& entry : *object_) keys.emplace_back(entry.key());
  return keys;
}

bool Config::empty() const { return object_->empty(); }

int Config::Count(std::string_view key, std::optional<int> otherwise) const {
  return Get(key, otherwise, "a whole number", AsCount);
}

int Config::Size(std::string_view key, std::optional<int> otherwise) const {
  const int size = Count(key, otherwise);
  if (size == 0) Refuse(key, "must be 1 or more");
  return size;
}

double Config::Number(std::string_view key, std::optional<double> otherwise) const {
  return Get(key, otherwise, "a finite number from 0 up", AsNumber);
}

double Config::SignedNumber(std::string_view key, std::optional<double> otherwise) const {
  return Get(key, otherwise, "a number", [](const json::value& value) -> std::optional<double> {
    if (!value.is_number() || !std::isfinite(value.to_number<double>())) return {};
    return value.to_number<double>();
  });
}

bool Config::Flag(std::string_view key, bool otherwise) const {
  return Get<bool>(key, otherwise, "true or false", [](const json::value& value) {
    return value.is_bool() ? std::optional(value.get_bool()) : std::nullopt;
  });
}

std::string Config::Text(std::string_view key, std::optional<std::string_view> otherwise) const {
  return Get(key, std::optional<std::string>(otherwise), "a string", AsText);
}

std::vector<std::string> Config::Texts(std::string_view key) const {
  return Get(key, std::optional(std::vector<std::string>()), "a list of strings",
             AsList<std::string, AsText>);
}

std::vector<int> Config::Counts(std::string_view key) const {
  return Get(key, std::optional(std::vector<int>()), "a list of whole numbers",
             AsList<int, AsCount>);
}

std::vector<double> Config::Bounds(std::string_view key) const {
  return Get(key, std::optional(std::vector<double>()), "a list of numbers from 0 up",
             AsList<double, AsBound>);
}

Config Config::Section(std::string_view key) const {
  const json::value* value = Find(key);
  std::string where = fmt::format("{}{}.", where_, key);
  if (value == nullptr) return {std::make_shared<json::object>(), std::move(where)};
  if (!value->is_object()) Refuse(key, "must be an object");
  return {{object_, &value->get_object()}, std::move(where)};
}

void Config::Refuse(std::string_view key, std::string_view problem) const {
  throw Error("{}{} {}", where_, key, problem);
}

}  // namespace sluice
