#include "engine/parallel/layer_division.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/error.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;

std::vector<LayerMark> MarksOf(const std::vector<Footprint>& layers) {
  std::vector<LayerMark> marks(1);
  for (const Footprint& layer : layers) {
    const Footprint before = marks.back().before;
    marks.push_back({{before.weights + layer.weights, before.fixed + layer.fixed,
                      before.per_page + layer.per_page}});
  }
  return marks;
}

std::vector<size_t> Divide(const std::vector<Footprint>& layers,
                           const std::vector<StageRoom>& stages, size_t pages = 100) {
  return DivideByMemory(MarksOf(layers), stages, pages * kPageTokens);
}

const std::vector<Footprint> kTwelve(12, {.weights = 1000, .per_page = 1});

TEST(LayerDivision, WithRoomLayersFollowTheBudgets) {
  EXPECT_THAT(Divide(kTwelve, {{20000}, {20000}, {20000}}), ElementsAre(0, 4, 8, 12));
  EXPECT_THAT(Divide(kTwelve, {{30000}, {10000}}), ElementsAre(0, 9, 12));
}

TEST(LayerDivision, AHeadDisplacesLayersOnlyWhenMemoryIsShort) {
  EXPECT_THAT(Divide(kTwelve, {{20000}, {20000, {4000}}}), ElementsAre(0, 6, 12));
  EXPECT_THAT(Divide(kTwelve, {{9100}, {9100, {4000}}}), ElementsAre(0, 8, 12));
}

TEST(LayerDivision, LayersCountByTheirOwnSizes) {
  std::vector<Footprint> layers = kTwelve;
  for (int dense = 0; dense < 4; ++dense) layers[dense].weights = 10;
  EXPECT_THAT(Divide(layers, {{20000}, {20000}}), ElementsAre(0, 8, 12));
}

TEST(LayerDivision, ALongContextMovesLayersAwayFromTheAttention) {
  std::vector<Footprint> layers(12, {.weights = 1000});
  layers.back().per_page = 10;
  EXPECT_THAT(Divide(layers, {{9000}, {9000}}, 100), ElementsAre(0, 6, 12));
  EXPECT_THAT(Divide(layers, {{9000}, {9000}}, 10000), ElementsAre(0, 9, 12));
}

TEST(LayerDivision, AModelThatDoesNotFitOverflowsAllAlike) {
  EXPECT_THAT(Divide(kTwelve, {{3000, {1000}}, {2000, {1000}}}), ElementsAre(0, 8, 12));
}

TEST(LayerDivision, SharesCountLayersAndLeaveEachStageOne) {
  const std::vector<LayerMark> marks = MarksOf(kTwelve);
  EXPECT_THAT(DivideByShares(marks, std::vector{1.0, 2.0, 3.0}), ElementsAre(0, 2, 6, 12));
  EXPECT_THAT(DivideByShares(marks, std::vector{1000.0, 1.0}), ElementsAre(0, 11, 12));
}

TEST(LayerDivision, NoStageBeginsWhereAFamilyForbidsIt) {
  std::vector<LayerMark> marks = MarksOf(kTwelve);
  for (int layer = 0; layer < 10; ++layer) marks[layer].may_begin_stage = false;
  EXPECT_THAT(DivideByShares(marks, std::vector(2, 1.0)), ElementsAre(0, 10, 12));
  EXPECT_THROW(DivideByShares(marks, std::vector(4, 1.0)), Error);
}

}  // namespace
}  // namespace sluice
