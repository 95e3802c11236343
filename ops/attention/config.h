#pragma once

#include <string>

#include "octile/compiler/ir/builder.h"
#include "octile/ops/attention/attention.h"

// Internal: what attention's kernels share.
namespace octile::ops::attention {

struct Config {
  int queries, keys;  // in a block
  int consumers = 1;
  int stages = 1;
  int job_stages = 1;        // of the tiles that a job keeps throughout
  bool take_turns = false;   // one consumer's softmax overlaps another's products
  bool paired = false;       // a long causal job and a short one go to the same program
  bool whole_heads = false;  // all of a head's jobs go to one program, which fixes their order

  [[nodiscard]] std::string name() const;
};

void validate_heads(int heads, int group, int head_size);

// The head size as tiles have it. The columns beyond the true one read as zero.
int tile_width(const AttentionShape& shape);
float softmax_scale(const AttentionShape& shape);
// Turns a score into a base-2 exponent.
float exponent_scale(const AttentionShape& shape);
// How much of a result leaves at a time: on Hopper, what the shared memory left over can stage.
ir::Shape result_panel(const AttentionShape& shape, int rows, const Target& target);
ir::Builder::Extents head_extents(const AttentionShape& shape);

// Which keys each query sees.
class Mask {
 public:
  Mask(ir::Builder& k, const AttentionShape& shape, const ir::Global& keys);

  // How many keys of a sequence are real.
  [[nodiscard]] ir::Value length(ir::Value batch) const;
  // `query` and `key` are positions: a column of one and a row of the other.
  [[nodiscard]] ir::Value apply(ir::Value scores, ir::Value query, ir::Value key,
                                ir::Value length) const;

 private:
  bool causal_;
  ir::Global keys_;
  std::optional<ir::Global> lengths_;
};

Plan build_forward(const AttentionForward& problem, const Config& config, const Target& target);
Plan build_backward(const AttentionShape& shape, const Config& config, const Target& target);

}  // namespace octile::ops::attention
