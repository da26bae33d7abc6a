// Reads GGUF blocks of the type that its argument names, and writes their weights as FP32.
#include <cstdlib>
#include <iostream>
#include <sstream>
#include <vector>

#include "kernels/formats/gguf/planes.h"

int main(int argc, char** argv) {
  using namespace sluice;
  std::vector formats(kGgufFormats.begin(), kGgufFormats.end());
  formats.push_back(WeightFormat::kMxfp4);
  for (const WeightFormat format : formats) {
    if (argc != 2 || std::string_view(argv[1]) != InfoOf(format).name) continue;
    std::ostringstream input;
    input << std::cin.rdbuf();
    const std::string blocks = input.str();
    std::vector<float> weights(blocks.size() / FileBlockBytes(format) * InfoOf(format).block_cols);
    DecodeBlocks(format, std::as_bytes(std::span(blocks)), weights.data());
    std::cout.write(reinterpret_cast<const char*>(weights.data()),
                    static_cast<std::streamsize>(weights.size() * sizeof(float)));
    return EXIT_SUCCESS;
  }
  return EXIT_FAILURE;
}
