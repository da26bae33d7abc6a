#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <set>
#include <sstream>

#include "cli/commands/commands.h"
#include "common/build_id.h"
#include "common/error.h"
#include "common/logging.h"
#include "kernels/check/check.h"
#include "kernels/open_backend.h"
#include "supervisor/status/progress_display.h"

namespace sluice {
namespace {

void PrintFact(std::string_view label, std::string_view text) {
  std::cout << fmt::format("{:<14}{}\n", label, text) << std::flush;
}

// The first processor's value for `key`, or "".
std::string CpuInfo(std::string_view key) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with(key) && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "";
}

// Those that matter to inference, of x86 and of Arm.
std::string CpuFeatures() {
  std::istringstream words(CpuInfo("flags") + " " + CpuInfo("Features"));
  const std::set<std::string> present(std::istream_iterator<std::string>(words), {});
  std::vector<std::string_view> found;
  for (const char* feature : {"avx2", "fma", "f16c", "avx_vnni", "avx512f", "avx512bw", "avx512dq",
                              "avx512vl", "avx512_vnni", "avx512_bf16", "amx_bf16", "amx_int8",
                              "asimd", "asimddp", "bf16", "i8mm", "sve"}) {
    if (present.contains(feature)) found.emplace_back(feature);
  }
  return found.empty() ? "none for vectors" : fmt::format("{}", fmt::join(found, " "));
}

void PrintDriver(const std::optional<NvidiaDriver>& driver) {
  PrintFact("driver", driver ? "NVIDIA " + driver->version : "no NVIDIA driver");
  if (!driver) return;
  for (size_t i = 0; i < driver->gpus.size(); ++i)
    PrintFact(fmt::format("GPU {}", i), driver->gpus[i]);
  if (driver->gpus.empty())
    PrintFact("GPU", driver->has_gpu() ? "the driver does not start: " + driver->fault : "none");
}

void WaitFor(Backend& backend) {
  const std::unique_ptr<Fence> fence = backend.CreateFence();
  fence->Place();
  fence->Wait();
}

// In bytes a second.
double MeasureUpload(Backend& backend) {
  constexpr int kCopies = 8;
  const size_t bytes = std::min(size_t{128} << 20, backend.Memory().available / 2);
  const Buffer host = backend.AllocateStaging(bytes);
  const Buffer device = backend.Allocate(bytes);
  std::memset(host.get(), 1, bytes);
  const auto copy = [&](int times) {
    for (int i = 0; i < times; ++i) backend.Copy(device.get(), host.get(), bytes);
    WaitFor(backend);
  };
  copy(1);
  const auto start = std::chrono::steady_clock::now();
  copy(kCopies);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return kCopies * static_cast<double>(bytes) / taken.count();
}

// After a bad access a GPU fails every call, which would blame kernels that are right.
bool StillAnswers(Backend& backend) {
  try {
    WaitFor(backend);
    return true;
  } catch (const Error&) {
    return false;
  }
}

class Examination {
 public:
  explicit Examination(const DoctorCommand& command) : command_(command) {
    for (const KernelCheck& check : KernelChecks()) {
      if (check.name.find(command.only) != std::string::npos) checks_.push_back(&check);
    }
    if (checks_.empty()) {
      throw Error("no kernel check has '{}' in its name: --verbose lists them", command.only);
    }
  }

  // `device` is cpu or cuda. A fault in one does not keep the other from being examined.
  void Examine(const std::string& device) {
    std::cout << '\n';
    try {
      const std::unique_ptr<Backend> backend =
          OpenBackend({.device = device,
                       .gpu = static_cast<int>(command_.device.gpus.front()),
                       .cpu_threads = static_cast<int>(command_.device.cpu_threads)});
      Describe(*backend);
      CheckKernels(*backend);
    } catch (const Error& error) {
      PrintFact("FAULT", error.what());
      faults_.emplace_back(error.what());
    }
  }

  const std::vector<std::string>& faults() const { return faults_; }

 private:
  void Describe(Backend& backend) const {
    const MemoryInfo memory = backend.Memory();
    PrintFact("device", backend.Describe());
    PrintFact("memory", fmt::format("{} of {} free", FormatBytes(memory.available),
                                    FormatBytes(memory.total)));
    if (!command_.only.empty()) return;
    PrintFact("reads", fmt::format("{:.1f} GB/s", backend.MeasureBandwidth() / 1e9));
    if (!backend.is_host())
      PrintFact("host to GPU", fmt::format("{:.1f} GB/s", MeasureUpload(backend) / 1e9));
  }

  void CheckKernels(Backend& backend) {
    ProgressDisplay display;
    proto::Progress progress;
    progress.set_stage("checking kernels");
    progress.set_total(checks_.size());
    std::vector<std::string_view> wrong;
    size_t done = 0;
    TrialMemory memory(backend);
    for (const KernelCheck* check : checks_) {
      progress.set_done(done++);
      if (command_.verbose) {
        PrintFact("checking", check->name);
      } else if (LogIsTerminal()) {
        display.Show(progress);
      }
      const std::optional<std::string> fault = FindFault(*check, memory);
      if (!fault) continue;
      display.Clear();
      PrintFact("FAULT", fmt::format("{}: {}", check->name, *fault));
      wrong.emplace_back(check->name);
      if (!StillAnswers(backend)) break;
    }
    display.Clear();
    std::string tally = fmt::format("{} of {} checks pass", done - wrong.size(), checks_.size());
    if (done < checks_.size()) {
      tally += fmt::format("; {} did not run, as the device failed in {}", checks_.size() - done,
                           wrong.back());
    }
    PrintFact("kernels", tally);
    if (wrong.empty()) return;
    faults_.push_back(
        fmt::format("wrong on the {}: {}", backend.Describe(), fmt::join(wrong, ", ")));
  }

  const DoctorCommand& command_;
  std::vector<const KernelCheck*> checks_;
  std::vector<std::string> faults_;
};

}  // namespace

int Run(const DoctorCommand& command) {
  StartLogging("sluice");
  Examination examination(command);
  PrintFact("build", BuildId());
  const std::string processor = CpuInfo("model name");
  if (!processor.empty()) PrintFact("CPU", processor);
  PrintFact("CPU features", CpuFeatures());
  const std::optional<NvidiaDriver> driver = FindNvidiaDriver();
  PrintDriver(driver);

  const std::string& device = command.device.kind;
  if (device != "cuda") examination.Examine("cpu");
  if (device == "cuda" || (device == "auto" && driver && driver->has_gpu()))
    examination.Examine("cuda");
  if (!examination.faults().empty()) throw Error("{}", fmt::join(examination.faults(), "\n"));
  std::cout << "\nNo fault found.\n";
  return EXIT_SUCCESS;
}

}  // namespace sluice
