#include "bench/step_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "octile/runtime/report/html.h"

namespace octile::bench {
namespace {

using Cells = std::vector<std::string>;

struct Total {
  explicit Total(std::string name) : row{.op = std::move(name), .ms = 0, .peer_ms = 0} {}

  void add(const Row& part, int uses) {
    *row.ms += *part.ms;
    *row.peer_ms += *part.peer_ms;
    row.flops += part.flops;
    row.bytes += part.bytes;
    count += uses;
  }

  Row row;
  int count = 0;
};

struct Totals {
  explicit Totals(const StepResults& step) {
    for (std::size_t i = 0; i < step.counts.size(); ++i) {
      const Row& row = step.profile.rows[i];
      all.add(row, step.counts[i]);
      by_op.try_emplace(row.op, row.op).first->second.add(row, step.counts[i]);
    }
  }

  [[nodiscard]] double share(const Row& row) const { return 100 * *row.ms / *all.row.ms; }

  Total all{"in all"};
  std::map<std::string, Total> by_op;
};

// A header, each problem, an empty row, and each op's total.
std::vector<Cells> profile_table(const StepResults& step) {
  const Totals totals(step);
  std::vector<Cells> table = {{"ms", "share", "uses", "floor ms", "speed", "problem"}};
  const auto add = [&](const Row& row, int count) {
    table.push_back({fmt::format("{:.3f}", *row.ms), fmt::format("{:.1f}%", totals.share(row)),
                     std::to_string(count), fmt::format("{:.3f}", *row.peer_ms), row.rate(row.ms),
                     row.op + " " + row.variant});
  };
  for (std::size_t i = 0; i < step.counts.size(); ++i) add(step.profile.rows[i], step.counts[i]);
  table.emplace_back();
  for (const auto& [op, total] : totals.by_op) add(total.row, total.count);
  add(totals.all.row, totals.all.count);
  return table;
}

}  // namespace

std::string html_report(const StepResults& step, std::string_view headline) {
  const Totals totals(step);
  report::BarChart shares{.title = "Share of the step, in per cent"};
  for (const auto& [op, total] : totals.by_op) shares.bars.push_back({op, totals.share(total.row)});
  std::ranges::sort(shares.bars, std::greater(), &report::BarChart::Bar::value);

  report::Page page("A training step in Octile");
  page.paragraph(headline);
  page.chart(shares);
  page.table(profile_table(step));
  return page.html();
}

Json profile_json(const StepResults& step) {
  Json rows = Json::array();
  for (std::size_t i = 0; i < step.counts.size(); ++i) {
    rows.push_back(to_json(step.profile.rows[i]));
    rows.back()["uses"] = step.counts[i];
  }
  return rows;
}

std::vector<std::string> profile_lines(const StepResults& step) {
  std::vector<std::string> lines;
  for (const Cells& c : profile_table(step)) {
    lines.push_back(c.empty() ? ""
                              : fmt::format("{:>9} {:>6} {:>5} {:>9} {:>14}  {}", c[0], c[1], c[2],
                                            c[3], c[4], c[5]));
  }
  return lines;
}

}  // namespace octile::bench
