#pragma once

#include <vector>

#include "octile/runtime/tensor/context.h"

// y = RMSNorm(x) * gain * scale.
octile::ir::Kernel rms_norm_kernel(int width, octile::DType output, int warps);

// Runs that kernel as an op. PyTorch can call any function of this form.
extern "C" void rms_norm(const octile::Context& context,
                         const std::vector<octile::Named>& arguments);
