#pragma once

#include <string>
#include <vector>

#include "octile/runtime/nn/precision.h"

namespace octile {

// How an inference-only model holds its weights, and computes.
struct InferenceOptions {
  Precision precision = Precision::fp8;
  std::vector<std::string> keep_bf16;  // as in GptOptions
  bool fp8_head = false;
  std::vector<std::string> sparse;  // patterns too, for the Linears that are held 2:4
  // FP8 Linears cast their inputs by their own `input_scale`, and not by each input's amax.
  bool calibrated = false;
  bool fp8_attention = false;  // over whole sequences; the KV cache and decoding stay in BF16
};

}  // namespace octile
