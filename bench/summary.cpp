#include "bench/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "octile/runtime/report/html.h"

namespace octile::bench {
namespace {

using Cells = std::vector<std::string>;

std::string cell(std::optional<double> value, fmt::format_string<double> format) {
  return value ? fmt::format(format, double{*value}) : "-";
}

Cells header() {
  return {"op",   "shape", "variant", "ms",    "speed",
          "peer", "ratio", "untuned", "error", "candidate"};
}

Cells cells_of(const Row& row) {
  const auto untuned = row.untuned_ms ? std::optional(*row.ms / *row.untuned_ms) : std::nullopt;
  return {row.op,
          row.shape,
          row.variant,
          cell(row.ms, "{:.4f}"),
          row.rate(row.ms),
          row.peer_ms ? row.rate(row.peer_ms) : "-",
          cell(row.ratio(), "{:.3f}"),
          cell(untuned, "{:.2f}"),
          cell(row.error, "{:.1e}"),
          row.failure.empty() ? row.candidate : "FAILED: " + row.failure};
}

std::string align(const Cells& c) {
  return fmt::format("{:<19} {:<17} {:<23} {:>9} {:>14} {:>14} {:>6} {:>7} {:>8}  {}", c[0], c[1],
                     c[2], c[3], c[4], c[5], c[6], c[7], c[8], c[9]);
}

std::optional<double> geometric_mean(const std::vector<double>& values) {
  if (values.empty()) return std::nullopt;
  double sum = 0;
  for (const double value : values) sum += std::log(value);
  return std::exp(sum / values.size());
}

GroupSummary summarize_group(const std::vector<Row>& rows, const std::string& group) {
  GroupSummary summary{group};
  std::vector<double> ratios, untuned;
  for (const Row& row : rows) {
    if (row.group != group || !row.failure.empty()) continue;
    ++summary.rows;
    if (row.ratio()) ratios.push_back(*row.ratio());
    if (row.untuned_ms) untuned.push_back(*row.ms / *row.untuned_ms);
  }
  summary.ratio = geometric_mean(ratios);
  if (summary.ratio) summary.worst_ratio = std::ranges::min(ratios);
  summary.untuned = geometric_mean(untuned);
  return summary;
}

// Against the peer if the group has one, and otherwise by time.
report::BarChart chart_of(const std::vector<Row>& rows, const GroupSummary& summary) {
  report::BarChart chart{.title = "Milliseconds"};
  for (const Row& row : rows) {
    const std::optional<double> value = summary.ratio ? row.ratio() : row.ms;
    if (row.group != summary.group || !value || !row.failure.empty()) continue;
    chart.bars.push_back({fmt::format("{} {}", row.shape, row.variant), *value});
    if (summary.ratio) chart.title = "Speed relative to " + row.peer, chart.goal = 1;
  }
  return chart;
}

}  // namespace

std::vector<GroupSummary> summarize(const std::vector<Row>& rows) {
  std::vector<GroupSummary> summaries;
  for (const Row& row : rows) {
    if (std::ranges::count(summaries, row.group, &GroupSummary::group) != 0) continue;
    summaries.push_back(summarize_group(rows, row.group));
  }
  return summaries;
}

std::size_t count_failures(const Results& results) {
  return std::ranges::count_if(results.rows, [](const Row& row) { return !row.failure.empty(); });
}

std::string table_header() { return align(header()); }

std::string table_line(const Row& row) { return align(cells_of(row)); }

std::string summary_line(const GroupSummary& summary) {
  std::string line =
      fmt::format("{}: {} row{}", summary.group, summary.rows, summary.rows == 1 ? "" : "s");
  if (summary.ratio) {
    line += fmt::format(", {:.3f} of the peer's speed (geometric mean; the worst is {:.3f})",
                        *summary.ratio, *summary.worst_ratio);
  }
  if (summary.untuned) line += fmt::format(", untuned {:.3f} of tuned", *summary.untuned);
  return line;
}

Json summary_json(const Results& results) {
  Json groups = Json::object();
  for (const GroupSummary& summary : summarize(results.rows)) {
    groups[summary.group] = {{"rows", summary.rows},
                             {"ratio", or_null(summary.ratio)},
                             {"worst_ratio", or_null(summary.worst_ratio)},
                             {"untuned", or_null(summary.untuned)}};
  }
  return {{"device", results.device},
          {"rows", results.rows.size()},
          {"failures", count_failures(results)},
          {"groups", groups}};
}

std::string html_report(const Results& results) {
  report::Page page("Octile benchmark");
  page.paragraph(results.device);
  for (const GroupSummary& summary : summarize(results.rows)) {
    page.heading(summary.group);
    page.paragraph(summary_line(summary));
    page.chart(chart_of(results.rows, summary));
    std::vector<Cells> table = {header()};
    for (const Row& row : results.rows) {
      if (row.group == summary.group) table.push_back(cells_of(row));
    }
    page.table(table);
  }
  return page.html();
}

}  // namespace octile::bench
