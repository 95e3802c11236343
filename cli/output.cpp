#include "cli/output.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>

#include "cli/stop.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"

namespace octile::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";

// The bar that now occupies the terminal's last line, if any.
std::string visible_bar;

// Zero if standard error cannot redraw a line.
int terminal_width() {
  const char* kind = std::getenv("TERM");
  winsize size{};
  if ((kind != nullptr && std::string_view(kind) == "dumb") ||
      ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) {
    return 0;
  }
  return size.ws_col > 0 ? size.ws_col : 80;
}

// False if the reader has stalled and a stop is requested, which must not wait for it.
bool wait_for_room(std::FILE* file) {
  constexpr int kPollMilliseconds = 100, kPollsAfterStop = 10;
  pollfd wanted{fileno(file), POLLOUT, 0};
  for (int left = kPollsAfterStop; left > 0; left -= is_stop_requested() ? 1 : 0) {
    const int ready = poll(&wanted, 1, kPollMilliseconds);
    if (ready > 0 || (ready < 0 && errno != EINTR)) return true;
  }
  return false;
}

// In pieces for which a pipe that has room has enough, so that no write blocks.
bool put(std::FILE* file, std::string_view text) {
  static std::set<std::FILE*> abandoned;
  if (std::fflush(file) != 0) return false;
  while (!text.empty() && !abandoned.contains(file)) {
    if (!wait_for_room(file)) {
      abandoned.insert(file);
      put(stderr, notice_line("standard output is blocked, so the rest of it is dropped"));
      break;
    }
    const ssize_t count =
        write(fileno(file), text.data(), std::min<std::size_t>(text.size(), PIPE_BUF));
    if (count < 0 && errno != EINTR && errno != EAGAIN) return false;
    text.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

bool put_above_bar(std::FILE* file, std::string_view text) {
  if (!visible_bar.empty()) put(stderr, kEraseLine);
  const bool written = put(file, text);
  if (written) put(stderr, visible_bar);
  return written;
}

std::string minutes_and_seconds(double seconds) {
  const auto whole = static_cast<std::int64_t>(seconds);
  return fmt::format("{}:{:02}", whole / 60, whole % 60);
}

}  // namespace

void print(std::string_view text) {
  if (!put_above_bar(stdout, text)) {
    throw Error(fmt::format("cannot write to standard output: {}", std::strerror(errno)));
  }
}

void print_line(std::string_view line) { print(fmt::format("{}\n", line)); }

void print_json(const Json& object) { print_line(io::to_text(object)); }

void notice(std::string_view line) { put_above_bar(stderr, notice_line(line)); }

ProgressBar::ProgressBar(std::string label, std::int64_t total, std::int64_t done)
    : label_(std::move(label)),
      total_(std::max<std::int64_t>(total, 1)),
      first_(done),
      shown_(done) {}

ProgressBar::~ProgressBar() {
  if (!visible_bar.empty()) put(stderr, "\n");
  visible_bar.clear();
}

void ProgressBar::update(std::int64_t done, std::string_view detail) {
  const int width = terminal_width();
  const auto has_waited = [&](int milliseconds) {
    return done == total_ || Clock::now() - drawn_ > std::chrono::milliseconds(milliseconds);
  };
  const bool is_new_tenth = done * 10 / total_ > shown_ * 10 / total_;
  const bool due =
      width != 0 ? has_waited(100) : is_new_tenth && (!detail.empty() || has_waited(2000));
  if (!due) return;
  shown_ = done;
  drawn_ = Clock::now();

  std::string status = fmt::format("{}/{}  {}", done, total_, timing(done));
  if (!detail.empty()) status += fmt::format("  {}", detail);
  if (width == 0) {
    put(stderr, fmt::format("{} {}\n", label_, status));
    return;
  }
  constexpr int kCells = 24;
  const std::string filled(std::clamp<std::int64_t>(done * kCells / total_, 0, kCells), '=');
  visible_bar = fmt::format("{} [{:<{}}] {}", label_, filled, kCells, status).substr(0, width - 1);
  put(stderr, fmt::format("{}{}", kEraseLine, visible_bar));
}

std::string ProgressBar::timing(std::int64_t done) const {
  const double spent = std::chrono::duration<double>(Clock::now() - started_).count();
  if (done <= first_ || done >= total_) return minutes_and_seconds(spent);
  return minutes_and_seconds(spent * (total_ - done) / (done - first_)) + " left";
}

}  // namespace octile::cli
