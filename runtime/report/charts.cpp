#include "octile/runtime/report/charts.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace octile::report {
namespace {

constexpr double kWidth = 960, kTop = 32;
// Okabe and Ito's colours, which stay apart for the colour-blind.
constexpr std::array<std::string_view, 6> kColours = {"#0072b2", "#e69f00", "#009e73",
                                                      "#cc79a7", "#56b4e9", "#d55e00"};

// Up to nine values in the range, 1, 2 or 5 times a power of ten apart.
std::vector<double> round_values(double least, double most) {
  constexpr int kSteps = 8;
  if (most <= least) return most == least ? std::vector{least} : std::vector<double>();
  const double rough = (most - least) / kSteps;
  const double power = std::pow(10, std::floor(std::log10(rough)));
  const double step = power * (rough <= 2 * power ? 2 : (rough <= 5 * power ? 5 : 10));
  const double first = std::ceil(least / step);
  std::vector<double> values;
  for (int i = 0; i <= kSteps && (first + i) * step <= most; ++i) {
    values.push_back((first + i) * step);
  }
  return values;
}

// Maps the values that it has been shown onto the coordinates from `start` to `end`.
class Axis {
 public:
  Axis(double start, double end) : start_(start), end_(end) {}

  void cover(double value) { least_ = std::min(least_, value), most_ = std::max(most_, value); }

  [[nodiscard]] double at(double value) const {
    const double share = most_ > least_ ? (value - least_) / (most_ - least_) : 0.5;
    return start_ + share * (end_ - start_);
  }

  [[nodiscard]] std::vector<double> ticks() const { return round_values(least_, most_); }

  // For an axis of logarithms: those of round values.
  [[nodiscard]] std::vector<double> logarithmic_ticks() const {
    const double decades = most_ - least_;
    std::vector<double> ticks;
    if (decades > 3) {
      ticks = round_values(least_, most_);
      std::erase_if(ticks, [](double tick) { return tick != std::floor(tick); });
    } else if (decades > 1) {
      for (int decade = static_cast<int>(std::floor(least_)); decade <= most_; ++decade) {
        for (const double digit : {1, 2, 5}) ticks.push_back(decade + std::log10(digit));
      }
      std::erase_if(ticks, [&](double tick) { return tick < least_ || tick > most_; });
    } else if (decades >= 0) {
      ticks = round_values(std::pow(10, least_), std::pow(10, most_));
      for (double& tick : ticks) tick = std::log10(tick);
    }
    return ticks;
  }

 private:
  double start_, end_;
  double least_ = std::numeric_limits<double>::infinity(), most_ = -least_;
};

std::string text(double x, double y, std::string_view anchor, std::string_view words) {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", x, y + 4,
                     anchor, escape(words));
}

// So that it fits beside a bar.
std::string shortened(const std::string& label) {
  constexpr std::size_t kLetters = 50;
  return label.size() <= kLetters ? label : label.substr(0, kLetters - 3) + "...";
}

std::string rule(double x1, double y1, double x2, double y2,
                 std::string_view style = "class=\"grid\"") {
  return fmt::format("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" {}/>\n", x1, y1, x2, y2, style);
}

std::string box(double x, double y, double width, double height, std::string_view colour) {
  return fmt::format(
      "<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{:.1f}\" fill=\"{}\"/>\n", x, y,
      width, height, colour);
}

std::string frame(std::string_view title, double height, std::string_view contents) {
  return fmt::format(
      "<svg viewBox=\"0 0 {0} {1}\" role=\"img\" aria-label=\"{2}\">\n"
      "<text class=\"title\" y=\"16\">{2}</text>\n{3}</svg>\n",
      kWidth, height, escape(title), contents);
}

void for_each_point(const LineChart::Series& series, bool logarithmic, const auto& visit) {
  for (std::size_t i = 0; i < std::min(series.x.size(), series.y.size()); ++i) {
    const double y = logarithmic ? std::log10(series.y[i]) : series.y[i];
    if (std::isfinite(series.x[i]) && std::isfinite(y)) visit(series.x[i], y);
  }
}

}  // namespace

