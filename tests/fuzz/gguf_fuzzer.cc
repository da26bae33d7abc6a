// The input is a GGUF file, or only its start: it is followed by a hole, for its tensors to lie in.
#include <glog/logging.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/error.h"
#include "common/platform/file_descriptor.h"
#include "model_files/gguf/gguf_model.h"
#include "tests/fuzz/fuzzer.h"

namespace sluice {
namespace {

constexpr size_t kHoleBytes = 16 << 10;

void ReadEveryTensor(std::string_view bytes) {
  const FileDescriptor memory(memfd_create("gguf", MFD_CLOEXEC));
  PCHECK(write(memory.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  const size_t size = bytes.size() + kHoleBytes;
  PCHECK(ftruncate(memory.get(), static_cast<off_t>(size)) == 0);
  const GgufModel model(fmt::format("/proc/self/fd/{}", memory.get()));
  for (const StoredTensor& tensor : model.Tensors()) {
    CHECK_LE(tensor.bytes, 2 * size);  // A view may widen FP16.
    std::vector<std::byte> data(tensor.bytes);
    try {
      tensor.Read(0, data.size(), data.data());
    } catch (const Error& error) {
      LOG(FATAL) << tensor.name << " lies outside the file: " << error.what();
    }
  }
}

}  // namespace
}  // namespace sluice

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    sluice::ReadEveryTensor(sluice::AsText(data, size));
  } catch (const sluice::Error&) {
    return 0;
  }
  return 0;
}
