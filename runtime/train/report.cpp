#include "octile/runtime/train/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/arithmetic.h"
#include "octile/runtime/report/html.h"
#include "octile/runtime/train/metrics.h"

namespace octile::train {
namespace {

using io::Json;
using report::LineChart;
using Lines = std::vector<Json>;
using Table = std::vector<std::vector<std::string>>;

// NaN unless the object has a number there.
double number_at(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_number() ? object[key].get<double>() : NAN;
}

// A long run's points are averaged in groups, to keep the page small.
LineChart::Series series_of(const Lines& lines, const char* key, std::string name) {
  constexpr std::size_t kMaxPoints = 1000;
  std::vector<const Json*> found;
  for (const Json& line : lines) {
    if (std::isfinite(number_at(line, key))) found.push_back(&line);
  }
  LineChart::Series series{std::move(name)};
  const std::size_t group = ceil_div(found.size(), kMaxPoints);
  for (std::size_t first = 0; first < found.size(); first += group) {
    const std::size_t end = std::min(first + group, found.size());
    double sum = 0;
    for (std::size_t i = first; i < end; ++i) sum += number_at(*found[i], key);
    series.x.push_back(number_at(*found[end - 1], "step"));
    series.y.push_back(sum / (end - first));
  }
  return series;
}

void add_curves(report::Page& page, const Lines& lines, const RunConfig& config, int ranks) {
  LineChart loss{"Loss", "step", {series_of(lines, "loss", "training")}, /*logarithmic=*/true};
  if (!config.data.empty()) loss.series.push_back(series_of(lines, "validation_loss", "held out"));
  page.chart(loss);

  LineChart::Series speed = series_of(lines, "ms", "tokens a second");
  for (double& y : speed.y) y = 1000 * config.tokens_per_step() * ranks / y;
  page.chart(LineChart{"Throughput", "step", {speed}});
  page.chart(LineChart{"Learning rate", "step", {series_of(lines, "lr", "rate")}});
}

// Each FP8 tensor's samples, as lines of their own.
std::vector<std::pair<std::string, Lines>> samples_by_tensor(const Lines& lines) {
  std::vector<std::pair<std::string, Lines>> tensors;
  for (const Json& line : lines) {
    if (!line.contains("tensors")) continue;
    for (const auto& item : line["tensors"].items()) {
      if (!item.value().is_object()) continue;
      auto tensor = std::ranges::find(tensors, item.key(), &std::pair<std::string, Lines>::first);
      if (tensor == tensors.end()) tensor = tensors.insert(tensor, {item.key(), {}});
      tensor->second.emplace_back(item.value())["step"] = line["step"];
    }
  }
  return tensors;
}

// "blocks.3.mlp.fc1.input" gives "blocks.3", and "head.input" gives "head".
std::string block_of(const std::string& tensor) {
  const std::size_t dot = tensor.find('.');
  return tensor.substr(0, tensor.starts_with("blocks.") ? tensor.find('.', dot + 1) : dot);
}

std::string largest_share(const Lines& samples, const char* key) {
  double largest = 0;
  for (const Json& sample : samples) largest = std::fmax(largest, number_at(sample, key));
  return fmt::format("{:.3f}%", 100 * largest);
}

void add_tensors(report::Page& page, const Lines& lines) {
  const auto tensors = samples_by_tensor(lines);
  if (tensors.empty()) return;
  Table table = {{"tensor", "last amax", "last scale", "most saturated", "most underflowed"}};
  std::vector<LineChart> charts;
  for (const auto& [name, samples] : tensors) {
    table.push_back({name, fmt::format("{:.3g}", number_at(samples.back(), "amax")),
                     fmt::format("{:.3g}", number_at(samples.back(), "scale")),
                     largest_share(samples, "saturated"), largest_share(samples, "underflowed")});
    const std::string block = block_of(name);
    const std::string title = "Amax in " + block;
    if (charts.empty() || charts.back().title != title) {
      charts.push_back({title, "step", {}, /*logarithmic=*/true});
    }
    charts.back().series.push_back(
        series_of(samples, "amax", name.substr(std::min(name.size(), block.size() + 1))));
  }
  page.heading("FP8 tensors");
  page.paragraph(
      "Of the sampled steps. An element counts as saturated if it has its format's largest "
      "magnitude, and as underflowed if it is zero.");
  page.table(table);
  for (const LineChart& chart : charts) page.chart(chart);
}

Table table_of(const Json& object, const std::string& kind) {
  Table table = {{kind, "value"}};
  for (const auto& item : object.items()) {
    const Json& value = item.value();
    table.push_back({item.key(), value.is_string() ? value.get<std::string>()
                                 : value.is_number_float()
                                     ? fmt::format("{:.6g}", value.get<double>())
                                     : io::to_text(value)});
  }
  return table;
}

}  // namespace

std::string render_report(const RunConfig& config, const Summary& summary,
                          const std::string& metrics_path) {
  const Lines lines = read_metrics(metrics_path);
  report::Page page(fmt::format("Training {} in {} on {}", summary.preset,
                                name_of(summary.precision), summary.device));
  add_curves(page, lines, config, summary.progress.ranks);
  page.heading("Results");
  page.table(table_of(to_json(summary), "result"));
  add_tensors(page, lines);
  page.heading("Settings");
  page.table(table_of(to_json(config), "setting"));
  return page.html();
}

}  // namespace octile::train
