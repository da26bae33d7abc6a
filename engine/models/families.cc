#include "engine/models/families.h"

#include <array>

#include "common/error.h"

namespace sluice {
namespace {

struct Family {
  std::string_view architecture;
  std::string_view model_type;
  ModelBuilder* build;
};

constexpr std::array kFamilies = {
    Family{"LlamaForCausalLM", "llama", BuildLlama},
    Family{"MistralForCausalLM", "mistral", BuildMistral},
    Family{"Qwen2ForCausalLM", "qwen2", BuildQwen2},
    Family{"Qwen3ForCausalLM", "qwen3", BuildQwen3},
    Family{"Qwen3MoeForCausalLM", "qwen3_moe", BuildQwen3Moe},
    Family{"Qwen3_5ForCausalLM", "qwen3_5_text", BuildQwen35},
    Family{"Qwen3_5ForConditionalGeneration", "qwen3_5", BuildQwen35},
    Family{"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", BuildQwen35Moe},
    Family{"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", BuildQwen35Moe},
    Family{"Qwen3VLForConditionalGeneration", "qwen3_vl", BuildQwen3Vl},
    Family{"Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe", BuildQwen3VlMoe},
    Family{"Idefics3ForConditionalGeneration", "idefics3", BuildIdefics3},
    Family{"Qwen3NextForCausalLM", "qwen3_next", BuildQwen3Next},
    Family{"GptOssForCausalLM", "gpt_oss", BuildGptOss},
    Family{"GraniteMoeHybridForCausalLM", "granitemoehybrid", BuildGranite},
    Family{"NemotronHForCausalLM", "nemotron_h", BuildNemotronH},
    Family{"JambaForCausalLM", "jamba", BuildJamba},
    Family{"Gemma4ForCausalLM", "gemma4_text", BuildGemma4},
    Family{"Gemma4ForConditionalGeneration", "gemma4", BuildGemma4},
    Family{"DeepseekV4ForCausalLM", "deepseek_v4", BuildDeepseekV4},
    Family{"Glm5NextForConditionalGeneration", "glm5_next", BuildGlm5},
    Family{"KimiK3ForConditionalGeneration", "kimi_k3", BuildKimiK3},
};

}  // namespace

ModelBuilder* FindFamily(const Config& config) {
  const std::vector<std::string> architectures = config.Texts("architectures");
  const bool by_type = architectures.empty();
  const std::string name = by_type ? config.Text("model_type") : architectures[0];
  std::string known;
  for (const Family& family : kFamilies) {
    if (name == (by_type ? family.model_type : family.architecture)) {
      RefuseUnknownQuantisation(config);
      return family.build;
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.architecture);
  }
  config.Refuse(by_type ? "model_type" : "architectures",
                fmt::format("names {}, an architecture that Sluice does not support. It runs {}",
                            name, known));
}

}  // namespace sluice
