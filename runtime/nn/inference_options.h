#pragma once

#include <functional>
#include <string>
#include <vector>

#include "octile/runtime/nn/precision.h"
#include "octile/runtime/tensor/tensor.h"

namespace octile {

// How an inference-only model holds its weights, and computes.
struct InferenceOptions {
  Precision precision = Precision::fp8;
  std::vector<std::string> keep_bf16;  // as in TrainingOptions
  bool fp8_head = false;
  std::vector<std::string> sparse;  // patterns too, for the Linears that are held 2:4
  // FP8 Linears cast their inputs by their own `input_scale`, and not by each input's amax.
  bool calibrated = false;
  bool fp8_attention = false;  // over whole sequences; the KV cache and decoding stay in BF16
};

// Is shown a Linear's name and its input.
using InputObserver = std::function<void(const std::string&, const Tensor&)>;

}  // namespace octile
