// The text model of Idefics3 and SmolVLM: a Llama under other names.

#include "engine/models/families.h"

namespace sluice {

std::unique_ptr<Model> BuildIdefics3(const TextModel& text, ModelSource& source) {
  if (text.config.Text("model_type", "llama") != "llama")
    text.config.Refuse("model_type", "must be llama");
  TextModel llama = text;
  llama.root = "model.text_model";
  return BuildLlama(llama, source);
}

}  // namespace sluice
