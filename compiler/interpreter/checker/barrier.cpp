#include "octile/compiler/interpreter/checker/barrier.h"

#include <fmt/core.h>

#include <utility>

namespace octile::interpreter {

Barrier::Barrier(std::string name, int arrivals, int timeline)
    : name_(std::move(name)), arrivals_(arrivals), timeline_(timeline) {}

void Barrier::arrive(const Evaluator& thread, const Clock& clock, int bytes) {
  if (arrived_ == arrivals_) {
    thread.fault(fmt::format(
        "early release: arrives at {}, whose phase {} has its {} arrivals and is open only for "
        "bytes; wait for that phase first",
        name_, phase_, arrivals_));
  }
  gathered_.pass(clock);
  ++arrived_;
  awaited_bytes_ += bytes;
  end_phase_if_complete();
}

Moment Barrier::credit(const Clock& clock, int bytes) {
  const Moment end{timeline_, phase_ + 1};
  gathered_.pass(clock);
  awaited_bytes_ -= bytes;
  end_phase_if_complete();
  return end;
}

const Clock& Barrier::pass(const Evaluator& thread, Moment when) {
  passages_.push_back({&thread, thread.operation().where, when});
  return released_;
}

void Barrier::end_phase_if_complete() {
  if (arrived_ < arrivals_ || awaited_bytes_ != 0) return;
  // A waiter sees only the parity, so one that came a little later would have missed its turn.
  for (const Passage& passage : passages_) {
    if (gathered_.is_after(passage.when)) continue;
    passage.thread->fault(
        passage.where,
        fmt::format("lapped barrier: phase {} of {} can end before this wait has seen it begin; "
                    "make one of its arrivals depend on the waiter",
                    phase_, name_));
  }
  passages_.clear();
  arrived_ = 0;
  gathered_.pass({timeline_, ++phase_});
  released_ = gathered_;
}

std::string Barrier::explain_wait(const Clock& clock) const {
  std::string text =
      fmt::format("{}, whose phase {} has {} of {} arrivals", name_, phase_, arrived_, arrivals_);
  if (awaited_bytes_ > 0) text += fmt::format(" and lacks {} bytes", awaited_bytes_);
  if (awaited_bytes_ < 0) text += fmt::format(" and {} bytes unannounced", -awaited_bytes_);
  const int unseen = phase_ - clock.time_on(timeline_);
  if (unseen >= 2) text += fmt::format(" (a lapped barrier: {} phases ended unseen)", unseen);
  return text;
}

}  // namespace octile::interpreter
