#pragma once

#include <algorithm>
#include <vector>

// Vector clocks. With them the checker asks whether two accesses are ordered in every
// interleaving, and not only in the one that it ran.
namespace octile::interpreter {

// A point on a timeline. A logical thread's timeline counts its operations, and a barrier's the
// phases that have ended.
struct Moment {
  int timeline;
  int time;
};

// The latest moment of each timeline that is sure to have passed.
class Clock {
 public:
  [[nodiscard]] int time_on(int timeline) const {
    return timeline < times_.size() ? times_[timeline] : 0;
  }
  [[nodiscard]] bool is_after(Moment moment) const {
    return time_on(moment.timeline) >= moment.time;
  }

  void pass(Moment moment) {
    if (moment.timeline >= times_.size()) times_.resize(moment.timeline + 1);
    times_[moment.timeline] = std::max(times_[moment.timeline], moment.time);
  }

  void pass(const Clock& other) {
    for (int line = 0; line < other.times_.size(); ++line) pass({line, other.times_[line]});
  }

 private:
  std::vector<int> times_;
};

}  // namespace octile::interpreter
