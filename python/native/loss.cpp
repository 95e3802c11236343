#include "python/native/loss.h"

#include "octile/compiler/ir/functions.h"
#include "octile/ops/tiling.h"
#include "octile/runtime/nn/language_head.h"

namespace octile::python {
namespace {

struct ScaleGradient {
  static constexpr std::string_view kName = "scale_gradient";

  void fields(auto&& /*f*/) {}
};

ir::Kernel scale_kernel(const ScaleGradient& /*problem*/, const ops::Tiling& tiling) {
  using namespace ir;
  Builder k("scale_gradient", tiling.options());
  const Global gradient = k.inout("gradient", f32, {dynamic, dynamic});
  const Global given = k.input("factor", f32, {1}, size_of(f32));
  k.grid(tiling.programs);

  const Value factor = given.load({0});
  k.when(bitcast(i32, factor) != bitcast(i32, k.constant(1.0F)), [&] {
    ops::for_each_tile(gradient, tiling.tile, [&](Value row, Value column) {
      gradient.store({row, column}, gradient.load({row, column}, tiling.tile) * factor);
    });
  });
  return k.finish();
}

std::vector<ops::Candidate> candidates(const ScaleGradient& problem, const Target& target) {
  const ops::Tiling tiling{.tile = {8, 256},
                           .programs = target.is_cpu() ? 1 : 8 * target.multiprocessors};
  return ops::kernel_candidates(scale_kernel, problem, {tiling});
}

}  // namespace

void run_linear_cross_entropy(const Context& context, const Arguments& arguments, Reply& reply) {
  const Tensor &x = arguments.tensor("x"), &value = arguments.tensor("weight");
  Parameters parameters;
  ScalingState scaling;
  const Scope scope(parameters, scaling, x.element() == f32 ? Precision::fp32 : Precision::bf16);
  Parameter weight{.name = "weight",
                   .extents = {value.extent(0), value.extent(1)},
                   .value = value,
                   .frozen = arguments.flag("frozen")};
  const LanguageHead head(scope, weight,
                          {arguments.real("logit_scale"), arguments.real("soft_cap")},
                          {.masked_targets = true, .norm = false});
  if (std::optional<WorkingCopy>& copy = weight.working_copy)
    copy->adopt(copy->quantizer().quantize(context, Mode::training, value));

  const Tensor loss = context.zeros(f32, {1});
  const Tensor d_x =
      head.add_loss(context, arguments.flag("training") ? Mode::training : Mode::evaluation, x,
                    arguments.tensor("targets"), loss, 1, arguments.tensor("divisor"));
  reply.add(loss).add(d_x).add(weight.gradient);
}

void run_scale_gradient(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  context.run(ScaleGradient{}, arguments.named());
}

}  // namespace octile::python
