// What config.json says of each matrix's format. With real weights their own tensors decide.
#pragma once

#include <string>

#include "kernels/formats/weight.h"
#include "model_files/config.h"

namespace sluice {

// Its quantization_config, which may lie with the text model.
Config QuantisationOf(const Config& config);

// A Weight with only its format and its group.
Weight DeclaredFormat(const Config& config, const std::string& module);

}  // namespace sluice
