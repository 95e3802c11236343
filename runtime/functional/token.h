#pragma once

#include <optional>

#include "octile/ops/activation.h"
#include "octile/runtime/functional/attention.h"

// Functions on the one token of a decoding step. An FP8 result whose Destination has no scale is
// scaled from its own amax, by the same kernel. Nothing is recorded.
namespace octile {

// What a matrix goes through on its way into a Linear, if anything.
struct Prologue {
  Tensor gain, bias;  // of a LayerNorm, or with no bias of an RMSNorm
  float epsilon = 0;
  std::optional<ops::Activation> activation;

  explicit operator bool() const { return gain || activation; }
};

// If `y` has 1x128 blocks that fill its rows, there may be any number of tokens. The norm's
// vectors are read early, so a Stream::end_overlap() must follow any kernel that writes them.
void token_operand(const Context& context, const Tensor& x, const Prologue& prologue,
                   const Destination& y);

}  // namespace octile
