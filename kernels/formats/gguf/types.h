// The list of the formats that only GGUF has.
#pragma once

#include "kernels/formats/gguf/iq2_s.h"
#include "kernels/formats/gguf/iq2_xs.h"
#include "kernels/formats/gguf/iq2_xxs.h"
#include "kernels/formats/gguf/iq3_s.h"
#include "kernels/formats/gguf/iq3_xxs.h"
#include "kernels/formats/gguf/iq4_nl.h"
#include "kernels/formats/gguf/iq4_xs.h"
#include "kernels/formats/gguf/q2_k.h"
#include "kernels/formats/gguf/q3_k.h"
#include "kernels/formats/gguf/q4_0.h"
#include "kernels/formats/gguf/q4_1.h"
#include "kernels/formats/gguf/q4_k.h"
#include "kernels/formats/gguf/q5_0.h"
#include "kernels/formats/gguf/q5_1.h"
#include "kernels/formats/gguf/q5_k.h"
#include "kernels/formats/gguf/q6_k.h"
#include "kernels/formats/gguf/q8_0.h"

// Calls X(its WeightFormat, its struct) for each.
#define SLUICE_GGUF_FORMATS(X) \
  X(kQ8_0, Q80Weights)         \
  X(kQ4_0, Q40Weights)         \
  X(kQ4_1, Q41Weights)         \
  X(kQ5_0, Q50Weights)         \
  X(kQ5_1, Q51Weights)         \
  X(kQ2_K, Q2KWeights)         \
  X(kQ3_K, Q3KWeights)         \
  X(kQ4_K, Q4KWeights)         \
  X(kQ5_K, Q5KWeights)         \
  X(kQ6_K, Q6KWeights)         \
  X(kIQ4_NL, Iq4NlWeights)     \
  X(kIQ4_XS, Iq4XsWeights)     \
  X(kIQ3_S, Iq3SWeights)       \
  X(kIQ3_XXS, Iq3XxsWeights)   \
  X(kIQ2_S, Iq2SWeights)       \
  X(kIQ2_XS, Iq2XsWeights)     \
  X(kIQ2_XXS, Iq2XxsWeights)

// For a switch that treats them all alike.
#define SLUICE_GGUF_CASE(format, Weights) case WeightFormat::format:
#define SLUICE_GGUF_CASES SLUICE_GGUF_FORMATS(SLUICE_GGUF_CASE)
