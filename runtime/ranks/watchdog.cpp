#include "octile/runtime/ranks/watchdog.h"

#include <chrono>
#include <cstdlib>
#include <future>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"

namespace octile::ranks {
namespace {

constexpr std::chrono::milliseconds kBetweenPolls(100);
constexpr std::chrono::seconds kTimeToUnwind(5);

}  // namespace

Watchdog::Watchdog(FindFailure find_failure, std::function<void()> abort)
    : find_failure_(std::move(find_failure)),
      abort_(std::move(abort)),
      thread_([this] { watch(); }) {}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  wake_.notify_one();
  thread_.join();
  if (!failure_) abort_();
}

void Watchdog::check() {
  const std::scoped_lock lock(mutex_);
  if (has_failed()) throw Error(*failure_);
}

bool Watchdog::has_failed() {
  if (!failure_) failure_ = find_failure_();
  return failure_.has_value();
}

void Watchdog::watch() {
  const auto is_closing = [this] { return is_closing_; };
  std::unique_lock lock(mutex_);
  while (!is_closing_ && !has_failed()) wake_.wait_for(lock, kBetweenPolls, is_closing);
  if (!failure_) return;

  // The abort itself waits for any graph that has captured NCCL's kernels to be destroyed.
  const std::future<void> aborted = std::async(std::launch::async, abort_);
  const auto deadline = std::chrono::steady_clock::now() + kTimeToUnwind;
  if (wake_.wait_until(lock, deadline, is_closing) &&
      aborted.wait_until(deadline) == std::future_status::ready) {
    return;
  }
  print_notice("error: " + *failure_);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace octile::ranks
