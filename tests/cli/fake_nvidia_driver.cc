// A libcuda.so with one GPU or $FAKE_DRIVER_GPUS, whose cuInit returns $FAKE_DRIVER_STATUS.

#include <cstdio>
#include <cstdlib>
#include <string>

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names.
#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned /*flags*/) {
  const char* status = std::getenv("FAKE_DRIVER_STATUS");
  return status == nullptr ? 0 : std::stoi(status);
}
int cuDriverGetVersion(int* version) { return *version = 12040, 0; }
int cuGetErrorString(int /*status*/, const char** text) { return *text = "it is mismatched", 0; }
int cuDeviceGetCount(int* count) {
  const char* gpus = std::getenv("FAKE_DRIVER_GPUS");
  return *count = gpus == nullptr ? 1 : std::stoi(gpus), 0;
}
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDeviceGetName(char* name, int size, int /*device*/) {
  return std::snprintf(name, size, "Paper GPU"), 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  return *value = attribute == 75 ? 8 : 6, 0;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