std::string escape(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    switch (letter) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      default: escaped += letter;
    }
  }
  return escaped;
}

std::string draw(const LineChart& chart) {
  constexpr double kLeft = 64, kRight = kWidth - 220, kBottom = 280, kLegendLine = 18;
  Axis across(kLeft, kRight), up(kBottom, kTop);
  for (const LineChart::Series& series : chart.series) {
    for_each_point(series, chart.logarithmic,
                   [&](double x, double y) { across.cover(x), up.cover(y); });
  }

  std::string svg = text((kLeft + kRight) / 2, kBottom + 32, "middle", chart.x_label);
  for (const double x : across.ticks()) {
    svg += text(across.at(x), kBottom + 14, "middle", fmt::format("{:g}", x));
  }
  for (const double y : chart.logarithmic ? up.logarithmic_ticks() : up.ticks()) {
    svg += rule(kLeft, up.at(y), kRight, up.at(y));
    const double shown = chart.logarithmic ? std::pow(10, y) : y;
    svg += text(kLeft - 6, up.at(y), "end", fmt::format("{:g}", shown));
  }
  for (std::size_t i = 0; i < chart.series.size(); ++i) {
    const std::string_view colour = kColours[i % kColours.size()];
    std::string points;
    for_each_point(chart.series[i], chart.logarithmic, [&](double x, double y) {
      points += fmt::format("{:.1f},{:.1f} ", across.at(x), up.at(y));
    });
    // The first point twice, so that a lone one shows as a dot.
    svg += fmt::format(
        "<polyline points=\"{} {}\" fill=\"none\" stroke=\"{}\" stroke-width=\"2\" "
        "stroke-linecap=\"round\" stroke-linejoin=\"round\"/>\n",
        points.substr(0, points.find(' ')), points, colour);
    const double y = kTop + kLegendLine * i;
    svg += box(kRight + 16, y - 5, 10, 10, colour) +
           text(kRight + 32, y, "start", chart.series[i].name);
  }
  return frame(chart.title, std::max(kBottom + 44, kTop + kLegendLine * chart.series.size()), svg);
}

std::string draw(const BarChart& chart) {
  constexpr double kLeft = 380, kRight = kWidth - 60, kLine = 20;
  const double bottom = kTop + kLine * chart.bars.size();
  const auto length = [](const BarChart::Bar& bar) {
    return std::isfinite(bar.value) ? std::max(bar.value, 0.0) : 0;
  };
  Axis across(kLeft, kRight);
  across.cover(0);
  across.cover(chart.goal.value_or(0));
  for (const BarChart::Bar& bar : chart.bars) across.cover(length(bar));

  std::string svg;
  for (const double x : across.ticks()) {
    svg += rule(across.at(x), kTop, across.at(x), bottom);
    svg += text(across.at(x), bottom + 12, "middle", fmt::format("{:g}", x));
  }
  for (std::size_t i = 0; i < chart.bars.size(); ++i) {
    const BarChart::Bar& bar = chart.bars[i];
    const double y = kTop + kLine * (i + 0.5), end = across.at(length(bar));
    svg += text(kLeft - 8, y, "end", shortened(bar.label));
    svg += box(kLeft, y - 7, end - kLeft, 14, kColours[bar.value < chart.goal.value_or(0) ? 1 : 0]);
    svg += text(end + 6, y, "start", fmt::format("{:.3g}", bar.value));
  }
  if (chart.goal) {
    const double x = across.at(*chart.goal);
    svg += rule(x, kTop, x, bottom, R"(stroke="currentColor" stroke-dasharray="4 3")");
  }
  return frame(chart.title, bottom + 24, svg);
}

}  // namespace octile::report
