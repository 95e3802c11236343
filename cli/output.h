#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "octile/runtime/io/json.h"

// Results go to standard output; notices and progress go to standard error.
namespace octile::cli {

using io::Json;

void print(std::string_view text);
// Each adds the newline, and keeps clear of a progress bar.
void print_line(std::string_view line);
void print_json(const Json& object);
void notice(std::string_view line);

// A bar on a terminal. Elsewhere, a plain line at each tenth of the way.
class ProgressBar {
 public:
  // `done` is what an earlier run has finished.
  ProgressBar(std::string label, std::int64_t total, std::int64_t done = 0);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(std::int64_t done, std::string_view detail = {});

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::string timing(std::int64_t done) const;

  std::string label_;
  std::int64_t total_, first_, shown_;
  Clock::time_point started_ = Clock::now(), drawn_;
};

}  // namespace octile::cli
