#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "octile/compiler/interpreter/checker/clock.h"
#include "octile/compiler/interpreter/evaluator.h"

namespace octile::interpreter {

// One operation's use of shared memory.
struct SharedUse {
  enum class Kind : std::uint8_t { load, store, async_load, bulk_load, bulk_store, mma };

  Kind kind;
  const Evaluator* thread;
  ir::Location where;
  // A copy or a product ends as late as it may: at the wait, or the barrier phase, that covers it.
  std::optional<Moment> ended;
  std::optional<Moment> fenced;  // the first FenceAsync of its thread after that
};

struct Rectangle {
  int top, left, bottom, right;

  [[nodiscard]] int area() const { return std::max(bottom - top, 0) * std::max(right - left, 0); }
  bool operator==(const Rectangle&) const = default;
};

// For each element of one stage of a shared buffer, its last write and the reads since.
class StageHistory {
 public:
  explicit StageHistory(std::string name) : name_(std::move(name)) {}

  // Faults unless `use`, which starts after `clock`, follows all that it conflicts with.
  // `needs_fence` marks a reader that sees ordinary writes only after a FenceAsync.
  void add(const std::shared_ptr<const SharedUse>& use, const Rectangle& area, const Clock& clock,
           bool needs_fence);

 private:
  struct Entry {
    Rectangle area;
    std::shared_ptr<const SharedUse> use;
  };

  void check_order(const SharedUse& earlier, const SharedUse& use, const Clock& clock) const;
  void check_fence(const SharedUse& write, const SharedUse& read, const Clock& clock) const;
  void forget(const Rectangle& area);

  std::string name_;
  std::vector<Entry> entries_;
};

}  // namespace octile::interpreter
