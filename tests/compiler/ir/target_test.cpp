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
  EXPECT_EQ(Target::gpu(130).name(), "sm_89");
  EXPECT_EQ(Target::parse("sm_90").name(), "sm_90a");
  for (const int capability : {100, 103, 110, 120, 121}) {
    const Target target = Target::gpu(capability);
    EXPECT_EQ(target, Target::parse("sm_" + std::to_string(capability)));
    EXPECT_TRUE(target.has_fp8() && target.has(Feature::tma));
    EXPECT_FALSE(target.has(Feature::wgmma));
    EXPECT_EQ(target.emulates_fp8(), capability < 120);
    EXPECT_EQ(target.has(Feature::block_scaled_mma), capability >= 120);
    EXPECT_EQ(target.shared_bytes, (capability < 120 ? 227 : 99) << 10);
    EXPECT_TRUE(Target::gpu(89).runs_on(capability));
    EXPECT_FALSE(Target::gpu(90).runs_on(capability));
  }
}

}  // namespace
}  // namespace octile
