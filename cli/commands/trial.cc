#include "cli/commands/trial.h"

#include "cli/http/retry.h"
#include "common/build_id.h"
#include "common/model_folder.h"
#include "common/platform/child_process.h"
#include "common/platform/file.h"
#include "common/platform/process.h"
#include "engine/models/families.h"

namespace sluice {

ModelFault TryModel(const std::filesystem::path& folder, const Trial& trial,
                    const std::stop_token& stop) {
  proto::WorkerLaunch launch;
  launch.set_model_directory(folder);
  *launch.mutable_engine() = trial.engine;
  *launch.mutable_tokenizer() = trial.tokenizer;
  const File output = File::InMemory();
  ChildProcess process(
      {ExecutablePath(), "worker", std::string(kTrialWorker), "--build", BuildId()},
      {.input = launch.SerializeAsString(), .output_fd = output.fd()});
  while (!process.Poll()) SleepUnlessStopped(std::chrono::milliseconds(20), stop);
  const ProcessEnd end = *process.Poll();
  if (end.signal == 0 && end.exit_status == 0) return {};

  constexpr std::string_view kMark = "sluice: error: ";
  std::string text = output.ReadFrom(0);
  text.erase(text.find_last_not_of('\n') + 1);
  const size_t mark = text.rfind(kMark);
  if (mark == std::string::npos) return {ModelFault::Kind::kFiles, "its check " + end.Describe()};
  text.erase(0, mark + kMark.size());
  const bool lacks_memory = text.find(" to give") != std::string::npos;  // The memory plan's.
  return {lacks_memory ? ModelFault::Kind::kMemory : ModelFault::Kind::kFiles, text};
}

ModelChecks ChecksOf(const Trial& trial, const std::stop_token& stop) {
  return {
      .expect_supported =
          [trial](const std::filesystem::path& folder) {
            FindFamily(Config::Read(folder / kConfigFile, trial.engine.config_overrides_json()));
          },
      .find_fault =
          [trial, stop](const std::filesystem::path& folder) {
            return TryModel(folder, trial, stop);
          },
      .tolerated = trial.tolerated,
      .sidecars = WantedSidecars(trial.engine)};
}

}  // namespace sluice
