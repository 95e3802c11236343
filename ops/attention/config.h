#pragma once

#include <string>

#include "octile/ops/attention/attention.h"

// Internal: what attention's kernels share.
namespace octile::ops::attention {

struct Config {
  int queries, keys;  // in a block
  int consumers = 1;
  int stages = 1;
  int kept_stages = 1;     // of the tiles that a work tile keeps throughout
  bool ping_pong = false;  // one consumer's softmax overlaps another's products

  // The two ways in which the backward pass fits a wide head's gradients into registers.
  int passes = 1;              // over the queries, each for a part of the head
  bool split_columns = false;  // consumers divide the head, not the keys

  bool converges = false;  // programs meet the same queries at the same time: see QueryOrder

  // For the tile scheduler.
  bool paired = false;  // a long causal work tile and a short one go to the same program
  bool whole_heads =
      false;                // all of a head's work tiles go to one program, which fixes their order
  bool persistent = false;  // for a ragged batch: one program for each multiprocessor
  // Backward work tiles that share a block of keys, each with its own part of the group of heads.
  int splits = 1;

  [[nodiscard]] std::string name() const;
};

void validate_heads(int heads, int group, int head_size);
void validate_scores(int window, float scale, float soft_cap);

// The head size as tiles have it. The columns beyond the true one read as zero.
int tile_width(const AttentionShape& shape);
float softmax_scale(const AttentionShape& shape);
// Turns a score into a base-2 exponent.
float exponent_scale(const AttentionShape& shape);
// How much of a result leaves at a time: on Hopper, what the shared memory left over can stage.
ir::Shape result_panel(const AttentionShape& shape, int rows, const Target& target);

Plan build_forward(const AttentionForward& problem, const Config& config, const Target& target);
Plan build_backward(const AttentionBackward& shape, const Config& config, const Target& target);
// The main kernel of the latter.
ir::Kernel backward_kernel(const AttentionShape& shape, const Config& config, const Target& target);

}  // namespace octile::ops::attention
