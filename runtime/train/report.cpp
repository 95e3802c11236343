#include "octile/runtime/train/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "octile/runtime/report/html.h"
#include "octile/runtime/train/metrics.h"

namespace octile::train {
namespace {

using io::Json;
using report::LineChart;
using Table = std::vector<std::vector<std::string>>;

// NaN unless the object has a number there.
double number_at(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_number() ? object[key].get<double>() : NAN;
}

// A value over the steps. A long run's are averaged in groups, to keep the page small.
class Curve {
 public:
  explicit Curve(std::int64_t steps) : group_(steps / kMaxPoints + 1) {}

  void add(std::int64_t step, double value) {
    if (!std::isfinite(value)) return;
    Point& point = points_[step / group_];
    point = {step, point.sum + value, point.count + 1};
  }

  [[nodiscard]] LineChart::Series series(std::string name) const {
    LineChart::Series series{std::move(name)};
    for (const auto& [group, point] : points_) {
      series.x.push_back(point.last_step);
      series.y.push_back(point.sum / point.count);
    }
    return series;
  }

 private:
  static constexpr std::int64_t kMaxPoints = 1000;
  struct Point {
    std::int64_t last_step = 0;
    double sum = 0, count = 0;
  };

  std::int64_t group_;
  std::map<std::int64_t, Point> points_;
};

struct TensorHistory {
  std::string name;
  Curve amax;
  double last_amax = NAN, last_scale = NAN, most_saturated = 0, most_underflowed = 0;

  void add(std::int64_t step, const Json& sample) {
    last_amax = number_at(sample, "amax");
    last_scale = number_at(sample, "scale");
    most_saturated = std::fmax(most_saturated, number_at(sample, "saturated"));
    most_underflowed = std::fmax(most_underflowed, number_at(sample, "underflowed"));
    amax.add(step, last_amax);
  }
};

// What the page shows of the metrics. It takes no more memory for a longer run.
struct History {
  std::int64_t steps;
  double tokens_per_step;  // for the lines of older runs, which do not say
  Curve loss{steps}, held_out_loss{steps}, milliseconds{steps}, tokens{steps}, rate{steps},
      gradient_norm{steps};
  std::vector<TensorHistory> tensors;

  void add(const Json& line) {
    const std::int64_t step = line["step"];
    loss.add(step, number_at(line, "loss"));
    held_out_loss.add(step, number_at(line, "validation_loss"));
    if (const double ms = number_at(line, "ms"); std::isfinite(ms)) {
      const double counted = number_at(line, "tokens");
      milliseconds.add(step, ms);
      tokens.add(step, std::isfinite(counted) ? counted : tokens_per_step);
    }
    gradient_norm.add(step, number_at(line, "gradient_norm"));
    rate.add(step, number_at(line, "lr"));
    if (!line.contains("tensors")) return;
    for (const auto& item : line["tensors"].items()) {
      auto tensor = std::ranges::find(tensors, item.key(), &TensorHistory::name);
      if (tensor == tensors.end()) tensor = tensors.insert(tensor, {item.key(), Curve(steps)});
      tensor->add(step, item.value());
    }
  }
};

void add_curves(report::Page& page, const History& history, const RunConfig& config) {
  LineChart loss{"Loss", "step", {history.loss.series("training")}, /*logarithmic=*/true};
  if (!config.data.empty()) loss.series.push_back(history.held_out_loss.series("held out"));
  page.chart(loss);
  page.chart(LineChart{"Gradient norm",
                       "step",
                       {history.gradient_norm.series("before clipping")},
                       /*logarithmic=*/true});

  LineChart::Series speed = history.tokens.series("tokens a second");
  const std::vector<double> milliseconds = history.milliseconds.series("").y;
  for (std::size_t i = 0; i < speed.y.size(); ++i) speed.y[i] *= 1000 / milliseconds[i];
  page.chart(LineChart{"Throughput", "step", {speed}});
  page.chart(LineChart{"Learning rate", "step", {history.rate.series("rate")}});
}

// "blocks.3.mlp.fc1.input" gives "blocks.3", and "head.input" gives "head".
std::string block_of(const std::string& tensor) {
  const std::size_t dot = tensor.find('.');
  return tensor.substr(0, tensor.starts_with("blocks.") ? tensor.find('.', dot + 1) : dot);
}

void add_tensors(report::Page& page, const std::vector<TensorHistory>& tensors) {
  if (tensors.empty()) return;
  Table table = {{"tensor", "last amax", "last scale", "most saturated", "most underflowed"}};
  std::vector<LineChart> charts;
  for (const TensorHistory& tensor : tensors) {
    const std::string& name = tensor.name;
    table.push_back({name, fmt::format("{:.3g}", tensor.last_amax),
                     fmt::format("{:.3g}", tensor.last_scale),
                     fmt::format("{:.3f}%", 100 * tensor.most_saturated),
                     fmt::format("{:.3f}%", 100 * tensor.most_underflowed)});
    const std::string block = block_of(name);
    const std::string title = "Amax in " + block;
    if (charts.empty() || charts.back().title != title) {
      charts.push_back({title, "step", {}, /*logarithmic=*/true});
    }
    charts.back().series.push_back(
        tensor.amax.series(name.substr(std::min(name.size(), block.size() + 1))));
  }
  page.heading("FP8 tensors");
  page.paragraph(
      "Of the sampled steps. An element counts as saturated if it has its format's largest "
      "magnitude, and as underflowed if it is zero.");
  page.table(table);
  for (const LineChart& chart : charts) page.chart(chart);
}

Table settings_of(const Json& object) {
  Table table = {{"setting", "value"}};
  for (const auto& item : object.items()) {
    const Json& value = item.value();
    table.push_back({item.key(), value.is_string() ? value.get<std::string>()
                                 : value.is_number_float()
                                     ? fmt::format("{:.6g}", value.get<double>())
                                     : io::to_text(value)});
  }
  return table;
}

std::string title_of(const RunConfig& config, const Summary& summary) {
  const std::string size = fmt::format("{:.3g}M parameters", summary.parameters / 1e6);
  const std::string subject =
      summary.initial.empty()
          ? fmt::format("Training {} ({})", model_name(config), size)
          : fmt::format("Fine-tuning {} ({}, {})", summary.initial, config.model.family, size);
  return fmt::format("{} in {} on {}", subject, precision_label(config), summary.device);
}

Table results_of(const Summary& summary) {
  Table table = {{"result", "value"}, {"steps", std::to_string(summary.progress.step)}};
  for (const auto& [name, value] : rows_of(summary)) table.push_back({name, value});
  return table;
}

}  // namespace

std::string render_report(const RunConfig& config, const Summary& summary,
                          const std::string& metrics_path) {
  History history{summary.progress.step,
                  static_cast<double>(config.tokens_per_step() * summary.progress.ranks)};
  for_each_metric(metrics_path, [&](const Json& line) { history.add(line); });
  report::Page page(title_of(config, summary));
  add_curves(page, history, config);
  page.heading("Results");
  page.table(results_of(summary));
  add_tensors(page, history.tensors);
  page.heading("Settings");
  page.table(settings_of(to_json(config)));
  return page.html();
}

}  // namespace octile::train
