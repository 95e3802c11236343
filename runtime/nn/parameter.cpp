#include "octile/runtime/nn/parameter.h"

#include <algorithm>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/random.h"

namespace octile {
namespace {

constexpr std::int64_t kPackedColumns = 256;
constexpr std::int64_t kVectorAlignment = 4;  // 16 bytes

std::int64_t count_of(const Parameter& parameter) {
  return parameter.extents[0] * (parameter.is_matrix() ? parameter.extents[1] : 1);
}

// Makes each vector a view of the matrix that this returns.
Parameter pack(const Context& context, const std::vector<Parameter*>& vectors) {
  std::int64_t size = 0;
  for (const Parameter* vector : vectors) size += round_up(count_of(*vector), kVectorAlignment);

  Parameter packed{"vectors", {ceil_div(size, kPackedColumns), kPackedColumns}};
  packed.value = context.zeros(f32, packed.extents);
  packed.gradient = context.zeros(f32, packed.extents);
  std::int64_t offset = 0;
  for (Parameter* vector : vectors) {
    vector->value = packed.value.strided({count_of(*vector)}, {1}, offset);
    vector->gradient = packed.gradient.strided({count_of(*vector)}, {1}, offset);
    offset += round_up(count_of(*vector), kVectorAlignment);
  }
  return packed;
}

}  // namespace

void WorkingCopy::allocate(const Context& context, std::int64_t rows, std::int64_t columns) {
  copy_ = quantizer_.allocate(context, use_, rows, columns);
}

void WorkingCopy::adopt(const QuantizedTensor& copy) {
  copy_ = copy;
  made_for_ = Mode::training;
}

const QuantizedTensor& WorkingCopy::get(const Context& context, Mode mode, const Tensor& value) {
  if (!is_current() && made_for_ != mode) {
    const bool is_alias = value.data() != nullptr && value.data() == copy_.data.data();
    if (!is_alias) quantizer_.quantize_weight_into(context, mode, value, copy_);
    made_for_ = mode;
  }
  return copy_;
}

void WorkingCopy::follow(const Context& context, const Tensor& value,
                         const Quantizer::Producer& change) {
  if (quantizer_.can_fuse()) {
    quantizer_.produce_into(context, Mode::training, copy_, change);
  } else {
    change({});
    quantizer_.quantize_weight_into(context, Mode::training, value, copy_);
  }
  made_for_ = Mode::training;
}

void Parameter::set_gradient(const QuantizedTensor& to) {
  gradient = to.data;
  gradient_inverse_scale = to.inverse_scale;
}

const Tensor& Parameter::gradient_to_add_to(const Context& context) {
  if (!gradient) gradient = context.zeros(f32, extents);
  // A sum in a narrow type would lose much of what a late micro-batch adds.
  if (gradient.element() != f32) set_gradient({dequantize(context, quantized_gradient())});
  return gradient;
}

void Parameter::store(const Context& context, const std::function<void(const Tensor&)>& write) {
  const Tensor given =
      value && !master_rows ? value : context.empty(master_rows ? f32 : element, extents);
  write(given);
  if (master_rows) {
    cast(context, given, into(value));
    const std::int64_t rows = master_rows.extent(0);
    if (rows > 0) cast(context, given.slice(0, first_master_row, rows), into(master_rows));
  }
  if (!working_copy) return;
  working_copy->invalidate();
  if (is_constant) working_copy->get(context, Mode::training, given);
}

Parameter& Parameters::add(Parameter parameter) {
  require(std::ranges::all_of(parameter.extents, [](std::int64_t extent) { return extent > 0; }),
          "the parameter '{}' would be empty", parameter.name);
  return parameters_.emplace_back(std::move(parameter));
}

void Parameters::allocate(const Context& context) {
  std::vector<Parameter*> vectors;
  for (Parameter& parameter : parameters_) {
    if (!parameter.is_matrix()) vectors.push_back(&parameter);
  }
  if (std::ranges::none_of(vectors, [](Parameter* vector) { return bool{vector->value}; })) {
    packed_vectors_ = pack(context, vectors);
    packed_vectors_.frozen =
        !vectors.empty() && std::ranges::all_of(vectors, &Parameter::is_constant);
  }
  for (Parameter& parameter : parameters_) {
    const bool makes_value = parameter.has_value && !parameter.value;
    if (makes_value) parameter.value = context.empty(parameter.element, parameter.extents);
    if (!parameter.working_copy) continue;
    if (makes_value && parameter.element == parameter.working_copy->quantizer().format()) {
      parameter.working_copy->alias(parameter.value);
    } else {
      parameter.working_copy->allocate(context, parameter.extents[0], parameter.extents[1]);
    }
  }
}

void Parameters::initialize(const Context& context, std::uint64_t seed, bool constants_too) {
  std::int64_t drawn = 0;
  for (Parameter& parameter : parameters_) {
    const NormalDraws draws{parameter.mean, parameter.deviation, seed, drawn};
    drawn += count_of(parameter);
    if (parameter.is_constant && !constants_too) continue;
    parameter.store(context, [&](const Tensor& to) { fill_random(context, to, draws); });
  }
}

void Parameters::changed() {
  for (Parameter& parameter : parameters_) {
    if (parameter.working_copy && !parameter.is_constant) parameter.working_copy->invalidate();
  }
}

void Parameters::clear_gradients(const Context& context) {
  const Tensor& packed = packed_vectors_.gradient;
  for (Parameter& parameter : parameters_) {
    if (parameter.is_matrix() || !packed) parameter.set_gradient({});
  }
  if (packed) context.stream().zero(packed.data(), packed.span_bytes());
}

Parameter& Parameters::at(std::string_view name) {
  const auto found = std::ranges::find(parameters_, name, &Parameter::name);
  require(found != parameters_.end(), "there is no parameter '{}'", name);
  return *found;
}

std::int64_t Parameters::element_count() const {
  std::int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += count_of(parameter);
  return count;
}

std::vector<ParameterShape> Parameters::shapes() const {
  std::vector<ParameterShape> all;
  all.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) all.push_back({parameter.name, parameter.extents});
  return all;
}

std::vector<NamedTensor> Parameters::state() const {
  std::vector<NamedTensor> values;
  values.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) {
    if (!parameter.is_constant) values.push_back({parameter.name, parameter.value});
  }
  return values;
}

}  // namespace octile
