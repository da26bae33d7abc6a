// Whether a model's vision tower is loaded.
#include <glog/logging.h>

#include "common/error.h"
#include "engine/loading/planned_model.h"
#include "engine/vision/towers.h"

namespace sluice {
namespace {

// Images that are scaled down to this take little more workspace than a step of text.
constexpr uint32_t kSmallImageTokens = 4096;
// Of the context and of the batch, which text keeps beside a tower that nobody has asked for.
constexpr double kLeastShare = 0.75;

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

}  // namespace

void PlannedModel::AddTower() {
  const bool demanded = options_.has_vision() && options_.vision();
  if (!DeclaresTower(text_)) {
    if (demanded) throw Error("--enable-vision needs a vision tower, and this model has none");
    return;
  }
  const auto leave_out = [&](const std::string& why) {
    with_tower_ = false;
    chosen_.plan.limits.set_why_no_vision(why);
    LOG_IF(INFO, shard_.rank == 0) << "images are refused: " << why;
  };
  if (options_.has_vision() && !demanded)
    return leave_out("the server was started with --text-model-only");

  // By itself first: a fault in it must not be taken for the text model's.
  std::string fault;
  try {
    WeightLoader weights(*checkpoint_, *backend_, Arena());
    ModelSource source = SourceOf(weights, Offload::kNothing, shard_);
    BuildTower(text_, directory_, source);
  } catch (const Error& error) {
    fault = error.what();
  }
  if (agreement_.Least(fault.empty() ? 1 : 0) == 0) {
    if (fault.empty()) fault = "another rank's copy of the model lacks a file of it";
    if (demanded) throw Error("the vision tower cannot be loaded: {}", fault);
    return leave_out("its vision tower cannot be loaded: " + fault);
  }

  with_tower_ = true;
  if (demanded) {
    chosen_ = ChooseAttempt();
    if (!plan().shortfall.empty()) throw Error("with --enable-vision, {}", plan().shortfall);
    return;
  }
  std::string cost = "take memory from the weights that the device caches";
  if (!plan().experts) {
    Attempt seeing = Try(chosen_.offload, chosen_.with_mtp);
    if (options_.max_image_tokens() == 0 && !CostOfTower(seeing.plan, plan(), 1, 1).empty()) {
      options_.set_max_image_tokens(kSmallImageTokens);
      seeing = Try(chosen_.offload, chosen_.with_mtp);
    }
    const double share = IsMadeForImages(text_) ? 0 : kLeastShare;
    cost = CostOfTower(seeing.plan, plan(), options_.max_model_len() > 0 ? 1 : share, share);
    if (cost.empty()) return void(chosen_ = std::move(seeing));
  }
  leave_out(fmt::format(
      "its vision tower is not loaded, as it would {}. --enable-vision loads it even so", cost));
}

}  // namespace sluice
