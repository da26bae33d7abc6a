#include "supervisor/model/model_list.h"

#include <filesystem>
#include <string>
#include <utility>

#include "supervisor/model/stand_in_tokenizer.h"

namespace sluice {

ModelList::ModelList(std::span<const ModelOptions> options, proto::WorkerLaunch common)
    : options_(options), common_(std::move(common)) {
  FetchNext();
}

void ModelList::FetchNext() {
  const ModelOptions& next = options_[models_.size()];
  models_.emplace_back(next.source, next.engine);
}

ServedModel::News ModelList::TakeNews() {
  ServedModel::News news;
  for (ServedModel& model : models_) news = model.TakeNews();  // The earlier ones can only throw.
  if (!news.was_pinned) return news;
  text_launches_.push_back(MakeTextLaunch(models_.size() - 1));
  if (is_pinned()) return news;
  FetchNext();
  return {};
}

proto::WorkerLaunch ModelList::MakeTextLaunch(size_t model) {
  proto::WorkerLaunch launch = common_;
  launch.set_role(proto::ROLE_TOKENIZER);
  *launch.mutable_tokenizer() = options_[model].tokenizer;
  const PinnedModel& files = pinned(model);
  if (options_[model].engine.dummy_weights() && !HasTokenizer(files.folder())) {
    const auto parent = std::filesystem::path(common_.run_directory()) / std::to_string(model);
    launch.set_model_directory(WriteStandInTokenizer(files.folder(), parent));
  } else {
    files.AddTo(launch);
  }
  return launch;
}

proto::WorkerLaunch ModelList::LaunchOfTokenizer(size_t model, uint32_t index) const {
  proto::WorkerLaunch launch = text_launches_.at(model);
  launch.set_index(index);
  return launch;
}

std::vector<proto::WorkerLaunch> ModelList::LaunchesOfRanks(size_t model,
                                                            const NodeOptions& nodes) {
  proto::WorkerLaunch launch = common_;
  pinned(model).AddTo(launch);
  *launch.mutable_engine() = options_[model].engine;
  return RankLaunches(launch, options_[model].gpus, nodes);
}

}  // namespace sluice
