#pragma once

#include <functional>
#include <optional>
#include <string>

#include "octile/compiler/ir/builder.h"
#include "octile/ops/function_id.h"

// The two functions that a caller may give attention: a mask and a score function. Both are tile
// IR, which goes into the forward, backward and decoding kernels. docs/attention.md has examples.
namespace octile::ops {

namespace attention {

// The rows of a tensor that hold a sequence's real tokens. Position 0 is at row `first`.
struct Span {
  ir::Value first, length;
};

// One sequence of a batch, as i32 scalars.
struct Sequence {
  ir::Value index;
  Span queries, keys;
};

// Where a tile of scores lies. `query` and `key` are i32 positions, a column of one and a row of
// the other, in either order. They may run past the sequence, and those results are not used.
struct Site {
  Sequence sequence;
  ir::Value head, query, key;
};

// The positions from `begin` up to, but without, `end`. One that is left out sets no limit.
struct Interval {
  std::optional<ir::Value> begin, end;
};

// Which keys each query sees. Every part is optional.
struct Mask {
  using Bounds = std::function<Interval(const Sequence&, ir::Value position)>;

  // The keys that a query may see, and the reverse: the queries that may see a key. They state one
  // relation twice, elementwise, and no limit may fall as the position rises. Kernels skip the
  // blocks outside these limits, and test no element of the blocks inside them.
  Bounds keys, queries;
  // Which of those pairs count. If there is such a test, it is made in every block that is visited.
  std::function<ir::Value(const Site&)> keeps;
};

// What both masks let through.
Mask operator&(const Mask& a, const Mask& b);

// A function's f32 result, and its derivative if that is not 1.
struct Score {
  ir::Value value;
  std::optional<ir::Value> derivative;
};

// Changes the scaled scores, ahead of the mask and the softmax.
using ScoreMod = std::function<Score(ir::Value score, const Site&)>;

// A mask or a score function as a field of a problem, which is then tuned and cached by the IR that
// the function emits.
template <class Function>
class NamedFunction {
 public:
  // Runs once for each kernel. It may declare inputs, which the op then takes by their names.
  using Definition = std::function<Function(ir::Builder&)>;

  NamedFunction() = default;
  NamedFunction(std::string name, Definition definition);
  // Only "none" can be made from text.
  static NamedFunction parse(std::string_view text);

  [[nodiscard]] FunctionId id() const { return id_; }
  explicit operator bool() const { return static_cast<bool>(id_); }
  [[nodiscard]] Function define(ir::Builder& k) const;

 private:
  std::string name_;
  Definition definition_;
  FunctionId id_;
};

}  // namespace attention

using AttentionMask = attention::NamedFunction<attention::Mask>;
using ScoreFunction = attention::NamedFunction<attention::ScoreMod>;

}  // namespace octile::ops
