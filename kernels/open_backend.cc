#include "kernels/open_backend.h"

#include <dlfcn.h>
#include <glog/logging.h>

#include <filesystem>
#include <string_view>

#include "common/build_id.h"
#include "common/error.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda_module.h"

namespace sluice {
namespace {

template <class Function>
Function* FindSymbol(void* module, const char* name, const std::filesystem::path& path) {
  void* symbol = dlsym(module, name);
  if (symbol == nullptr) throw Error("{} is not Sluice's CUDA module", path.string());
  return reinterpret_cast<Function*>(symbol);
}

// Null, with the reason, if there is no CUDA to use here. A GPU that is there but unusable is an
// error: falling back would make the server many times slower without anybody having asked.
std::unique_ptr<Backend> OpenCuda(int gpu, std::string& reason) {
  const std::filesystem::path path =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() /
      "lib/libsluice_cuda.so";
  if (!std::filesystem::exists(path)) {
    reason = "this build is CPU-only, as it was made without the CUDA toolkit";
    return nullptr;
  }
  // Never closed: the back end's code is in it.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    reason = fmt::format("the CUDA module does not load: {}", dlerror());
    return nullptr;
  }
  const std::string_view build =
      FindSymbol<decltype(SluiceModuleBuildId)>(module, "SluiceModuleBuildId", path)();
  if (build != BuildId()) {
    throw Error("{} is from build {}, but this program is build {}: rebuild or reinstall Sluice",
                path.string(), build, BuildId());
  }
  bool present = false;
  std::unique_ptr<Backend> backend(FindSymbol<decltype(SluiceCreateBackend)>(
      module, "SluiceCreateBackend", path)(gpu, &reason, &present));
  if (!backend && present) throw Error("{}; --device cpu runs without the GPU", reason);
  return backend;
}

}  // namespace

std::unique_ptr<Backend> OpenBackend(const BackendOptions& options) {
  if (options.device != "cpu") {
    std::string reason;
    if (std::unique_ptr<Backend> cuda = OpenCuda(options.gpu, reason)) return cuda;
    if (options.device == "cuda") throw Error("cannot use --device cuda: {}", reason);
    LOG(INFO) << "Using the CPU: " << reason;
  }
  return CreateCpuBackend(options.cpu_threads);
}

}  // namespace sluice
