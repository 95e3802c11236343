#pragma once

#include <optional>

#include "octile/runtime/nn/block_spec.h"
#include "octile/runtime/nn/layer_norm.h"

namespace octile {

// x + scale * dropout(post_norm(branch)), for a sublayer whose last product cannot add x itself. In
// the usual block it can, and this passes on what the sublayer gives.
class Residual {
 public:
  using Saved = LayerNorm::Saved;

  Residual(const Scope& scope, int width, const ResidualSpec& spec, DropoutOptions dropout = {});

  static bool is_left_to_sublayer(const ResidualSpec& spec, const DropoutOptions& dropout = {}) {
    return !spec.post_norm && spec.scale == 1 && !dropout;
  }

  [[nodiscard]] Forward<Saved> forward(const Context& context, const Tensor& x,
                                       Tensor branch) const;
  // The gradient of the sublayer's output.
  [[nodiscard]] Tensor backward(const Context& context, const Saved& saved, Tensor d_y) const;

 private:
  std::optional<LayerNorm> norm_;
  float scale_;
  DropoutOptions dropout_;
};

}  // namespace octile
