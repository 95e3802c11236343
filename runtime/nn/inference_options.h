#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "octile/runtime/nn/precision.h"
#include "octile/runtime/tensor/tensor.h"

namespace octile {

// What shares a scale in an FP8 weight: all of it, a row, 128 by 128 elements, or 1 by 128.
enum class WeightScaling : std::uint8_t { tensor, channel, block, group };

// How an inference-only model holds its weights, and computes.
struct InferenceOptions {
  Precision precision = Precision::fp8;
  std::vector<std::string> keep_bf16;  // as in TrainingOptions
  bool fp8_head = false;
  std::vector<std::string> sparse;  // patterns too, for the Linears that are held 2:4
  // FP8 Linears cast their inputs by their own `input_scale`, and not by each input's amax.
  bool calibrated = false;
  bool fp8_attention = false;  // over whole sequences; the KV cache and decoding stay in BF16
  // For the dense FP8 Linears, by name, that have more scales than one.
  std::map<std::string, WeightScaling> weight_scaling;
  // With BF16 precision: a microscaling format, such as "nvfp4", for the blocks' Linears but those
  // of `keep_bf16`. Weights of 4 bits stay so, and the others are rounded and held in BF16.
  std::string weight_format;
};

// Is shown a Linear's name and its input.
using InputObserver = std::function<void(const std::string&, const Tensor&)>;

}  // namespace octile
