#pragma once

#include <string>
#include <vector>

#include "octile/compiler/interpreter/checker/clock.h"
#include "octile/compiler/interpreter/evaluator.h"

namespace octile::interpreter {

// One mbarrier: its arrivals, bytes and phase, and what passing it proves.
class Barrier {
 public:
  Barrier(std::string name, int arrivals, int timeline);

  // `clock` is what the arriving thread, or the copy, comes after.
  void arrive(const Evaluator& thread, const Clock& clock, int bytes);
  // Returns the end of the phase that takes the bytes.
  Moment credit(const Clock& clock, int bytes);

  [[nodiscard]] bool blocks(int parity) const { return phase_ % 2 == (parity & 1); }
  // Lets a thread through, and returns what it now comes after.
  const Clock& pass(const Evaluator& thread, Moment when);

  // Why a thread with this clock is still waiting.
  [[nodiscard]] std::string explain_wait(const Clock& clock) const;

 private:
  struct Passage {
    const Evaluator* thread;
    ir::Location where;
    Moment when;
  };

  void end_phase_if_complete();

  std::string name_;
  int arrivals_, timeline_;
  int phase_ = 0;
  int arrived_ = 0;
  int awaited_bytes_ = 0;  // negative while copies are ahead of their announcement
  Clock gathered_, released_;
  std::vector<Passage> passages_;  // during this phase
};

}  // namespace octile::interpreter
