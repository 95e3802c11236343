#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/kernels.h"

// Kernels' results as text, JSON and HTML.
namespace octile::bench {

// Over the rows of a group that have not failed. Means are geometric.
struct GroupSummary {
  std::string group;
  int rows = 0;
  std::optional<double> ratio, worst_ratio;
  std::optional<double> untuned;  // the first choice's speed over the winner's
};

std::vector<GroupSummary> summarize(const std::vector<Row>& rows);
std::size_t count_failures(const Results& results);

std::string table_header();
std::string table_line(const Row& row);
std::string summary_line(const GroupSummary& summary);
Json summary_json(const Results& results);
std::string html_report(const Results& results);

}  // namespace octile::bench
