#include "supervisor/model/stand_in_tokenizer.h"

#include <fstream>

#include "common/error.h"
#include "common/gguf_names.h"
#include "common/json.h"
#include "common/model_folder.h"
#include "common/text_file.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr int kNumBytes = 256;
constexpr int kFirstWord = kNumBytes + 2;
constexpr int64_t kMaxVocabulary = 1 << 21;

// Only the end of a turn is special, as a special token has no text in a reply.
constexpr std::string_view kTokenizerStart = R"({
  "added_tokens": [{"id": 256, "content": "<|im_start|>", "special": false},
                   {"id": 257, "content": "<|im_end|>", "special": true}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
  "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE", "merges": [], "vocab": {"<|im_start|>": 256, "<|im_end|>": 257)";
constexpr std::string_view kChatTemplate =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

int64_t ReadVocabularySize(const fs::path& path) {
  const json::value config = ReadJsonFile(path);
  for (const char* place : {"/text_config/vocab_size", "/vocab_size"}) {
    boost::system::error_code ignored;
    const json::value* size = config.find_pointer(place, ignored);
    if (size == nullptr || !size->is_int64()) continue;
    if (size->get_int64() >= kFirstWord && size->get_int64() <= kMaxVocabulary) {
      return size->get_int64();
    }
  }
  throw Error("{} needs a vocab_size from {} to {}, or a tokenizer.json beside it", path.string(),
              kFirstWord, kMaxVocabulary);
}

std::string SpellTokenizer(int64_t vocab_size) {
  std::string text(kTokenizerStart);
  int next_stand_in = kNumBytes;  // GPT-2's alphabet moves the unprintable bytes up there.
  for (int byte = 0; byte < kNumBytes; ++byte) {
    const bool printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
    text += fmt::format(R"(, "\u{:04x}": {})", printable ? byte : next_stand_in++, byte);
  }
  for (int64_t id = kFirstWord; id < vocab_size; ++id) {
    text += fmt::format(R"(, "\u0120w{0}": {0})", id);
  }
  return text + "}}}";
}

void Write(const fs::path& path, std::string_view text) {
  std::ofstream file(path);
  if (!(file << text << std::flush)) throw Error("cannot write {}: {}", path.string(), ErrnoText());
}

}  // namespace

bool HasTokenizer(const fs::path& model) {
  return IsGguf(model) || fs::exists(model / kTokenizerFile) || fs::exists(model / kTiktokenFile);
}

fs::path WriteStandInTokenizer(const fs::path& model, const fs::path& parent) {
  fs::path folder = parent / "stand-in";
  fs::create_directories(folder);
  Write(folder / "tokenizer.json", SpellTokenizer(ReadVocabularySize(model / "config.json")));
  Write(folder / "tokenizer_config.json", R"({"eos_token": "<|im_end|>"})");
  Write(folder / "chat_template.jinja", kChatTemplate);
  // Its sampling defaults bear on the speed.
  if (const char* name = "generation_config.json"; fs::exists(model / name)) {
    Write(folder / name, ReadTextFile(model / name));
  }
  return folder;
}

}  // namespace sluice
