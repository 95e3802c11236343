#include "octile/runtime/nn/inference_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/reductions.h"
#include "octile/runtime/nn/inference_linear.h"
#include "octile/runtime/nn/layer.h"

namespace octile {
namespace {

void cast_weight(const Context& context, const Tensor& from, const QuantizedTensor& to) {
  if (from.element() == to.element() && from.stride(0) == to.data.stride(0)) {
    return context.stream().copy(to.data.data(), from.data(), from.span_bytes());
  }
  if (!to.granularity.is_per_tensor())
    return block_cast(context, from, {to, {.non_finite = context.empty(i32, {1})}, f32});
  Destination destination{{as_matrix(to.data), {}, to.inverse_scale}};
  if (is_fp8(to.element())) {
    const auto [amax, scale] = current_scale(context, from, to.element());
    destination.cast = {scale, amax, context.empty(i32, {1})};
  }
  cast(context, as_matrix(from), destination);
}

void round_weight(const Context& context, const Tensor& from, const HeldWeight& to) {
  const MxRounding rounding{to.rounding};
  if (to.dense.data)
    return cast_weight(context, round_to_mx(context, from, rounding).data, to.dense);
  const MxCodes cast = encode_mx(context, from, rounding);
  pack(context, cast.codes, cast.scales, to.packed);
  if (!cast.tensor_scale) return;
  const float inverse = 1 / context.read_floats(cast.tensor_scale).front();
  context.write(to.channel_scales, std::vector(to.channel_scales.size(), inverse));
}

// Nothing writes a weight during a pass, which Transformer starts by ending any overlap.
HeldWeight as_invariant(HeldWeight weight) {
  weight.dense.is_invariant = weight.sparse.is_invariant = weight.packed.is_invariant = true;
  return weight;
}

}  // namespace

void HeldWeight::set(const Context& context, const Tensor& value) const {
  require(std::ranges::equal(value.extents(), source->extents),
          "the parameter '{}' is [{}], not [{}]", source->name, fmt::join(source->extents, ", "),
          fmt::join(value.extents(), ", "));
  require(is_float(value.element()) && !is_fp8(value.element()),
          "the parameter '{}' must be given in f32, f16 or bf16, not {}", source->name,
          name_of(value.element()));
  if (rounding) return round_weight(context, value, *this);
  if (channel_scales) context.write(channel_scales, std::vector(channel_scales.size(), 1.0F));
  if (dense.data) return cast_weight(context, value, dense);
  // Pruning comes first, since the cast would make ties of magnitudes that differ.
  SparseMatrix wide = sparse;
  wide.values = context.empty(value.element(), {sparse.values.extent(0), sparse.values.extent(1)});
  compress_sparse(context, value, wide);
  cast_weight(context, wide.values, {sparse.values, {}, sparse.inverse_scale});
}

std::vector<NamedTensor> HeldWeight::state() const {
  std::vector<NamedTensor> parts = {
      {name, dense.data},
      {name, sparse.values},
      {name, packed.words},
      {name + "_block_scales", packed.scales},
      {name + "_positions", sparse.positions},
      {name + "_inverse_scale", dense.data ? dense.inverse_scale : sparse.inverse_scale},
      {name + "_channel_scales", channel_scales}};
  std::erase_if(parts, [](const NamedTensor& part) { return !part.tensor; });
  return parts;
}

InferenceWeights::InferenceWeights(const Context& context, InferenceOptions options,
                                   std::vector<std::string> sparse,
                                   std::vector<std::string> rounded)
    : options(std::move(options)),
      unread{.amax = context.zeros(f32, {1}), .non_finite = context.zeros(i32, {1})},
      context_(&context),
      sparse_(std::move(sparse)),
      rounded_(std::move(rounded)) {
  require(this->options.weight_format.empty() || this->options.precision == Precision::bf16,
          "weights in {} need bf16 precision, which a GPU has from compute capability 8.0 on",
          this->options.weight_format);
}

std::shared_ptr<const LinearWeight> InferenceWeights::make(const Scope& scope,
                                                           const Request& request) {
  const std::string name = scope.name() + ".weight";
  const DType format = scope.uses_fp8() ? e4m3 : scope.activation();
  const bool is_sparse = std::ranges::count(sparse_, scope.name()) > 0;
  require(request.groups == 1 || !is_sparse, "{} is a stack of experts, which cannot be held 2:4",
          scope.name());
  if (std::ranges::count(rounded_, scope.name()) > 0) {
    require(!is_sparse, "{} cannot be both 2:4 and in {}", scope.name(), options.weight_format);
    const HeldLinear& linear =
        linears.emplace_back(HeldLinear{scope.name(), &hold_rounded(name, request)});
    return std::make_shared<InferenceLinear>(*this, linear, request.groups);
  }

  // A tied head reads the embedding itself, unless it needs it in another form.
  const HeldWeight* table = request.weight.name != name ? &hold_value(request.weight) : nullptr;
  const bool reads_table = table != nullptr && table->element == format && !is_sparse;
  HeldLinear linear{scope.name(),
                    reads_table ? table : &hold(name, request.weight, format, is_sparse)};
  if (is_fp8(format)) {
    if (const auto found = options.weight_scaling.find(linear.name);
        found != options.weight_scaling.end()) {
      add_scales(weights.back(), found->second, request.groups);
    }
    linear.input = {context_->empty(f32, {1}), context_->zeros(f32, {1}), unread.non_finite};
  }
  return std::make_shared<InferenceLinear>(*this, linears.emplace_back(linear), request.groups);
}

void InferenceWeights::hold_rest(Parameters& parameters) {
  std::set<const Parameter*> held;
  for (const HeldWeight& weight : weights) held.insert(weight.source);
  for (Parameter& parameter : parameters) {
    if (!held.contains(&parameter)) hold_value(parameter);
  }
  context_ = nullptr;
}

const HeldWeight& InferenceWeights::hold(std::string name, const Parameter& source, DType element,
                                         bool is_sparse) {
  HeldWeight weight{std::move(name), &source, element};
  const Tensor inverse_scale = is_fp8(element) ? context_->empty(f32, {1}) : Tensor();
  if (is_sparse) {
    weight.sparse = empty_sparse(*context_, element, source.extents[0], source.extents[1]);
    weight.sparse.inverse_scale = inverse_scale;
  } else {
    weight.dense = {context_->empty(element, source.extents), {}, inverse_scale};
  }
  return weights.emplace_back(as_invariant(std::move(weight)));
}

const HeldWeight& InferenceWeights::hold_rounded(std::string name, const Request& request) {
  const std::vector<std::int64_t>& extents = request.weight.extents;
  const MxFormat format = MxFormat::parse(options.weight_format);
  HeldWeight weight{
      .name = std::move(name), .source = &request.weight, .element = bf16, .rounding = format};
  if (format.is_fp4()) {
    // Each expert's scales must start on a 16-byte boundary.
    require(request.groups == 1 || extents[0] / request.groups % 4 == 0,
            "in {} the experts of {} need a multiple of 4 outputs", format.name, weight.name);
    weight.packed = empty_packed(*context_, format, extents[0], extents[1]);
  } else {
    weight.dense = {context_->empty(bf16, extents)};
  }
  if (format.has_tensor_scale()) weight.channel_scales = context_->empty(f32, {extents[0]});
  return weights.emplace_back(as_invariant(std::move(weight)));
}

void InferenceWeights::add_scales(HeldWeight& weight, WeightScaling scaling, int groups) const {
  if (scaling == WeightScaling::tensor) return;
  require(static_cast<bool>(weight.dense.data), "{} is held 2:4, so it can have only one scale",
          weight.name);
  if (scaling == WeightScaling::channel) {
    weight.channel_scales = context_->empty(f32, {weight.dense.rows()});
    return;
  }
  require(scaling == WeightScaling::block || groups == 1,
          "{} is a stack of experts, which cannot have 1x128 blocks", weight.name);
  weight.dense.granularity = scaling == WeightScaling::block ? k128x128 : k1x128;
  allocate_block_scales(*context_, weight.dense, groups);
}

// Tables are in the activation type, and gains and biases in f32.
const HeldWeight& InferenceWeights::hold_value(Parameter& parameter) {
  parameter.element = parameter.is_matrix() ? activation_type(options.precision) : f32;
  const HeldWeight& weight = hold(parameter.name, parameter, parameter.element);
  parameter.value = weight.dense.data;
  return weight;
}

}  // namespace octile
