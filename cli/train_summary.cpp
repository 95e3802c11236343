#include "cli/train_summary.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/output.h"
#include "octile/compiler/support/text.h"

namespace octile::cli {
namespace {

using train::Summary;

std::vector<std::pair<std::string, std::string>> rows_of(const Summary& summary) {
  std::vector<std::pair<std::string, std::string>> rows = {
      {"precision", std::string(name_of(summary.precision))},
      {"first loss", fmt::format("{:.4f}", summary.progress.first_loss)},
      {"final loss", fmt::format("{:.4f}", summary.progress.last_loss)}};
  if (summary.validation_loss) {
    rows.emplace_back("held-out loss", fmt::format("{:.4f}", *summary.validation_loss));
  }
  if (summary.stride) {
    rows.emplace_back("stride", summary.stride->passed ? "reproduced" : "not learnt");
  }
  rows.emplace_back("skipped steps", std::to_string(summary.skipped_steps));
  if (summary.ms_per_step) {
    rows.emplace_back("ms a step", fmt::format("{:.2f}", *summary.ms_per_step));
    rows.emplace_back("tokens a second", fmt::format("{:.0f}", *summary.tokens_per_s));
  }
  rows.emplace_back("peak memory", format_bytes(summary.peak_bytes));
  return rows;
}

}  // namespace

void print_summary(const Summary& summary, bool json) {
  if (json) return print_json(to_json(summary));
  const auto print_row = [](std::string_view name, std::string_view value) {
    print_line(fmt::format("{:<17}{}", name, value));
  };
  if (summary.stride) {
    print_row("prompt", fmt::format("{}", fmt::join(summary.stride->prompt, " ")));
    print_row("generated", fmt::format("{}", fmt::join(summary.stride->generated, " ")));
  }
  for (const auto& [name, value] : rows_of(summary)) print_row(name, value);
  if (!summary.checkpoint.empty()) print_row("saved", summary.checkpoint);
}

void print_comparison(const Summary& baseline, const Summary& ours, bool json) {
  const double speedup = *baseline.ms_per_step / *ours.ms_per_step;
  if (json) {
    Json line = to_json(ours);
    line.update({{"speedup", speedup}, {"bf16", to_json(baseline)}});
    print_json(line);
    return;
  }
  const auto left = rows_of(baseline);
  const auto right = rows_of(ours);
  for (std::size_t i = 0; i < left.size(); ++i) {
    print_line(fmt::format("{:<17}{:>12}{:>14}", left[i].first, left[i].second, right[i].second));
  }
  print_line(fmt::format("FP8 runs at {:.2f} times the speed of BF16, in {:.2f} times the memory",
                         speedup, 1.0 * ours.peak_bytes / baseline.peak_bytes));
}

}  // namespace octile::cli
