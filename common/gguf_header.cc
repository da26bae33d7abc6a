#include "common/gguf_header.h"

#include <algorithm>
#include <bit>

#include "common/error.h"
#include "common/platform/file.h"
#include "common/text_file.h"
#include "common/utf8.h"

namespace sluice {
namespace {

// Far above what any model needs. They bound the memory that a damaged file can ask for.
constexpr uint64_t kMostHeaderBytes = 256 << 20;
constexpr uint64_t kMostListItems = 1 << 23;
constexpr uint64_t kMostEntries = 1 << 18;
constexpr uint64_t kMostElements = uint64_t{1} << 48;
constexpr uint64_t kMostOffset = uint64_t{1} << 60;
constexpr uint32_t kMostAxes = 4;

enum class ValueType : uint32_t {  // NOLINT(performance-enum-size): a file has four bytes.
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kText,
  kList,
  kU64,
  kI64,
  kF64
};

struct NeedsMore : std::exception {};

class Parser {
 public:
  Parser(std::string_view bytes, std::string_view name) : bytes_(bytes), name_(name) {}

  GgufHeader Parse() {
    if (!std::string_view("GGUF").starts_with(bytes_.substr(0, 4))) {
      RefuseGitLfsPointer(name_, bytes_.substr(0, 64));
      throw Error("{} is not a GGUF file: download it again", name_);
    }
    Take(4);
    if (const auto version = Number<uint32_t>(); version != 2 && version != 3) {
      throw Error(
          "{} is GGUF of {}, but Sluice reads versions 2 and 3, little-endian", name_,
          version % 0x10000 == 0 ? "another byte order" : fmt::format("version {}", version));
    }
    const uint64_t num_tensors = Count(kMostEntries, "tensors");
    GgufHeader header;
    for (uint64_t left = Count(kMostEntries, "keys"); left > 0; --left) {
      subject_ = Text();
      const bool added = header.metadata.emplace(subject_, Value(Number<ValueType>())).second;
      if (!added) Refuse("a key twice");
    }
    for (uint64_t i = 0; i < num_tensors; ++i) header.tensors.push_back(Tensor());
    const uint64_t alignment = Alignment(header.metadata);
    const uint64_t data_start = (at_ + alignment - 1) / alignment * alignment;
    for (GgufHeader::Tensor& tensor : header.tensors) tensor.offset += data_start;
    return header;
  }

 private:
  [[noreturn]] void Refuse(std::string_view finding) const {
    throw Error("{} is damaged: its header has {}{}. Download it again", name_, finding,
                subject_.empty() ? "" : ", at " + ToValidUtf8(subject_.substr(0, 80)));
  }

  std::string_view Take(uint64_t count) {
    if (count > kMostHeaderBytes - at_) Refuse("more than " + FormatBytes(kMostHeaderBytes));
    if (count > bytes_.size() - at_) throw NeedsMore();
    at_ += count;
    return bytes_.substr(at_ - count, count);
  }

  template <class T>
  T Number() {
    T number{};
    Take(sizeof(T)).copy(reinterpret_cast<char*>(&number), sizeof(T));
    return number;
  }

  uint64_t Count(uint64_t most, std::string_view what) {
    const auto count = Number<uint64_t>();
    if (count > most) Refuse(fmt::format("{} {}", count, what));
    return count;
  }

  std::string_view Text() {
    const std::string_view text = Take(Number<uint64_t>());
    if (!IsValidUtf8(text)) Refuse("text that is not UTF-8");
    return text;
  }

  json::value Value(ValueType type) {
    switch (type) {
      case ValueType::kU8:
        return Number<uint8_t>();
      case ValueType::kI8:
        return Number<int8_t>();
      case ValueType::kU16:
        return Number<uint16_t>();
      case ValueType::kI16:
        return Number<int16_t>();
      case ValueType::kU32:
        return Number<uint32_t>();
      case ValueType::kI32:
        return Number<int32_t>();
      case ValueType::kU64:
        return Number<uint64_t>();
      case ValueType::kI64:
        return Number<int64_t>();
      case ValueType::kF32:
        return double{Number<float>()};
      case ValueType::kF64:
        return Number<double>();
      case ValueType::kBool:
        return Number<uint8_t>() != 0;
      case ValueType::kText:
        return json::string(Text());
      case ValueType::kList:
        return List();
    }
    Refuse(fmt::format("a value of the unknown type {}", static_cast<uint32_t>(type)));
  }

  json::array List() {
    const auto type = Number<ValueType>();
    if (type == ValueType::kList) Refuse("a list of lists");
    const uint64_t count = Count(items_left_, "items in a list");
    items_left_ -= count;
    if (count > bytes_.size() - at_) throw NeedsMore();
    json::array list;
    list.reserve(count);
    while (list.size() < count)
      list.push_back(Value(type == ValueType::kBool ? ValueType::kU8 : type));
    return list;
  }

  GgufHeader::Tensor Tensor() {
    subject_ = Text();
    GgufHeader::Tensor tensor{.name = subject_};
    const auto axes = Number<uint32_t>();
    if (axes > kMostAxes) Refuse(fmt::format("{} axes", axes));
    for (uint64_t elements = 1; tensor.shape.size() < axes;) {
      const uint64_t size = Count(kMostElements / elements, "elements along an axis");
      if (size == 0) Refuse("an empty tensor");
      elements *= size;
      tensor.shape.insert(tensor.shape.begin(), static_cast<int64_t>(size));
    }
    tensor.type = Number<uint32_t>();
    tensor.offset = Count(kMostOffset, "bytes before a tensor");
    return tensor;
  }

  uint64_t Alignment(const json::object& metadata) {
    subject_ = "general.alignment";
    const json::value* value = metadata.if_contains(subject_);
    if (value == nullptr) return 32;
    if (!value->is_uint64() || value->get_uint64() > kMostHeaderBytes ||
        !std::has_single_bit(value->get_uint64()))
      Refuse("an alignment that is no power of two");
    return value->get_uint64();
  }

  std::string_view bytes_;
  std::string_view name_;
  uint64_t at_ = 0;
  uint64_t items_left_ = kMostListItems;
  std::string subject_;  // The key or the tensor that was last named.
};

}  // namespace

GgufHeader GgufHeader::Read(std::string_view name,
                            const std::function<std::string(uint64_t count)>& start_of) {
  // Nothing says how long a header is. With a large vocabulary it is 5 to 16 MB.
  for (uint64_t count = 256 << 10;; count *= 4) {
    const std::string start = start_of(count);
    try {
      return Parser(start, name).Parse();
    } catch (const NeedsMore&) {
      if (start.size() == count) continue;
      throw Error("{} is {} and ends inside its header: the download is incomplete", name,
                  FormatBytes(start.size()));
    }
  }
}

GgufHeader GgufHeader::Read(const std::filesystem::path& path) {
  const File file = File::ForReading(path);
  return Read(path.string(), [&](uint64_t count) {
    std::string start(std::min(count, file.Status().size), '\0');
    start.resize(file.ReadAt(0, start.size(), start.data()));
    return start;
  });
}

}  // namespace sluice
