#include "octile/runtime/report/html.h"

#include <fmt/core.h>

namespace octile::report {
namespace {

constexpr std::string_view kStyle = R"css(
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; display: block; overflow-x: auto; font-size: 13px; }
th, td { padding: 0.2rem 0.7rem; text-align: left; white-space: nowrap; }
td { border-top: 1px solid #8884; font-variant-numeric: tabular-nums; }
svg { display: block; width: 100%; margin: 1rem 0; font-size: 12px; }
svg text { fill: currentColor; }
svg .title { font-size: 14px; font-weight: 600; }
svg .grid { stroke: #8884; }
)css";

}  // namespace

Page::Page(std::string_view title)
    : text_(fmt::format("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                        "<meta name=\"viewport\" content=\"width=device-width\">\n"
                        "<title>{0}</title>\n<style>{1}</style>\n</head>\n<body>\n<h1>{0}</h1>\n",
                        escape(title), kStyle)) {}

void Page::heading(std::string_view text) { text_ += fmt::format("<h2>{}</h2>\n", escape(text)); }

void Page::paragraph(std::string_view text) { text_ += fmt::format("<p>{}</p>\n", escape(text)); }

void Page::table(const std::vector<std::vector<std::string>>& rows) {
  text_ += "<table>\n";
  for (const std::vector<std::string>& row : rows) {
    const std::string_view tag = &row == rows.data() ? "th" : "td";
    text_ += "<tr>";
    for (const std::string& cell : row) text_ += fmt::format("<{0}>{1}</{0}>", tag, escape(cell));
    text_ += "</tr>\n";
  }
  text_ += "</table>\n";
}

void Page::chart(const LineChart& chart) { text_ += draw(chart); }

void Page::chart(const BarChart& chart) { text_ += draw(chart); }

std::string Page::html() const { return text_ + "</body>\n</html>\n"; }

}  // namespace octile::report
