#include "octile/ops/gemm/epilogue.h"

#include "octile/compiler/ir/functions.h"
#include "octile/ops/activation.h"
#include "octile/ops/gemm/group_axis.h"
#include "octile/ops/scaling_slot.h"

namespace octile::ops::gemm {

using namespace ir;

namespace {

using Step = Epilogue::Step;

// Rows past the end of `c` hold the bias, not zero, and must not reach a statistic.
Value without_overhang(Value tile, const Site& site, Value rows) {
  return select(tile.builder().row_indices(tile.shape().rows) < rows - site.row, tile, 0.0F);
}

Epilogue::Part dequantize(Builder& k) {
  const Global a = k.input("a_inverse_scale", f32, {1});
  const Global b = k.input("b_inverse_scale", f32, {1});
  return [=](Epilogue::Run& run, Shape) {
    const Value scale = a.load({0}) * b.load({0});
    run.steps.emplace_back([=](Value tile, const Site&) { return tile * scale; });
  };
}

Step dequantize_groups(Builder& k) {
  const Global a = k.input("a_inverse_scale", f32, {dynamic}, size_of(f32));
  const Global b = k.input("b_inverse_scale", f32, {dynamic}, size_of(f32));
  return [=](Value tile, const Site& site) {
    const auto own = [&](const Global& scales) {
      return scales.load({select(scales.extent(0) == 1, 0, site.group)});
    };
    return tile * (own(a) * own(b));
  };
}

Step add(int input) {
  return [=](Value tile, const Site& site) { return tile + cast(f32, site.read(input)); };
}

Step times_gelu_derivative(int input, bool as_derivative) {
  return [=](Value tile, const Site& site) {
    const Value kept = cast(f32, site.read(input));
    return tile * (as_derivative ? kept : gelu_derivative(kept));
  };
}

Step store(const Global& tensor, bool per_group, bool adds) {
  return [=](Value tile, const Site& site) {
    const Index at = in_group(per_group, site.group, {site.row, site.column});
    if (adds) {
      site.writer.add(tensor, at, tile);
    } else {
      site.writer.store(tensor, at, cast(tensor.element(), tile));
    }
    return tile;
  };
}

// The forward product has time to spare for the derivative, which shares its tanh.
Step keep(const Global& tensor, bool as_derivative) {
  return [=, write = store(tensor, false, false)](Value tile, const Site& site) {
    write(as_derivative ? gelu_derivative(tile) : tile, site);
    return tile;
  };
}

Step store_transposed(const Global& tensor) {
  return [=](Value tile, const Site& site) {
    site.writer.store(tensor, {site.column, site.row}, transpose(cast(tensor.element(), tile)));
    return tile;
  };
}

Step sum_columns(const Global& sums, const Global& c, const GemmProblem& p) {
  return [=](Value tile, const Site& site) {
    const Value terms = p.bias ? without_overhang(tile, site, c.extent(0)) : tile;
    sums.atomic(Combiner::add, in_group(p.groups_rows(), site.group, {site.column}), sum(terms, 0));
    return tile;
  };
}

Epilogue::Part scale_for_fp8(Builder& k, const Global& c) {
  const ScalingSlot slot(k, "c");
  return [=](Epilogue::Run& run, Shape shape) {
    const RunningCast to_fp8(c.builder(), slot, shape.rows);
    run.steps.emplace_back(
        [=](Value tile, const Site& site) { return to_fp8.scale(tile, c.extent(0) - site.row); });
    run.endings.emplace_back([=] { to_fp8.finish(); });
  };
}

}  // namespace

Index SideInput::origin(Value group, Value row, Value column) const {
  return per_column ? in_group(per_group, group, {column}) : Index{row, column};
}

void Epilogue::Run::apply(Value tile, const Site& site) const {
  for (const Step& step : steps) tile = step(tile, site);
  site.writer.flush();
}

void Epilogue::Run::finish() const {
  for (const auto& ending : endings) ending();
}

void Epilogue::then(const Step& step) {
  then([step](Run& run, Shape) { run.steps.push_back(step); });
}

int Epilogue::add_side_input(SideInput input) {
  side_inputs_.push_back(input);
  return static_cast<int>(side_inputs_.size()) - 1;
}

Epilogue::Run Epilogue::start(Shape tile) const {
  Run run;
  for (const Part& part : parts_) part(run, tile);
  return run;
}

Epilogue make_epilogue(Builder& k, const GemmProblem& p) {
  const Builder::Extents matrix = {dynamic, dynamic};
  const Builder::Extents per_column = with_groups(p.groups_rows(), 1);
  const Global c = k.output("c", p.output, with_groups(p.grouped_terms, 2));
  Epilogue e;
  const auto activation = [&](const char* name) {
    return e.add_side_input({k.input(name, p.activation, matrix), false});
  };

  const bool has_tensor_scales = is_fp8(p.a) && !p.block_scaled;
  if (has_tensor_scales && p.groups == 0) e.then(dequantize(k));
  if (has_tensor_scales && p.groups > 0) e.then(dequantize_groups(k));
  if (p.bias)
    e.then(add(e.add_side_input({k.input("bias", f32, per_column), true, p.groups_rows()})));
  if (p.keep_preactivation)
    e.then(keep(k.output("preactivation", p.activation, matrix), p.as_derivative));
  if (p.gelu) e.then([](Value tile, const Site&) { return gelu(tile); });
  if (p.gelu_gradient) e.then(times_gelu_derivative(activation("preactivation"), p.as_derivative));
  if (p.residual) e.then(add(activation("residual")));
  if (p.column_sums) e.then(sum_columns(k.output("column_sums", f32, per_column), c, p));
  if (is_fp8(p.output)) e.then(scale_for_fp8(k, c));
  e.then(store(c, p.grouped_terms, p.accumulate));
  if (p.transposed_copy) e.then(store_transposed(k.output("c_transposed", p.output, matrix)));
  return e;
}

int side_input_bytes(const GemmProblem& p) {
  return size_of(p.activation) * (static_cast<int>(p.gelu_gradient) + static_cast<int>(p.residual));
}

int output_bytes(const GemmProblem& p) {
  return size_of(p.output) * (p.transposed_copy ? 2 : 1) +
         (p.keep_preactivation ? size_of(p.activation) : 0);
}

}  // namespace octile::ops::gemm
