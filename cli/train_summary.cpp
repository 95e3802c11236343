#include "cli/train_summary.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/output.h"
#include "octile/compiler/support/notice.h"
#include "octile/compiler/support/text.h"

namespace octile::cli {

using train::Summary;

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
  if (!summary.checkpoint.empty()) print_row("saved", printable(summary.checkpoint));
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
