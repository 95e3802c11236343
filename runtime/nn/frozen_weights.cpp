#include "octile/runtime/nn/frozen_weights.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/reductions.h"
#include "octile/runtime/nn/layer_name.h"

namespace octile {
namespace {

void convert(const Context& context, const Tensor& from, const QuantizedTensor& to) {
  if (from.element() == to.element() && from.stride(0) == to.data.stride(0)) {
    return context.stream().copy(to.data.data(), from.data(), from.span_bytes());
  }
  Destination destination{{as_matrix(to.data), {}, to.inverse_scale}};
  if (is_fp8(to.element())) {
    const auto [amax, scale] = current_scale(context, from, to.element());
    destination.cast = {scale, amax, context.empty(i32, {1})};
  }
  cast(context, as_matrix(from), destination);
}

}  // namespace

void FrozenWeight::set(const Context& context, const Tensor& value) {
  require(std::ranges::equal(value.extents(), source.extents),
          "the parameter '{}' is [{}], not [{}]", source.name, fmt::join(source.extents, ", "),
          fmt::join(value.extents(), ", "));
  require(is_float(value.element()) && !is_fp8(value.element()),
          "the parameter '{}' must be given in f32, f16 or bf16, not {}", source.name,
          name_of(value.element()));
  if (dense.data) return convert(context, value, dense);
  // Pruning comes first, since the cast would make ties of magnitudes that differ.
  SparseMatrix wide = sparse;
  wide.values = context.empty(value.element(), {sparse.values.extent(0), sparse.values.extent(1)});
  compress_sparse(context, value, wide);
  convert(context, wide.values, {sparse.values, {}, sparse.inverse_scale});
}

std::vector<NamedTensor> FrozenWeight::state() const {
  std::vector<NamedTensor> parts = {
      {name, dense.data ? dense.data : sparse.values},
      {name + "_positions", sparse.positions},
      {name + "_inverse_scale", dense.data ? dense.inverse_scale : sparse.inverse_scale}};
  std::erase_if(parts, [](const NamedTensor& part) { return !part.tensor; });
  return parts;
}

FrozenScope FrozenScope::operator/(std::string_view name) const {
  FrozenScope part = *this;
  part.name_ = qualified(name_, name);
  return part;
}

FrozenScope FrozenScope::without_fp8() const {
  FrozenScope result = *this;
  result.allows_fp8_ = false;
  return result;
}

FrozenScope FrozenScope::plain() const {
  FrozenScope result = without_fp8();
  result.allows_sparsity_ = false;
  return result;
}

Tensor FrozenScope::vector(std::string_view name, int size) const {
  return add(name, {qualified(name_, name), {size}}, f32).dense.data;
}

Prologue FrozenScope::norm(int width) const {
  return {vector("weight", width), style_.rms_norm ? Tensor() : vector("bias", width),
          style_.norm_epsilon};
}

const FrozenWeight& FrozenScope::table(int rows, int columns) const {
  return add("weight", {qualified(name_, "weight"), {rows, columns}}, activation());
}

const FrozenInput& FrozenScope::linear(int rows, int columns) const {
  return add_linear(
      add("weight", {qualified(name_, "weight"), {rows, columns}}, linear_format(), is_sparse()));
}

const FrozenInput& FrozenScope::linear(const FrozenWeight& table) const {
  if (linear_format() == table.element && !is_sparse()) return add_linear(table);
  return add_linear(add("weight", table.source, linear_format(), is_sparse()));
}

DType FrozenScope::linear_format() const {
  const InferenceOptions& options = owner_->options;
  return allows_fp8_ && options.precision == Precision::fp8 &&
                 !any_pattern_covers(options.keep_bf16, name_)
             ? e4m3
             : activation();
}

bool FrozenScope::is_sparse() const {
  return allows_sparsity_ && any_pattern_covers(owner_->options.sparse, name_);
}

const FrozenWeight& FrozenScope::add(std::string_view name, ParameterShape source, DType element,
                                     bool sparse) const {
  FrozenWeight weight{qualified(name_, name), std::move(source), element};
  const std::vector<std::int64_t>& extents = weight.source.extents;
  const Tensor inverse_scale = is_fp8(element) ? context_->empty(f32, {1}) : Tensor();
  if (sparse) {
    weight.sparse = empty_sparse(*context_, element, extents[0], extents[1]);
    weight.sparse.inverse_scale = inverse_scale;
  } else {
    weight.dense = {context_->empty(element, extents), {}, inverse_scale};
  }
  return owner_->weights.emplace_back(std::move(weight));
}

const FrozenInput& FrozenScope::add_linear(const FrozenWeight& weight) const {
  CastState cast;
  Tensor ones;
  if (is_fp8(weight.element)) {
    cast = {context_->empty(f32, {1}), context_->zeros(f32, {1}), owner_->unread.non_finite};
    const std::vector<std::int64_t>& extents = weight.source.extents;
    ones = context_->empty(
        e4m3, {ceil_div(extents[0], ops::kScaleBlock), ceil_div(extents[1], ops::kScaleBlock)});
    context_->write(ones, std::vector<float>(ones.size(), 1));
  }
  return owner_->linears.emplace_back(FrozenInput{name_, &weight, cast, ones});
}

}  // namespace octile
