// Which files of a folder make up the model in it.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "proto/control.pb.h"

namespace sluice {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kTiktokenFile = "tiktoken.model";  // Kimi has it in place of that.
// As in transformers, a single file wins over an index, which is then often a stale one.
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
// A file that is read must be here, or it is neither downloaded nor guarded against change.
inline constexpr std::array kOptionalModelFiles = {"generation_config.json",
                                                   "hf_quant_config.json",
                                                   "tokenizer_config.json",
                                                   "special_tokens_map.json",
                                                   "added_tokens.json",
                                                   "preprocessor_config.json",
                                                   "processor_config.json",
                                                   "chat_template.jinja",
                                                   "chat_template.json",
                                                   "additional_chat_templates/tool_use.jinja",
                                                   kTiktokenFile};

// The files that an index names, each once. Throws an Error if it is no index.
std::vector<std::string> ReadShardNames(const std::filesystem::path& index);

// As the file is now. An absent one has only its name.
proto::FileIdentity IdentifyFile(const std::filesystem::path& folder, const std::string& name);

// Throws an Error unless the launch's model_files are as they were. It does not go by
// changed_nanoseconds, which a chmod or a new link moves too.
void ExpectSameModel(const proto::WorkerLaunch& launch);

// `change` is such as "was replaced".
[[noreturn]] void RefuseChangedModel(const std::filesystem::path& file, std::string_view change);

}  // namespace sluice
