// Layers, recipes and the optimizer: docs/cpp.md, docs/fp8.md and docs/experts.md.
#include "octile/runtime/fp8/recipe.h"
#include "octile/runtime/fp8/scaling_state.h"
#include "octile/runtime/nn/grouped_linear.h"
#include "octile/runtime/nn/layer.h"
#include "octile/runtime/nn/layer_norm.h"
#include "octile/runtime/nn/layer_norm_linear.h"
#include "octile/runtime/nn/layer_norm_mlp.h"
#include "octile/runtime/nn/linear.h"
#include "octile/runtime/nn/mixture_of_experts.h"
#include "octile/runtime/nn/parameter.h"
#include "octile/runtime/nn/precision.h"
#include "octile/runtime/nn/self_attention.h"
#include "octile/runtime/nn/swiglu_mlp.h"
#include "octile/runtime/nn/transformer_layer.h"
#include "octile/runtime/train/optimizer.h"
#include "pins.h"

namespace release {
namespace {

using namespace octile;

constexpr int kTokens = 12, kWidth = 16, kHidden = 32;
constexpr Style kLlamaStyle{.rms_norm = true, .norm_epsilon = 1e-2F, .biases = false};

// The owners of one layer, and its inputs.
struct Bench {
  Bench(const Context& context, std::string name, Precision precision = Precision::fp32,
        const Recipe& recipe = {}, Memory memory = Memory::standard)
      : context(context),
        name(std::move(name)),
        tolerance(precision == Precision::fp32 ? kF32
                                               : (precision == Precision::bf16 ? kBf16 : kFp8)),
        scaling(recipe),
        scope(parameters, scaling, precision, memory),
        x(noise(context, activation_type(precision), {kTokens, kWidth}, 1)),
        d_y(noise(context, scope.activation(), {kTokens, kWidth}, 2)) {}

  // The values are large, so that every part matters. They depend on a parameter's name alone.
  void allocate() {
    parameters.allocate(context);
    scaling.allocate(context);
    for (Parameter& parameter : parameters) {
      unsigned seed = 0;
      for (const char letter : parameter.name) seed = seed * 31 + letter;
      std::vector<float> values = context.read_floats(noise(context, f32, parameter.extents, seed));
      for (float& value : values) value = parameter.mean + value / 4;
      context.write(parameter.value, values);
    }
    parameters.changed();
  }

  void pin(const std::string& what, const Tensor& tensor) const {
    release::pin(name + " " + what, context, tensor, tolerance);
  }

  void pin_pass(const Tensor& y, const Tensor& d_x) {
    pin("y", y);
    pin("d_x", d_x);
    if (tolerance != kF32) return;
    for (const Parameter& parameter : parameters) pin("d_" + parameter.name, parameter.gradient);
  }

  // `extra` is what the layer's forward pass takes after `x`.
  template <class Layer>
  void train(const Layer& layer, const auto&... extra) {
    allocate();
    Forward<typename Layer::Saved> forward = layer.forward(context, Mode::training, x, extra...);
    typename Layer::Saved saved = std::move(forward.saved);
    pin_pass(forward.output, layer.backward(context, std::move(saved), d_y));
  }

