#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace boost::json {
class object;  // NOLINT(readability-identifier-naming)
class value;   // NOLINT(readability-identifier-naming)
}  // namespace boost::json

namespace sluice {

// A section of config.json. A null counts as absent. Each getter throws an Error that names the
// file and the key if the value has the wrong type, or is absent and has no default.
class Config {
 public:
  // Each member of the JSON object `overrides` takes the place of that key of the text model.
  static Config Read(const std::filesystem::path& path, std::string_view overrides = {});
  // Likewise, of a model's folder, or from the header of a GGUF file.
  static Config OfModel(const std::filesystem::path& model, std::string_view overrides = {});
  // `where` comes before a key in messages.
  static Config Of(boost::json::object object, std::string where, std::string_view overrides = {});

  bool Has(std::string_view key) const { return Find(key) != nullptr; }
  bool IsNull(std::string_view key) const;
  bool IsList(std::string_view key) const;
  bool IsNegative(std::string_view key) const;
  // Whether the value is this text, for a key that may also hold a number.
  bool Is(std::string_view key, std::string_view text) const;
  // A whole number from 0 up.
  int Count(std::string_view key, std::optional<int> otherwise = {}) const;
  // A whole number from 1 up.
  int Size(std::string_view key, std::optional<int> otherwise = {}) const;
  // A finite number from 0 up.
  double Number(std::string_view key, std::optional<double> otherwise = {}) const;
  // A finite number of either sign.
  double SignedNumber(std::string_view key, std::optional<double> otherwise = {}) const;
  bool Flag(std::string_view key, bool otherwise) const;
  std::string Text(std::string_view key, std::optional<std::string_view> otherwise = {}) const;
  // These are empty if the key is absent.
  std::vector<std::string> Texts(std::string_view key) const;
  std::vector<int> Counts(std::string_view key) const;
  // Numbers from 0 up, with infinity in either of the spellings that transformers has written.
  std::vector<double> Bounds(std::string_view key) const;
  Config Section(std::string_view key) const;
  std::vector<std::string> Keys() const;
  bool empty() const;
  size_t Fingerprint() const;
  // The value as JSON, if the key has one that nobody has asked this object or a copy for.
  std::optional<std::string> Unread(std::string_view key) const;

  // Throws an Error if nobody has asked this object or a copy for one of the members.
  void RefuseUnreadOverrides(std::string_view overrides) const;

  // Throws an Error that reads "FILE: KEY problem".
  [[noreturn]] void Refuse(std::string_view key, std::string_view problem) const;

 private:
  Config(std::shared_ptr<const boost::json::object> object, std::string where);
  const boost::json::value* Find(std::string_view key) const;
  template <class T, class Convert>
  T Get(std::string_view key, std::optional<T> otherwise, std::string_view kind,
        Convert convert) const;

  std::shared_ptr<const boost::json::object> object_;
  std::string where_;
  std::shared_ptr<std::set<std::string, std::less<>>> read_;
};

}  // namespace sluice
