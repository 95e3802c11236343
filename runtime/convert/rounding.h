#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "octile/runtime/infer/evaluate.h"
#include "octile/runtime/models/fp4_matrix.h"
#include "octile/runtime/models/scale_grid.h"

// Calibrated rounding, as in GPTQ. A Linear's inputs move together, so the error that rounding one
// weight leaves in an output can be made up for by the weights that are rounded after it.
namespace octile::convert {

// The weights of a row make up for each other within groups of this many.
inline constexpr int kRoundingGroup = 1024;

// [inputs, kRoundingGroup]: the sum, over tokens, of each input times each one of its group.
using InputMoments = std::vector<float>;

// For each Linear in the blocks of a model that is not in FP8.
std::map<std::string, InputMoments> measure_inputs(const Context& context, InferenceModel& model,
                                                   std::span<const std::int32_t> tokens, int length,
                                                   const infer::TokenProgress& progress);

// In E4M3, with the scale and the zeros that rounding to nearest gives.
models::HostTensor round_with_feedback(const models::HostTensor& weight,
                                       const InputMoments& moments);
// The codes for the scales of `grid`.
models::HostTensor round_with_feedback(const models::HostTensor& weight,
                                       const models::ScaleGrid& grid, const InputMoments& moments);
// Other codes for the scales of `nearest`.
models::Fp4Matrix round_with_feedback(const models::HostTensor& weight, models::Fp4Matrix nearest,
                                      const InputMoments& moments);

}  // namespace octile::convert
