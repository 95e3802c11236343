#include "octile/runtime/train/metrics.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "octile/runtime/train/presets.h"
#include "octile/runtime/train/report.h"
#include "tests/support/scratch_folder.h"

namespace octile::train {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

std::string report_of(const std::string& metrics, std::int64_t steps) {
  const ScratchFolder folder;
  return render_report(preset("tiny", false), {.progress = {.step = steps}},
                       folder.write("metrics", metrics));
}

TEST(Metrics, ResumingDropsLaterLinesAndATornOne) {
  const ScratchFolder folder;
  const std::string kept = "{\"step\":1}\r\n{\"step\":2}\n";
  for (const char* dropped : {"", "{\"step\":3}\n{\"step\":4}\n", "{\"step\":2", "{\"step\":2}"}) {
    MetricsFile(folder.write("metrics", kept + dropped), 2).add({{"step", 3}, {"loss", 5}});
    EXPECT_EQ(folder.read("metrics"), kept + "{\"step\":3,\"loss\":5}\n");
  }
}

TEST(Metrics, ARunWithNoStepLeavesNoFile) {
  const ScratchFolder folder;
  const MetricsFile unused(folder.path("metrics"), 0);
  EXPECT_FALSE(io::exists(folder.path("metrics")));
}

TEST(Metrics, LinesBeyondTheLimitsOfJsonAreLeftOut) {
  const auto line = [](int step, const std::string& value) {
    return fmt::format("{{\"step\":{},\"a\":{}}}\n", step, value);
  };
  const ScratchFolder folder;
  const std::string path = folder.write(
      "metrics", line(1, "0") + line(2, std::string(200000, '[') + std::string(200000, ']')) +
                     line(3, std::string(17 << 20, ' ') + "0") + "[]\n\n" + line(4, "0"));
  std::vector<int> steps;
  for_each_metric(path, [&](const io::Json& one) { steps.push_back(one["step"]); });
  EXPECT_THAT(steps, ElementsAre(1, 4));
}

TEST(Report, ALongRunIsAveragedInGroups) {
  std::string metrics;
  for (int step = 1; step <= 9000; ++step) {
    metrics += fmt::format("{{\"step\":{},\"loss\":{}}}\n", step, 1 + step % 2);
  }
  const std::string page = report_of(metrics, 9000);
  const std::size_t first = page.find("<polyline");
  const std::string points = page.substr(first, page.find("/>", first) - first);
  EXPECT_THAT(std::ranges::count(points, ','),
              ::testing::AllOf(::testing::Gt(500), ::testing::Le(1001)));
}

TEST(Report, MarkupInMetricsStaysText) {
  const std::string page =
      report_of(R"({"step":1,"tensors":{"<i>\"&.<b>":{"amax":2,"saturated":0.25}}})"
                "\n",
                1);
  EXPECT_THAT(
      page, HasSubstr("<td>&lt;i&gt;&quot;&amp;.&lt;b&gt;</td><td>2</td><td>nan</td><td>25.000%"));
  EXPECT_THAT(page, Not(::testing::ContainsRegex("<[ib]>")));
}

}  // namespace
}  // namespace octile::train
