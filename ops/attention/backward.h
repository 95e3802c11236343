#pragma once

#include <memory>

#include "octile/compiler/schedule/pipeline.h"
#include "octile/ops/attention/foreign_rows.h"
#include "octile/ops/attention/query_order.h"
#include "octile/ops/attention/softmax_gradient.h"

// Internal: how the backward kernel and its mainloops meet.
namespace octile::ops::attention {

// The kernel as far as it is the same for every mainloop.
struct Backward {
  using Pipeline = schedule::Pipeline<KeyTile>;

  Backward(const AttentionShape& shape, const Config& chosen, const Target& device);

  // What a step takes from a tensor of the queries' heads, or from one with a number for each.
  [[nodiscard]] Pipeline::Source each_step(const ir::Global& tensor) const;

  const AttentionShape& p;
  const Config& config;
  const Target& target;
  const int width;

  ir::Builder k;
  const ir::Global q, key, v, d_o, lse, delta, d_q_sum, d_k, d_v;
  const Layout layout;
  const Visibility visibility;
  const SoftmaxGradient softmax;
  const std::optional<DropoutMask> dropout;
  const QueryOrder order;
  Pipeline pipeline;
};

// A consumer's part of a matrix.
struct Part {
  ir::Value row, column;
  ir::Shape shape;

  Part(ir::Value consumer, int consumers, ir::Shape whole, int divided_axis);
  [[nodiscard]] ir::SharedTile of(const ir::SharedTile& whole) const;
};

// What stays the same while the queries go by.
struct Pass {
  ir::Value consumer;
  const RowEraser& eraser;
  ir::SharedTile keys, values;
  ir::Value column;  // the first of the consumer's gradients
  ir::Variable d_keys, d_values;
};

// How the five products of a step, and the arithmetic between them, are scheduled. A mainloop
// declares its own streams and buffers when it is made.
class Mainloop {
 public:
  virtual ~Mainloop() = default;

  // Once, at the start of a consumer.
  virtual void enter(ir::Value /*consumer*/) {}

  virtual void begin(const Pass& /*pass*/) {}
  // Adds a block's share to all three gradients. `follows` is false in a pass's first step.
  virtual void step(const Pass& pass, const ScoreTile& block, ir::Value follows) = 0;
  virtual void end(const Pass& /*pass*/) {}
};

std::unique_ptr<Mainloop> make_mainloop(Backward& backward);

}  // namespace octile::ops::attention
