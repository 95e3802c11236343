#pragma once

#include <map>
#include <string>
#include <vector>

#include "octile/runtime/io/json_view.h"
#include "octile/runtime/models/hub_tensors.h"
#include "octile/runtime/models/scale_grid.h"

// Reads the FP8 checkpoints of compressed-tensors and of `quant_method: fp8`.
namespace octile::models {

inline constexpr const char* kQuantizationKey = "quantization_config";

struct Fp8Tensor {
  Weight codes;
  ScaleGrid grid;
  float input_scale = 0;  // what the input is divided by, if that is static
};

struct Fp8Checkpoint {
  bool quantizes_inputs = false;
  std::map<std::string, Fp8Tensor> tensors;  // by their names in HubTensors
};

// Takes the scales out of `tensors`, and leaves f32 values there in place of the codes. Rejects by
// name any other kind of quantisation.
Fp8Checkpoint dequantize(HubTensors& tensors, const io::JsonView& quantization_config);

}  // namespace octile::models
