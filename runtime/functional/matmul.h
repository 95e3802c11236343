#pragma once

#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/functional/epilogue.h"
#include "octile/runtime/functional/sparse.h"
#include "octile/runtime/tensor/context.h"

// The three matrix products of a linear layer, whose weight is [outputs, inputs]. With
// `group_ends`, as ops::GemmProblem takes them, each group of tokens has a weight and a bias of its
// own, and those and their gradients are stacked along their first axis.
//
// Every epilogue suits every product. Where the GEMM cannot run a gated step itself, a cast does.
namespace octile {

// Where the groups of a forward product end, and what those rows are multiples of.
struct Groups {
  Groups() = default;
  Groups(Tensor ends, int alignment = ops::kGroupAlignment)
      : ends(std::move(ends)), alignment(alignment) {}

  Tensor ends;
  int alignment = ops::kGroupAlignment;
};

// y = x * weight^T
void linear_forward(const Context& context, const QuantizedTensor& x, const QuantizedTensor& weight,
                    const Epilogue& epilogue, const Destination& y, const Groups& groups = {});

// On a GPU this needs compute capability 8.0, and 16-bit or FP8 operands.
void linear_forward(const Context& context, const QuantizedTensor& x, const SparseMatrix& weight,
                    const Epilogue& epilogue, const Destination& y);

// How FP8 products are summed. Tensor cores keep only about 14 bits, so the slower way adds their
// sum to an FP32 one after every 128 elements of K. Block scales always need that.
enum class Accumulation : std::uint8_t { fast, promoted };

// d_x = d_y * weight
void linear_input_gradient(const Context& context, const QuantizedTensor& d_y,
                           const QuantizedTensor& weight, const Epilogue& epilogue,
                           const Destination& d_x, const Tensor& group_ends = {},
                           Accumulation accumulation = Accumulation::promoted);

// d_weight = d_y^T * x, or that much more.
void linear_weight_gradient(const Context& context, const QuantizedTensor& d_y,
                            const QuantizedTensor& x, const Destination& d_weight, bool accumulate,
                            const Tensor& group_ends = {},
                            Accumulation accumulation = Accumulation::promoted);

}  // namespace octile
