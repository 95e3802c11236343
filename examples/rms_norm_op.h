#pragma once

#include <vector>

#include "octile/runtime/tensor/context.h"

// Writes `y` = RMSNorm(`x`) * `gain` * `scale`. PyTorch can call any function of this form.
extern "C" void rms_norm(const octile::Context& context,
                         const std::vector<octile::Named>& arguments);
