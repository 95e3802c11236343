// Training and inference of whole models: docs/cpp.md, docs/models.md and docs/memory.md.
#include <set>

#include "octile/compiler/support/error.h"
#include "octile/runtime/infer/generate.h"
#include "octile/runtime/nn/gpt.h"
#include "octile/runtime/nn/gpt_config.h"
#include "octile/runtime/nn/inference_gpt.h"
#include "octile/runtime/nn/inference_options.h"
#include "octile/runtime/train/optimizer.h"
#include "pins.h"

namespace release {
namespace {

using namespace octile;

const GptConfig kGpt2{.vocabulary = 24, .positions = 16, .width = 32, .heads = 2, .layers = 2};
const GptConfig kLlama{
    24, 16, 16, 4, 2, true, 0, 2, Family::llama, 32, 2, 16, 1e-3F, {100, 8, 1, 2, 8}};

struct Batch {
  explicit Batch(const Context& context) {
    std::vector<std::int32_t> ids(18);
    for (int i = 0; i < 18; ++i) ids[i] = i * 5 % 24;
    const Tensor all = integers(context, {2, 9}, ids);
    tokens = all.slice(1, 0, 8), targets = all.slice(1, 1, 8);
  }

  Tensor tokens, targets;
};

std::vector<double> widen(const std::vector<std::int32_t>& ids) { return {ids.begin(), ids.end()}; }

void train(const Context& context, const std::string& name, Gpt& model, double tolerance) {
  const Batch batch(context);
  model.parameters().initialize(context, 3);
  AdamW optimizer(context, model.parameters(), model.scaling(), {.weight_decay = 0.1F, .clip = 1});
  optimizer.set_learning_rate(context, 3e-3F);
  const Tensor losses = context.zeros(f32, {5, 1});
  pin(name + " at first", numbers(model.is_steady(), model.has_delayed_scales()));
  for (int step = 0; step < 4; ++step) {
    model.forward_backward(context, batch.tokens, batch.targets, losses[step]);
    optimizer.step(context);
  }
  model.evaluate(context, batch.tokens, batch.targets, losses[4], 0.5F);
  pin(name + " losses", context, losses, tolerance);
  pin(name + " state",
      numbers(model.is_steady(), model.has_delayed_scales(), model.options().recompute,
              model.parameters().element_count(), model.config().parameter_count()));
}

void use_training(const Context& context) {
  Gpt braced(context, {.vocabulary = 24, .positions = 16, .width = 16, .heads = 2, .layers = 1});
  train(context, "default Gpt", braced, kBf16);
  Gpt lean(context, kLlama,
           {.precision = Precision::fp8,
            .recipe = {.history = 4},
            .keep_bf16 = {"blocks.0", "*.fc2"},
            .fp8_head = true,
            .memory = Memory::lean,
            .recompute = true});
  train(context, "lean Gpt", lean, kBf16);
  Gpt experts(context, {24, 16, 16, 2, 1, false, 3, 2},
              {Precision::fp32, {}, {}, false, Memory::standard, false, 0.5F, 256, false});
  train(context, "Gpt with experts", experts, kF32);

  Gpt masked(context, kGpt2,
             {.precision = Precision::fp32,
              .balance_weight = 0,
              .logits_at_once = 1 << 20,
              .masked_targets = true});
  masked.parameters().initialize(context, 4);
  const Tensor loss = context.zeros(f32, {1});
  std::set<std::string> done;
  const Gpt::DoneWith done_with = [&](std::string_view prefix) { done.emplace(prefix); };
  masked.forward_backward(context, integers(context, {1, 4}, {1, 2, 3, 4}),
                          integers(context, {1, 4}, {-1, 3, -1, 5}), loss, 0.25F, done_with);
  pin("masked loss", context, loss, kF32);
  expect("backward reports each block", done.contains("blocks.0.") && done.contains("blocks.1."));
}

void use_configs(const Context& context) {
  GptConfig config = kGpt2;
  config.family = parse_family("llama");
  config.hidden = 40, config.kv_heads = 1, config.head_size = 8, config.norm_epsilon = 0.5F;
  config.tied_head = true, config.experts = 0, config.top_k = 2;
  config.rotary = {.theta = 50,
                   .factor = 4,
                   .low_frequency_factor = 1,
                   .high_frequency_factor = 3,
                   .original_positions = 12};
  config.validate();
  config.require_match("*.qkv");
  const AttentionHeads heads = config.attention_heads();
  pin("config", numbers(config.is_llama(), config.hidden_size(), kGpt2.hidden_size(), heads.queries,
                        heads.keys, heads.size, heads.qkv_columns(), config.style().rms_norm,
                        config.style().norm_epsilon, config.parameter_count(), config == kGpt2,
                        bool(kGpt2.frequencies(context)),
                        sequences_of(config, Batch(context).tokens).length));
  pin("frequencies", context, config.frequencies(context), kF32);
  pin("plain frequencies", context, Rotary{}.frequencies(context, 8), kF32);
  pin_text("a family's name", name_of(Family::gpt2));
  expect("a bad config", throws<InputError>([] { GptConfig{}.validate(); }));
  expect("a bad pattern", throws<InputError>([&] { config.require_match("nothing"); }));
}

void load(const Context& context, InferenceGpt& model, Gpt& from) {
  for (const auto& [name, extents] : model.parameters()) {
    const Parameter& parameter = from.parameters().at(name);
    expect(name + " has one shape", extents == parameter.extents);
    model.set(context, name, parameter.value);
  }
}

void use_inference(const Context& context, const std::string& name, const GptConfig& config) {
  const Batch batch(context);
  Gpt gpt(context, config, {.precision = Precision::fp32});
  train(context, name, gpt, kF32);
  pin(name + " logits", context, gpt.next_logits(context, batch.tokens), 10 * kF32);

  const InferenceGpt copy(context, gpt);
  const Tensor loss = context.zeros(f32, {1}), cache = copy.make_cache(context, 12);
  copy.evaluate(context, batch.tokens, batch.targets, loss, 2);
  pin(name + " copy's loss", context, loss, kF32);
  pin(name + " prompt", context, copy.next_logits(context, batch.tokens.slice(0, 0, 1), cache),
      10 * kF32);
  pin(name + " decoded", context,
      copy.decode(context, integers(context, {1, 1}, {7}), integers(context, {1}, {8}), cache),
      10 * kF32);
  expect("a copy has the config",
         copy.config() == config && copy.options().precision == Precision::fp32);

  pin(name + " greedy", widen(infer::generate(context, gpt, {0, 5}, {.tokens = 20})));
  std::vector<std::int32_t> heard;
  const infer::GenerateOptions options{
      .tokens = 10,
      .sampling = {.temperature = 0.7, .top_k = 8, .seed = 2, .top_p = 0.9},
      .symbols = 20,
      .end_tokens = {11},
      .on_token = [&](std::int32_t token) { heard.push_back(token); }};
  const std::vector<std::int32_t> drawn = infer::generate(context, copy, {0, 5}, options);
  pin(name + " drawn", widen(drawn));
  expect("each token is heard", heard == drawn);

  InferenceGpt model(context, config, {.precision = Precision::fp8});
  load(context, model, gpt);
  model.calibrate(context, batch.tokens);
  pin(name + " calibrated", context, model.next_logits(context, batch.tokens), kFp8);
  for (const auto& [key, tensor] : model.state()) {
    if (key.starts_with("blocks.1.mlp.fc2."))
      pin(fmt::format("{} {}", name, key), context, tensor, kFp8);
  }
  std::set<std::string> seen;
  model.observe_inputs(context, batch.tokens,
                       [&](const std::string& linear, const Tensor&) { seen.insert(linear); });
  pin(name + " Linears",
      numbers(seen.size(), seen.contains("blocks.0.attention.qkv"), model.options().calibrated,
              model.linear_bytes(), model.linear_bytes("blocks")));

  InferenceGpt sparse(context, config,
                      InferenceOptions{Precision::fp8, {"*.qkv"}, true, {"*.mlp"}, false, true});
  load(context, sparse, gpt);
  pin(name + " 2-4", context, sparse.next_logits(context, batch.tokens), kFp8);
}

}  // namespace

void use_models(const Context& context) {
  use_configs(context);
  use_training(context);
  use_inference(context, "gpt2", kGpt2);
  use_inference(context, "llama", kLlama);

  InferenceGpt model(context,
                     {.vocabulary = 24, .positions = 4, .width = 16, .heads = 1, .layers = 1},
                     {.keep_bf16 = {"*.fc1"},
                      .fp8_head = false,
                      .sparse = {},
                      .calibrated = false,
                      .fp8_attention = false});
  for (const ParameterShape& shape : model.parameters()) {
    model.set(context, shape.name, noise(context, bf16, shape.extents, 1));
  }
  infer::rehearse_generation(context, model);
  pin("default InferenceGpt", numbers(model.linear_bytes("*.fc1"), model.linear_bytes("*.fc2")));
}

}  // namespace release
