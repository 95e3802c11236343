#pragma once

#include "octile/runtime/io/json_view.h"
#include "octile/runtime/models/stored_model.h"

// The NVFP4 and MXFP4 checkpoints of compressed-tensors.
namespace octile::models {

struct Fp4Checkpoint {
  bool quantizes_inputs = false;
  std::map<std::string, Fp4Weight> tensors;  // by their names in HubTensors
};

bool is_fp4_checkpoint(const io::JsonView& quantization_config);
// Takes the codes and the scales out of `tensors`, and leaves f32 weights there in their place.
Fp4Checkpoint dequantize_fp4(HubTensors& tensors, const io::JsonView& quantization_config);
// Has the model run with the checkpoint's own codes and scales.
void adopt_fp4(StoredModel& model, const Fp4Checkpoint& checkpoint);

// The quantization_config of a checkpoint that quantises the weights of all but these Linears.
io::Json fp4_config(const MxFormat& format, const std::vector<std::string>& ignored);

}  // namespace octile::models
