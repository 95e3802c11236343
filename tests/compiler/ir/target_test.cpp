#include "octile/compiler/ir/target.h"

#include <gtest/gtest.h>

namespace octile {
namespace {

TEST(Target, EachFeatureStartsWithItsArchitecture) {
  using enum Feature;
  const std::initializer_list<std::pair<Feature, int>> first = {
      {async_copy, 80},  {bf16_mma, 80},
      {sparse_mma, 80},  {fp8_mma, 89},
      {wgmma, 90},       {tma, 90},
      {clusters, 90},    {register_reallocation, 90},
      {stmatrix, 90},    {dependent_launch, 90},
      {bf16_atomics, 90}};
  for (const auto& [feature, since] : first) {
    EXPECT_FALSE(Target::cpu().has(feature));
    for (const int capability : {75, 80, 86, 89, 90}) {
      EXPECT_EQ(Target::gpu(capability).has(feature), capability >= since) << capability;
    }
  }
}

TEST(Target, ANewerCardGetsNothingThatIsHoppersAlone) {
  EXPECT_EQ(Target::gpu(87).name(), "sm_86");
  EXPECT_EQ(Target::gpu(120).name(), "sm_89");
  const Target by_hand{100, 148, 227 << 10};
  EXPECT_TRUE(by_hand.has_fp8());
  EXPECT_FALSE(by_hand.has(Feature::wgmma));
  EXPECT_EQ(Target::parse("sm_90").name(), "sm_90a");
}

}  // namespace
}  // namespace octile
