#include "octile/compiler/support/parallel.h"

#include <gmock/gmock.h>

#include <numeric>
#include <vector>

#include "octile/compiler/support/error.h"
#include "tests/support/rejects.h"

namespace octile::parallel {
namespace {

using ::testing::Each;

TEST(Parallel, VisitsEachItemOnce) {
  std::vector<int> visits(10'000);
  for_each(std::ssize(visits), [&](std::int64_t index) { ++visits[index]; });
  for_ranges(std::ssize(visits), [&](std::int64_t first, std::int64_t end) {
    while (first < end) ++visits[first++];
  });
  EXPECT_THAT(visits, Each(2));
}

TEST(Parallel, CommitsInOrderAndKeepsWithinTheWindow) {
  constexpr int kCount = 10'000, kWindow = 3;
  std::vector<std::int64_t> places(kWindow), committed, expected(kCount);
  for_each_then_in_order(
      kCount, kWindow, [&](std::int64_t index) { places[index % kWindow] = index; },
      [&](std::int64_t index) { committed.push_back(places[index % kWindow]); });
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(committed, expected);
}

TEST(Parallel, RethrowsAnItemsException) {
  EXPECT_REJECTS(
      for_each(1000, [](std::int64_t index) { require(index != 700, "item {}", index); }),
      "item 700");
}

}  // namespace
}  // namespace octile::parallel
