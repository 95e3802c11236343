#include "octile/runtime/functional/mx.h"

#include "octile/compiler/support/arithmetic.h"
#include "octile/ops/mx/cast.h"
#include "octile/ops/mx/hadamard.h"
#include "octile/ops/mx/packed.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/reductions.h"

namespace octile {
namespace {

// Without `codes`, the result has values in their place.
MxCodes cast_to_mx(const Context& context, const Tensor& x, const MxRounding& rounding,
                   bool codes) {
  const ops::MxCast problem{.columns = columns_of(x),
                            .input = x.element(),
                            .format = rounding.format,
                            .along_rows = rounding.blocks != MxBlocks::along_columns,
                            .along_columns = rounding.blocks != MxBlocks::along_rows,
                            .floor_scales = rounding.floor_scales,
                            .stochastic = static_cast<bool>(rounding.seed),
                            .codes = codes};
  MxCodes y{context.empty(codes ? u8 : bf16, {x.extent(0), x.extent(1)})};
  if (codes) {
    y.scales = context.empty(u8, {ceil_div(x.extent(0), problem.block().rows),
                                  ceil_div(x.extent(1), problem.block().columns)});
  }
  Tensor amax;
  if (rounding.format.has_tensor_scale()) {
    amax = current_scale(context, x, e4m3).amax;
    y.tensor_scale = context.empty(f32, {1});
    y.inverse_scale = context.empty(f32, {1});
  }
  std::vector<Named> arguments = {{"x", x},
                                  {"y", y.codes},
                                  {"scales", y.scales},
                                  {"amax", amax},
                                  {"tensor_scale", y.tensor_scale},
                                  {"inverse_scale", y.inverse_scale},
                                  {"seed", rounding.seed}};
  if (problem.stochastic) arguments.emplace_back("stream", rounding.stream);
  context.run(problem, arguments);
  return y;
}

}  // namespace

QuantizedTensor round_to_mx(const Context& context, const Tensor& x, const MxRounding& rounding) {
  const MxCodes values = cast_to_mx(context, x, rounding, /*codes=*/false);
  return {.data = values.codes,
          .inverse_scale = values.inverse_scale,
          .is_scaled = static_cast<bool>(values.inverse_scale)};
}

MxCodes encode_mx(const Context& context, const Tensor& x, const MxRounding& rounding) {
  return cast_to_mx(context, x, rounding, /*codes=*/true);
}

Tensor hadamard_transform(const Context& context, const Tensor& x) {
  Tensor y =
      context.empty(bf16, {round_up(x.extent(0), ops::HadamardTransform::kSize), x.extent(1)});
  context.run(ops::HadamardTransform{columns_of(x)}, {{"x", x}, {"y", y}});
  return y;
}

PackedMatrix empty_packed(const Context& context, const MxFormat& format, std::int64_t rows,
                          std::int64_t columns) {
  return {format, context.empty(u16, {rows, ops::packed_words(columns)}),
          context.empty(i32, {ops::packed_scale_words(format, columns), rows}), columns};
}

void pack(const Context& context, const Tensor& codes, const Tensor& scales,
          const PackedMatrix& to) {
  require_rows("codes", codes, to.words.extent(0));
  context.run(
      ops::PackFp4{to.format},
      {{"codes", codes}, {"scales", scales}, {"packed", to.words}, {"packed_scales", to.scales}});
}

}  // namespace octile
