#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "octile/compiler/ir/analysis.h"
#include "octile/compiler/ir/target.h"

// Finds the accesses through pointers that can move vectors. Internal.
namespace octile::ir {

inline constexpr int kVectorBytes = 16;  // of the widest load or store

// How a tile's elements go along one axis. Each number is a power of two. A run of n elements
// starts at a place that n divides, and the tile's edge may cut the last one short.
struct AxisInfo {
  static constexpr int kEndless = 1 << 30;

  int contiguous = 1;  // in runs of this length, each is the one before plus 1, which may wrap
  int constant = 1;    // in runs of this length, all are the same
  int divisor = 1;     // of the first element of each contiguous run

  // What divides the first element of each run of `length`.
  [[nodiscard]] int divisor_at(int length) const {
    return length >= contiguous ? divisor : std::min(divisor, length);
  }
  // Contiguous runs of this length start at a multiple of it, and so do not wrap.
  [[nodiscard]] int aligned() const { return std::min(contiguous, divisor); }

  bool operator==(const AxisInfo&) const = default;
};

// Whether an access goes through a pointer, with an offset for each element.
inline bool has_tile_of_pointers(const Kernel& kernel, const Access& access) {
  return kernel.parameters[access.tensor].is_pointer() &&
         !kernel.values[access.indices[0]].shape.is_scalar();
}

// Whether it is an atomic through pointers that the target can make on whole vectors.
bool adds_vectors(const Kernel& kernel, const Operation& operation, const Target& target);

// What holds for a verified kernel's values in every program and every turn of a loop, whatever its
// arguments are. So a kernel shows that a scalar is a multiple of 16 by using `n & -16`.
//
// Division truncates, so the runs of `x / n` and `x % n` are known only if `x` cannot be negative.
class Contiguity {
 public:
  Contiguity(const Kernel& kernel, const Facts& facts);

  // An axis of size 1 is endlessly constant, so this describes the value's broadcasts too.
  [[nodiscard]] const AxisInfo& along(ValueId id, int axis) const { return values_[id].axes[axis]; }
  // A power of two that divides every element of an integer.
  [[nodiscard]] int divisor(ValueId id) const { return values_[id].divisor(); }

  // For an access through a pointer: runs of this length along `axis` are neighbours in memory,
  // are aligned to their size, which is 16 bytes at most, and have one value of the mask.
  [[nodiscard]] int vector_length(const Access& access, int axis) const;
  // The axis along which it most likely walks through memory, aligned or not. This is a guess.
  [[nodiscard]] int memory_axis(const Access& access) const;

 private:
  static constexpr std::int64_t kMayBeNegative = -1;

  struct Pattern {
    std::array<AxisInfo, 2> axes;
    std::int64_t largest = kMayBeNegative;
    std::array<bool, 2> rises{};  // mostly by 1, along each axis

    [[nodiscard]] int divisor() const {
      return std::max(axes[0].divisor_at(1), axes[1].divisor_at(1));
    }
  };

  // Returns whether less is now known of a variable.
  bool learn(const Operation& operation);
  bool assign(VariableId variable, ValueId value);
  [[nodiscard]] Pattern pattern_of(const Operation& operation) const;
  [[nodiscard]] AxisInfo runs_of(const Elementwise& op, DType result, int axis) const;
  [[nodiscard]] std::int64_t largest_of(const Elementwise& op) const;
  [[nodiscard]] bool rises(const Elementwise& op, int axis) const;

  const Kernel& kernel_;
  const Facts& facts_;
  std::vector<Pattern> values_;
  std::vector<std::optional<Pattern>> variables_;  // what all their values have in common
};

}  // namespace octile::ir
