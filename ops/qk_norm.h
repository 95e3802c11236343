#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// An RMSNorm of the queries, and another of the keys, in place on rows that begin with a token's
// `query_columns` of queries and `key_columns` of keys. `q_gain` and `k_gain` are f32, and as wide
// as a group of columns that is normalised together. `epsilon` is a scalar.
struct QkNormShape {
  int query_columns = 4096, key_columns = 1024;
  int group = 128;  // a head's size; 0 for all the queries as one group, and all the keys
  DType element = bf16;

  void fields(auto&& f) {
    f("query_columns", query_columns), f("key_columns", key_columns), f("group", group);
    f("element", element);
  }
};

// Normalises `qk`.
struct QkNormForward : QkNormShape {
  static constexpr std::string_view kName = "qk_norm_forward";
  bool keep_input = false;  // first copies `qk` to `input`

  void fields(auto&& f) { QkNormShape::fields(f), f("keep_input", keep_input); }
};

// Turns `d_qk` into the gradient of `input`. Adds to `d_q_gain` and `d_k_gain` in a fixed order.
struct QkNormBackward : QkNormShape {
  static constexpr std::string_view kName = "qk_norm_backward";
};

std::vector<Candidate> candidates(const QkNormForward& problem, const Target& target);
std::vector<Candidate> candidates(const QkNormBackward& problem, const Target& target);

}  // namespace octile::ops
