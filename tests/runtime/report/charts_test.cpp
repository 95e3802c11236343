#include "octile/runtime/report/charts.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace octile::report {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// The texts that end at the vertical axis.
std::vector<std::string> side_labels(const std::string& svg) {
  constexpr std::string_view kMark = "\"end\">";
  std::vector<std::string> labels;
  for (auto at = svg.find(kMark); at != std::string::npos; at = svg.find(kMark, at)) {
    at += kMark.size();
    labels.push_back(svg.substr(at, svg.find('<', at) - at));
  }
  return labels;
}

std::vector<std::string> ticks_between(double first, double last, bool logarithmic) {
  return side_labels(draw(LineChart{"", "", {{"", {1, 2}, {first, last}}}, logarithmic}));
}

TEST(Charts, AxesAreMarkedAtRoundValues) {
  EXPECT_THAT(ticks_between(9000, 26000, false), ElementsAre("10000", "15000", "20000", "25000"));
  EXPECT_THAT(ticks_between(5.6, 3.4, true), ElementsAre("3.5", "4", "4.5", "5", "5.5"));
  EXPECT_THAT(ticks_between(4.6, 0.15, true), ElementsAre("0.2", "0.5", "1", "2"));
  EXPECT_THAT(ticks_between(0.004, 7, true), ElementsAre("0.01", "0.1", "1"));
  EXPECT_THAT(ticks_between(3, 3, true), ElementsAre("3"));
  EXPECT_THAT(ticks_between(0, -1, true), IsEmpty());
}

TEST(Charts, ALongLabelKeepsItsStart) {
  EXPECT_THAT(side_labels(draw(BarChart{"", {{"a<b", 1}, {std::string(90, 'x'), 2}}})),
              ElementsAre("a&lt;b", std::string(47, 'x') + "..."));
}

}  // namespace
}  // namespace octile::report
