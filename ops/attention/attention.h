#pragma once

#include "octile/ops/example.h"
#include "octile/ops/plan.h"

namespace octile::ops {

// Softmax attention, with no length-squared buffer. Tensors are
// [batch, heads, length, head_size] with any strides, so they can be views of one projection.
struct AttentionShape {
  int batch = 1, heads = 1, length = 1;  // only guide the choice of a candidate
  int head_size = 64;                    // a multiple of 8, up to 128
  int group = 1;                         // query heads for each key and value head
  bool causal = true;
  bool padded = false;  // takes `lengths`, i32 [batch]: keys from there on are masked
  DType element = bf16;
  float scale = 0;       // of the scores; 0 stands for 1 / sqrt(head_size)
  bool dropout = false;  // of the weights, by a DropoutMask with a sheet for each head

  void fields(auto&& f) {
    f("batch", batch), f("heads", heads), f("length", length), f("head_size", head_size);
    f("group", group), f("causal", causal), f("padded", padded), f("element", element);
    f("scale", scale), f("dropout", dropout);
  }
};

// Reads `q`, `k` and `v`. Writes `o`, and `log_sum`, f32 [batch, heads, length]: the base-2
// logarithm of each softmax's denominator.
struct AttentionForward : AttentionShape {
  static constexpr std::string_view kName = "attention_forward";

  // Also writes `o` in FP8 as `y`, under the ScalingSlot "y". Needs a head size that 16 divides.
  bool quantize = false;
  DType format = e4m3;
  bool transposed_copy = false;  // and as `y_transposed` [batch, heads, head_size, length]

  // `q`, `k` and, in place of `v`, `v_transposed` [batch, heads, head_size, length] are E4M3, with
  // `q_inverse_scale` and so on, f32 [1]. The softmax is in f32, and its weights become E4M3 too.
  bool fp8_operands = false;

  void fields(auto&& f) {
    AttentionShape::fields(f);
    f("quantize", quantize), f("format", format), f("transposed_copy", transposed_copy);
    f("fp8_operands", fp8_operands);
  }
};

// Reads `q`, `k`, `v`, `o`, `log_sum` and `d_o`. Writes `d_q`, `d_k` and `d_v`.
struct AttentionBackward : AttentionShape {
  static constexpr std::string_view kName = "attention_backward";

  bool deterministic = false;  // sums `d_q` in a fixed order on a GPU too, which is slower

  void fields(auto&& f) {
    AttentionShape::fields(f);
    f("deterministic", deterministic);
  }
};

std::vector<Candidate> candidates(const AttentionForward& problem, const Target& target);
std::vector<Candidate> candidates(const AttentionBackward& problem, const Target& target);
Example<AttentionForward> example(const AttentionForward& problem);
Example<AttentionBackward> example(const AttentionBackward& problem);
ExampleData example_data(const AttentionShape& problem, std::string_view name,
                         const TensorLookup& tensor);

}  // namespace octile::ops
