// Whether a model's vision tower is loaded, and where.
#include <glog/logging.h>

#include "common/error.h"
#include "common/gguf_names.h"
#include "common/gguf_sidecars.h"
#include "common/parallel.h"
#include "common/round_up.h"
#include "engine/loading/planned_model.h"
#include "engine/vision/towers.h"
#include "kernels/host.h"
#include "model_files/gguf/gguf_tower.h"

namespace sluice {
namespace {

// Images that are scaled down to this take little more workspace than a step of text.
constexpr uint32_t kSmallImageTokens = 4096;
// Of the context and of the batch, which text keeps beside a tower that nobody has asked for.
constexpr double kLeastShare = 0.75;

// Only whole pages can be pinned.
size_t BytesOfPages(const Tower& tower) { return RoundUpTo(tower.weight_bytes(), size_t{2} << 20); }

// Such as "shorten the context", or empty if text keeps these shares of what it has without.
std::string CostOfTower(const MemoryPlan& seeing, const MemoryPlan& blind, double of_context,
                        double of_batch) {
  if (!seeing.shortfall.empty()) return "not fit beside the other weights";
  const proto::ModelLimits& with = seeing.limits;
  const proto::ModelLimits& without = blind.limits;
  if (with.max_context() < of_context * without.max_context()) {
    return fmt::format("shorten the context from {} to {} tokens", without.max_context(),
                       with.max_context());
  }
  if (with.max_sequences() < of_batch * without.max_sequences()) {
    return fmt::format("run {} requests together in place of {}", with.max_sequences(),
                       without.max_sequences());
  }
  return "";
}

bool TakesRoomOfHostExperts(const MemoryPlan& seeing, const MemoryPlan& blind) {
  return seeing.experts && blind.experts && seeing.experts->on_host < blind.experts->on_host;
}

}  // namespace

std::shared_ptr<Tower> PlannedModel::MeasureTower() const {
  if (tower_place_ == TowerPlace::kNowhere) return nullptr;
  WeightLoader weights(tower_files(), *backend_, Arena());
  std::shared_ptr<Tower> tower = BuildTower(tower_text_, directory_, weights);
  if (tower_place_ == TowerPlace::kHost) tower->on_host().emplace();
  return tower;
}

std::shared_ptr<Tower> PlannedModel::LoadTower(std::byte* place) const {
  const std::shared_ptr<const Tower> measured = MeasureTower();
  if (!measured) return nullptr;
  Buffer memory = measured->on_host() ? AllocateOnHost(BytesOfPages(*measured)) : nullptr;
  WeightLoader weights(tower_files(), *backend_, Arena(memory ? memory.get() : place));
  std::shared_ptr<Tower> tower = BuildTower(tower_text_, directory_, weights);
  const std::vector<Transfer>& transfers = weights.transfers();
  if (!memory) {
    RunTransfers(transfers, *backend_, [](uint64_t /*done*/, uint64_t /*total*/) {});
    return tower;
  }
  ParallelFor(transfers.size(),
              [&](size_t i, int /*thread*/) { transfers[i].fill(transfers[i].place); });
  const size_t row_bytes = tower->cols() * SizeOf(backend_->activation_type());
  tower->on_host() = TowerOnHost{
      .weights = std::move(memory),
      .encoder_cache = backend_->AllocateStaging(plan().limits.vision().cache_rows() * row_bytes)};
  return tower;
}

void PlannedModel::PinTower(Tower* tower) const {
  if (tower == nullptr || !tower->on_host() || options_.has_pinned_memory()) return;
  tower->on_host()->pinning = backend_->Pin(tower->on_host()->weights.get(), BytesOfPages(*tower));
}

PlannedModel::Attempt PlannedModel::TryWithTower() {
  std::vector<TowerPlace> places;
  const bool offloads = chosen_.offload != Offload::kNothing;
  if (!offloads) places.push_back(TowerPlace::kDevice);
  if (offloads || HasHost()) places.push_back(TowerPlace::kHost);
  const uint32_t given = options_.max_image_tokens();
  Attempt seeing;
  for (const TowerPlace place : places) {
    tower_place_ = place;
    for (const uint32_t tokens : {given, kSmallImageTokens}) {
      options_.set_max_image_tokens(tokens);
      seeing = Try(chosen_.offload, chosen_.with_mtp);
      if (CostOfTower(seeing.plan, plan(), 1, 1).empty()) return seeing;
      if (given > 0 || seeing.plan.limits.vision().max_tile_tokens() <= kSmallImageTokens) break;
    }
  }
  return seeing;
}

void PlannedModel::OpenTowerFile(const std::optional<std::filesystem::path>& file) {
  if (!file)
    throw Error("no mmproj file beside the model is clearly its own: name one with --mmproj");
  tower_text_.whole = tower_text_.config = DescribeGgufTower(*file, directory_);
  tower_file_ = std::make_unique<Checkpoint>(*file);
  LOG_IF(INFO, agreement_.rank() == 0) << "the vision tower is " << file->filename().string();
}

void PlannedModel::AddTower() {
  const bool demanded = options_.has_vision() && options_.vision();
  const bool is_gguf = IsGguf(directory_);
  const bool is_named = !options_.tower_file().empty();
  if (is_named && !is_gguf) throw Error("--mmproj is for a GGUF model: a folder has its own tower");
  std::optional<std::filesystem::path> file;
  if (is_gguf) file = is_named ? options_.tower_file() : FindSidecar(Sidecar::kTower, directory_);
  if (agreement_.Most(DeclaresTower(text_) || file ? 1 : 0) == 0) {
    if (demanded) throw Error("--enable-vision needs a vision tower, and this model has none");
    return;
  }
  const auto leave_out = [&](const std::string& why) {
    tower_place_ = TowerPlace::kNowhere;
    chosen_.plan.limits.set_why_no_vision(why);
    LOG_IF(INFO, agreement_.rank() == 0) << "images are refused: " << why;
  };
  if (options_.has_vision() && !demanded)
    return leave_out("the server was started with --text-model-only");

  // By itself first: a fault in it must not be taken for the text model's.
  std::string fault;
  try {
    if (is_gguf) OpenTowerFile(file);
    tower_place_ = TowerPlace::kDevice;
    MeasureTower();
  } catch (const Error& error) {
    fault = error.what();
  }
  if (agreement_.Least(fault.empty() ? 1 : 0) == 0) {
    if (fault.empty()) fault = "another rank's copy of the model lacks a file of it";
    if (demanded || is_named) throw Error("the vision tower cannot be loaded: {}", fault);
    return leave_out("its vision tower cannot be loaded: " + fault);
  }

  Attempt seeing = TryWithTower();
  if (demanded) {
    chosen_ = seeing.plan.shortfall.empty() ? std::move(seeing) : ChooseAttempt();
    if (!plan().shortfall.empty()) throw Error("with --enable-vision, {}", plan().shortfall);
    return;
  }
  const double share = IsMadeForImages(tower_text_) ? 0 : kLeastShare;
  std::string cost =
      CostOfTower(seeing.plan, plan(), options_.max_model_len() > 0 ? 1 : share, share);
  if (cost.empty() && share > 0 &&
      agreement_.Most(TakesRoomOfHostExperts(seeing.plan, plan()) ? 1 : 0) > 0)
    cost = "take host memory that the experts need";
  if (cost.empty()) return void(chosen_ = std::move(seeing));
  leave_out(fmt::format(
      "its vision tower is not loaded, as it would {}. --enable-vision loads it even so", cost));
}

}  // namespace sluice
