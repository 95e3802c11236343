#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "octile/runtime/report/charts.h"

namespace octile::report {

// A self-contained HTML page, with no script and nothing fetched. All text is escaped.
class Page {
 public:
  explicit Page(std::string_view title);

  void heading(std::string_view text);
  void paragraph(std::string_view text);
  // The first row is the header.
  void table(const std::vector<std::vector<std::string>>& rows);
  void chart(const LineChart& chart);
  void chart(const BarChart& chart);

  [[nodiscard]] std::string html() const;

 private:
  std::string text_;
};

}  // namespace octile::report
