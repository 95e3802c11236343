#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace octile::report {

// Points that the axes cannot show, such as a NaN, are left out.
struct LineChart {
  struct Series {
    std::string name;
    std::vector<double> x, y;
  };

  std::string title, x_label;
  std::vector<Series> series;
  bool logarithmic = false;  // of the y axis
};

// Horizontal bars from zero.
struct BarChart {
  struct Bar {
    std::string label;
    double value;
  };

  std::string title;
  std::vector<Bar> bars;
  std::optional<double> goal;  // drawn as a line; bars short of it get another colour
};

// An <svg> element.
std::string draw(const LineChart& chart);
std::string draw(const BarChart& chart);

std::string escape(std::string_view text);

}  // namespace octile::report