  const Context& context;
  std::string name;
  double tolerance;
  Parameters parameters;
  ScalingState scaling;
  Scope scope;
  Tensor x, d_y;
};

void use_each_layer(const Context& context, Precision precision) {
  const auto with = [&](const std::string& name, const std::function<void(Bench&)>& work) {
    Bench bench(context, name + " in " + std::string(name_of(precision)), precision);
    work(bench);
  };
  const Sequences sequences{.batch = 2, .length = 6};
  const Tensor frequencies = noise(context, f32, {4}, 3);
  with("Linear", [](Bench& b) { b.train(Linear(b.scope, kWidth, kWidth), b.d_y); });
  with("Linear with options", [](Bench& b) {
    b.train(Linear(b.scope / "a", kWidth, kWidth, {.bias = false, .save_original_input = true}));
  });
  with("Linear on a weight",
       [](Bench& b) { b.train(Linear(b.scope, b.scope.matrix("w", kWidth, kWidth))); });
  with("LayerNormLinear", [](Bench& b) { b.train(LayerNormLinear(b.scope, kWidth, kWidth)); });
  with("LayerNormMlp", [](Bench& b) { b.train(LayerNormMlp(b.scope, kWidth, kHidden)); });
  with("SwigluMlp", [](Bench& b) { b.train(SwigluMlp(b.scope, kWidth, kHidden, true)); });
  with("GroupedLinear", [&](Bench& b) {
    b.train(GroupedLinear(b.scope, 3, kWidth, kWidth), integers(context, {3}, {4, 0, 7}));
  });
  with("SelfAttention", [&](Bench& b) { b.train(SelfAttention(b.scope, kWidth, 2), sequences); });
  with("SelfAttention with RoPE", [&](Bench& b) {
    b.train(SelfAttention(b.scope.with_style(kLlamaStyle), kWidth, {4, 2, 8}, true, frequencies),
            Sequences{2, 6, true});
  });
  with("TransformerLayer",
       [&](Bench& b) { b.train(TransformerLayer(b.scope, kWidth, kHidden, 2), sequences); });
  with("TransformerLayer with RoPE", [&](Bench& b) {
    b.train(TransformerLayer(b.scope.with_style(Style{true, 1e-5F, false}), frequencies, kWidth,
                             kHidden, AttentionHeads(2, 1)),
            sequences);
  });
}

void use_norms(const Context& context) {
  for (const bool rms : {false, true}) {
    Bench b(context, rms ? "RMSNorm" : "LayerNorm");
    const LayerNorm norm =
        rms ? LayerNorm(b.scope.with_style(kLlamaStyle), kWidth) : LayerNorm(b.scope, kWidth, 0.1F);
    b.allocate();
    const auto [y, saved] = norm.forward(context, b.x);
    b.pin_pass(y, norm.backward(context, saved, b.d_y, b.x));
    const LayerNorm::Saved again = norm.forward_into(context, b.d_y, into(y));
    b.pin("into", y);
    b.pin("saved input", again.input);
    b.pin("saved statistics", again.statistics.inverse_deviation);
  }
}

void use_experts(const Context& context) {
  Bench b(context, "MixtureOfExperts");
  const MixtureOfExperts mixture(b.scope, kWidth, kHidden, {.count = 4, .top_k = 2}, true);
  b.allocate();
  auto [y, saved] = mixture.forward(context, Mode::training, b.x);
  b.pin("balance", saved.routing.balance);
  b.pin("counts", saved.permutation.counts);
  b.pin("normed", saved.normed);
  b.pin_pass(y, mixture.backward(context, std::move(saved), b.d_y, 0.5F));

  Bench c(context, "TransformerLayer with experts");
  const TransformerLayer layer(c.scope, kWidth, kHidden, 2, Experts{3, 1});
  c.allocate();
  auto pass = layer.forward(context, Mode::training, c.x, {2, 6});
  c.pin("balance", std::get<MixtureOfExperts::Saved>(pass.saved.mlp).routing.balance);
  const SelfAttention::Saved& attention = pass.saved.attention;
  c.pin("qkv", attention.qkv);
  c.pin("attention", attention.attention.output);
  c.pin("log_sum", attention.attention.log_sum);
  c.pin("saved input", attention.input.norm.input);
  expect("the sequences are saved", attention.sequences.tokens() == kTokens);
  c.pin_pass(pass.output, layer.backward(context, take(pass.saved), c.d_y, 0.5F));
}

// fc2(gelu(fc1(norm(x)))) + x, from the parts that let a caller fuse layers.
void use_parts(const Context& context) {
  Bench b(context, "parts");
  const LayerNormLinear first(b.scope, kWidth, kHidden, "fc1");
  const Linear second(b.scope / "fc2", kHidden, kWidth, LinearOptions{true, false});
  b.allocate();
  pin("Linear's sizes", numbers(second.inputs(), second.outputs(), first.linear().outputs()));

  const auto matrix = [&](int columns) { return context.zeros(f32, {kTokens, columns}); };
  const Tensor kept = matrix(kHidden), hidden = matrix(kHidden), y = matrix(kWidth);
  LayerNormLinear::Saved saved = first.project(
      context, Mode::training, b.x, {.keep_preactivation = kept, .gelu = true}, into(hidden));
  const QuantizedTensor operand =
      second.input_quantizer().quantize(context, Mode::training, hidden);
  second.project(context, Mode::training, operand, Epilogue{.residual = b.x}, into(y));
  b.pin("preactivation", kept);

  const QuantizedTensor d_y = second.quantize_gradient(context, b.d_y);
  const QuantizedTensor d_hidden = first.linear().produce_gradient(
      context, kTokens, [&](const Destination& to, const Tensor& column_sums) {
        const Epilogue epilogue{.gelu_gradient_at = kept, .column_sums = column_sums};
        second.backpropagate(context, Linear::save(operand), d_y, epilogue, to);
      });
  b.pin_pass(y, first.backpropagate(context, std::move(saved), d_hidden, b.d_y));

  const Tensor derivative = matrix(kWidth);
  second.project(context, Mode::training, operand, {{}, derivative, true, {}, true}, into(y));
  b.pin("derivative", derivative);
  expect("FP32 is not cast", second.gradient_quantizer().format() == f32);

  Bench g(context, "on_groups");
  g.x = noise(context, f32, {256, kWidth}, 4), g.d_y = noise(context, f32, {256, kWidth}, 5);
  g.train(Linear(g.scope, 2, kWidth, kWidth, {}).on_groups(integers(context, {2}, {128, 256})));
}

void use_recipes(const Context& context) {
  const std::vector<std::pair<std::string, Recipe>> recipes = {
      {"current", {.scaling = Recipe::Scaling::current, .format = Recipe::Format::e4m3}},
      {"block", {.scaling = Recipe::Scaling::block, .power_of_two_scales = false}},
      {"most recent",
       {Recipe::Scaling::delayed, Recipe::Format::hybrid, 1, 4, Recipe::Amax::most_recent, true}}};
  for (const auto& [name, recipe] : recipes) {
    Bench b(context, name, Precision::fp8, recipe);
    b.train(LayerNormMlp(b.scope, kWidth, kHidden, /*residual=*/true));
    pin(name + " recipe", numbers(b.scaling.recipe() == recipe, recipe.gradient_format() == e5m2));
  }
  Bench lean(context, "lean", Precision::fp8, {}, Memory::lean);
  lean.train(LayerNormMlp(lean.scope, kWidth, kHidden));
  const Parameter& weight = lean.parameters.at("fc1.weight");
  pin("lean types",
      numbers(lean.scope.is_lean(), weight.element == f16,
              weight.quantized_gradient().element() == e4m3, bool(weight.gradient_inverse_scale)));
}

void use_scaling_state(const Context& context) {
  Bench b(context, "delayed", Precision::fp8,
          {.margin = 1, .history = 3, .amax = Recipe::Amax::max});
  const Linear layer(b.scope / "fc", kWidth, kWidth);
  ScalingState& scaling = b.scaling;
  const int own = scaling.add_slot("own", e4m3);
  scaling.set_monitoring(true);
  b.train(layer);
  expect("a slot starts with no history", !scaling.has_history(0));
  context.write(scaling.cast_state(own, true).amax, std::vector{7.0F});
  scaling.update(context);
  const std::vector<RangeUse> uses = scaling.take_range_use(context);
  for (int slot = 0; slot < scaling.size(); ++slot) {
    pin("slot " + scaling.name(slot),
        numbers(slot, scaling.has_history(slot), uses[slot].saturated, uses[slot].underflowed),
        kF32);
  }
  pin("scales of slots", context, scaling.scales(), kF32);
  pin("histories", context, scaling.histories(), kF32);
  pin("non_finite", context, scaling.non_finite());
  for (const auto& [name, tensor] : scaling.state()) pin(name, context, tensor, kF32);
  scaling.restored(context);
  expect("the state is steady", scaling.is_steady());
  b.pin("evaluation", layer.forward(context, Mode::evaluation, b.x).output);

  ScalingState borrower;
  borrower.add_slot("x", e4m3);
  borrower.borrow({{.scale = scaling.scales().slice(0, 0, 1),
                    .amax = context.zeros(f32, {1}),
                    .has_history = true}},
                  context.zeros(f32, {2}));
  pin("borrowed scale", context, borrower.cast_state(0, true).scale, kF32);
}

void use_scopes_and_parameters(const Context& context) {
  Parameters parameters;
  ScalingState scaling;
  const std::vector<std::string> keep_bf16 = {"*.b"};
  const Scope scope(parameters, scaling, parse_precision("fp8"), Memory::standard, keep_bf16);
  pin("scopes",
      numbers(scope.uses_fp8(), (scope / "a" / "b").uses_fp8(), scope.without_fp8().uses_fp8(),
              scope.style().biases, scope.input_quantizer().format() == e4m3,
              scope.gradient_quantizer().format() == e5m2,
              scope.weight_quantizer(1).format() == e4m3,
              scope.weight_gradient_quantizer().format() == f32));
  require_valid_heads(kWidth, 2);

  const Linear layer(scope.without_fp8(), kWidth, kWidth);
  Parameter& gain = scope.vector("gain", 4, 2);
  Parameter& own = parameters.add({.name = "own", .extents = {2, 4}, .mean = 1, .deviation = 0.5F});
  const Tensor memory = own.value = context.empty(f32, {2, 4});
  parameters.allocate(context);
  scaling.allocate(context);
  parameters.initialize(context, /*seed=*/1);
  for (const NamedTensor& one : parameters.state())
    pin("initial " + one.name, context, one.tensor, kF32);

  Parameter& weight = parameters.at("weight");
  weight.frozen = true;
  const Tensor x = noise(context, bf16, {kTokens, kWidth}, 1);
  std::ignore = layer.backward(context, layer.forward(context, Mode::training, x).saved, x);
  pin("parameters",
      numbers(parameters.element_count(), own.value.data() == memory.data(), own.is_matrix(),
              gain.is_matrix(), bool(weight.gradient), weight.working_copy->is_current(),
              bool(parameters.packed_vectors().value)));
  own.set_gradient({.data = noise(context, f32, {2, 4}, 2)});
  pin("own gradient", context, own.gradient_to_add_to(context));
  parameters.clear_gradients(context);
  pin("cleared gradient", context, own.gradient_to_add_to(context));
}

void use_the_optimizer(const Context& context) {
  Bench b(context, "AdamW");
  const Linear layer(b.scope, kWidth, kWidth);
  b.allocate();
  AdamW optimizer(context, b.parameters, b.scaling, AdamWOptions{0.8F, 0.9F, 1e-3F, 0.5F, 2});
  const Tensor mask = optimizer.add_mask(context, b.parameters.at("weight"));
  std::vector<std::byte> kept(mask.size(), std::byte{1});
  context.upload(mask, kept);
  optimizer.set_learning_rate(context, 0.05F);
  for (int step = 0; step < 3; ++step) {
    const auto [y, saved] = layer.forward(context, Mode::training, b.x);
    std::ignore = layer.backward(context, saved, y);
    optimizer.step(context);
  }
  const OptimizerStatus status = optimizer.status(context);
  pin("AdamW status", numbers(status.applied_steps, status.skipped_steps, status.gradient_norm),
      kF32);
  for (const auto& [name, tensor] : b.parameters.state()) b.pin(name, tensor);
  for (const auto& [name, tensor] : optimizer.state()) {
    if (tensor.element() != boolean) b.pin(name, tensor);
  }
}

}  // namespace

void use_layers(const Context& context) {
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::fp8}) {
    use_each_layer(context, precision);
  }
  use_norms(context);
  use_experts(context);
  use_parts(context);
  use_recipes(context);
  use_scaling_state(context);
  use_scopes_and_parameters(context);
  use_the_optimizer(context);
}

}  // namespace release
