#pragma once

#include "octile/ops/mx/format.h"
#include "octile/runtime/functional/matmul.h"
#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

// Matrices in the microscaling formats. ops/mx says exactly what each function computes.
namespace octile {

enum class MxBlocks : std::uint8_t { along_rows, along_columns, squares };

struct MxRounding {
  MxFormat format;
  MxBlocks blocks = MxBlocks::along_rows;
  bool floor_scales = false;
  Tensor seed;  // i32 [2]; if it is given, rounding is stochastic
  std::int32_t stream = 0;
};

// A BF16 matrix that has only values of the format, with an inverse scale if that has a tensor
// scale.
QuantizedTensor round_to_mx(const Context& context, const Tensor& x, const MxRounding& rounding);

struct MxCodes {
  Tensor codes, scales;                // u8
  Tensor tensor_scale, inverse_scale;  // f32 [1], if the format has one
};
MxCodes encode_mx(const Context& context, const Tensor& x, const MxRounding& rounding);

// Pads the rows to a multiple of 16.
Tensor hadamard_transform(const Context& context, const Tensor& x);

// An FP4 matrix as the GEMM reads it. A tensor scale is left to the product's epilogue.
struct PackedMatrix {
  MxFormat format;
  Tensor words, scales;
  std::int64_t columns = 0;
  bool is_invariant = false;  // as in QuantizedTensor
};

PackedMatrix empty_packed(const Context& context, const MxFormat& format, std::int64_t rows,
                          std::int64_t columns);
// Takes those of blocks along rows.
void pack(const Context& context, const Tensor& codes, const Tensor& scales,
          const PackedMatrix& to);

// As in matmul.h, for a BF16 `x`. On a GPU this needs compute capability 8.0.
void linear_forward(const Context& context, const QuantizedTensor& x, const PackedMatrix& weight,
                    const Epilogue& epilogue, const Destination& y, const Groups& groups = {});

}  // namespace octile
