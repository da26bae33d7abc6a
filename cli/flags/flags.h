// What the flags that several subcommands share stand for.
#pragma once

#include <filesystem>
#include <functional>
#include <stop_token>

#include "cli/commands/trial.h"
#include "cli/flags/command_line.h"
#include "cli/hub/model_files.h"
#include "proto/control.pb.h"

namespace sluice {

// Those of this host's first rank.
proto::EngineOptions ToEngineOptions(const EngineFlags& flags, const ModelFlags& model);

// Where --split-mode names no GPUs, it has all of this machine's, or so many `assumed` ones.
ServeCommand WithEveryGpu(ServeCommand command, size_t assumed = 0);

// What the command serves its first model with.
Trial ToTrial(const ServeCommand& command);

ModelNeeds NeedsOf(const ModelFlags& flags);

// The model's folder, downloaded if need be, and if it passes `trial`. See LocateModel.
std::filesystem::path FetchModel(const ModelFlags& flags, const Trial& trial,
                                 const std::function<void(const proto::Progress&)>& report,
                                 const std::stop_token& stop);

// The same, with the progress on standard error.
std::filesystem::path FetchModelShowingProgress(const ModelFlags& flags, const Trial& trial);
ModelPreview PreviewModelShowingProgress(const ModelFlags& flags, const Trial& trial,
                                         const std::filesystem::path& scratch);

}  // namespace sluice
