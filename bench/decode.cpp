#include "bench/decode.h"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <numeric>

#include "bench/copy_speed.h"
#include "bench/random_llama.h"
#include "bench/step_report.h"
#include "octile/autotune/fingerprint.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/infer/decoder.h"
#include "octile/runtime/infer/sampler.h"
#include "octile/runtime/memory/dry_run.h"
#include "octile/runtime/memory/pool.h"
#include "octile/runtime/models/inference_gpt.h"
#include "octile/runtime/tuning/tuner.h"

namespace octile::bench {
namespace {

std::vector<WeightForm> weight_forms(const Target& target, const std::string& only) {
  std::vector<WeightForm> forms = {
      {"bf16", {Precision::bf16}},
      {"fp8", {}},
      {"fp8 calibrated", {.calibrated = true}},
      {"bf16 2:4", {.precision = Precision::bf16, .sparse = {"blocks"}}},
      {"fp8 2:4", {.sparse = {"blocks"}}},
      {"fp8 2:4 calibrated", {.sparse = {"blocks"}, .calibrated = true}},
      {"nvfp4", {.precision = Precision::bf16, .weight_format = "nvfp4"}},
      {"mxfp4", {.precision = Precision::bf16, .weight_format = "mxfp4"}}};
  std::erase_if(forms, [&](const WeightForm& form) {
    return form.name.find(only) == std::string::npos ||
           (form.options.precision == Precision::fp8 && !target.has_fp8()) ||
           (!(form.options.sparse.empty() && form.options.weight_format.empty()) &&
            !target.is_cpu() && !target.has_bf16_mma());
  });
  require(!forms.empty(), "no row matches '{}'", only);
  return forms;
}

// A decoding step on its own, with the cache three quarters full.
class LoneStep {
 public:
  LoneStep(const Context& context, const InferenceGpt& model)
      : model_(&model),
        token_(context.zeros(i32, {1, 1})),
        position_(context.empty(i32, {1})),
        cache_(model.make_cache(context, model.config().positions)) {
    context.write(position_, std::vector{model.config().positions * 3 / 4});
    context.stream().zero(cache_.data(), cache_.span_bytes());
  }

  void operator()(const Context& context) const {
    std::ignore = model_->decode(context, token_, position_, cache_);
  }

 private:
  const InferenceGpt* model_;
  Tensor token_, position_, cache_;
};

void tune_decoding(Device& device, const GptConfig& config, const InferenceOptions& options) {
  const DryRun dry(device);
  const InferenceGpt model(dry.context(), config, options);
  LoneStep(dry.context(), model)(dry.context());
  warm_up(device, dry.calls());
}

// Greedy generation, as infer::generate does it.
void time_generation(const Context& context, const InferenceGpt& model,
                     std::vector<std::int32_t> sequence, Row& row) {
  using Clock = std::chrono::steady_clock;
  infer::Decoder decoder(context, model, model.config().positions);
  sequence.push_back(infer::Sampler({}).choose(decoder.start(sequence)));
  const auto extend = [&](std::int64_t most) {
    std::ranges::copy(decoder.append_greedily(sequence.back(), most), std::back_inserter(sequence));
  };
  extend(2);  // captures the graph, and loads it onto the device
  const std::int64_t tokens = decoder.room() - 1;
  const Clock::time_point start = Clock::now();
  while (decoder.room() > 1) extend(decoder.room() - 1);
  row.ms = std::chrono::duration<double, std::milli>(Clock::now() - start).count() / tokens;

  const std::span<const float> last = decoder.append(sequence.back());
  const std::vector<float> decoded(last.begin(), last.end());
  const std::span<const float> whole = decoder.start(sequence);
  row.error = autotune::relative_distance(decoded, {whole.begin(), whole.end()});
  const double bound = model.options().precision == Precision::fp8 ? 0.12 : 0.03;
  if (*row.error > bound) row.failure = fmt::format("its error is above {}", bound);
}

DecodeResult measure_form(const Context& outer, const GptConfig& config,
                          const InferenceOptions& options) {
  tune_decoding(outer.device(), config, options);
  Pool pool(outer.device());
  const Context context(outer.device(), outer.stream(), pool);
  InferenceGpt model(context, config, options);
  randomize(context, model);
  std::vector<std::int32_t> prompt(config.positions / 2);
  std::iota(prompt.begin(), prompt.end(), 0);
  if (options.calibrated) {
    const Tensor tokens = context.empty(i32, {1, std::ssize(prompt)});
    context.write(tokens, prompt);
    model.calibrate(context, tokens);
  }

  DecodeResult result{.row = {.bytes = static_cast<double>(model.linear_bytes())},
                      .block_bytes = model.linear_bytes("blocks")};
  time_generation(context, model, prompt, result.row);

  const LoneStep step(context, model);
  const int replays = context.device().info().is_gpu() ? 32 : 1;
  const std::unique_ptr<Graph> graph = context.stream().capture([&] { step(context); });
  graph->replay();
  result.graph_ms = context.stream().time([&] {
    for (int i = 0; i < replays; ++i) graph->replay();
  }) / replays;
  for (int i = 0; i < replays; ++i) graph->replay();  // lets the host get ahead of the device
  result.step = beside_floors(context, profile(context, step));
  for (Row& row : result.step.profile.rows) row.flops = 0;  // bytes say more here
  return result;
}

}  // namespace

DecodeSuite::DecodeSuite(const Device& device, std::string sizes, const std::string& only)
    : shape(std::move(sizes)), forms(weight_forms(device.target(), only)) {
  const bool on_gpu = device.info().is_gpu();
  // Llama 2's 7B model.
  if (shape.empty()) shape = on_gpu ? "4096x11008x32" : "128x352x2";
  model = decoded_model(shape, on_gpu);
  model.validate();
}

void measure_decode(const Context& context, const DecodeSuite& suite,
                    const std::function<void(const DecodeResult&)>& report) {
  const double bytes_per_ms = copy_bytes_per_ms(context);
  std::optional<DecodeResult> baseline;
  for (const auto& [name, options] : suite.forms) {
    DecodeResult result = measure_form(context, suite.model, options);
    Row& row = result.row;
    row.op = row.group = "decode";
    row.shape = suite.shape;
    row.variant = name;
    row.peer = "copy";
    row.peer_ms = row.bytes / bytes_per_ms;
    if (name == "bf16") baseline = result;
    if (baseline) {
      result.speed_over_bf16 = *baseline->row.ms / *row.ms;
      result.bytes_over_bf16 = static_cast<double>(result.block_bytes) / baseline->block_bytes;
    }
    report(result);
  }
}

Json to_json(const DecodeResult& result) {
  Json object = to_json(result.row);
  object["tokens_per_s"] = 1000 / *result.row.ms;
  object["graph_ms"] = result.graph_ms;
  object["block_bytes"] = result.block_bytes;
  object["speed_over_bf16"] = result.speed_over_bf16 ? Json(*result.speed_over_bf16) : Json();
  object["bytes_over_bf16"] = result.bytes_over_bf16 ? Json(*result.bytes_over_bf16) : Json();
  object["profile"] = profile_json(result.step);
  return object;
}

std::string summary_line(const DecodeResult& result) {
  const Row& row = result.row;
  std::string line = fmt::format(
      "{:<18} {:7.1f} tokens/s, {:.3f} ms ({:.3f} on the device), weights at {} = {:.2f} of a "
      "copy's {}, error {:.1e}",
      row.variant, 1000 / *row.ms, *row.ms, result.graph_ms, row.rate(row.ms), *row.ratio(),
      row.rate(row.peer_ms), *row.error);
  if (result.speed_over_bf16) {
    line += fmt::format("; {:.2f} of BF16's speed, {:.3f} of its bytes", *result.speed_over_bf16,
                        *result.bytes_over_bf16);
  }
  return row.failure.empty() ? line : fmt::format("{}; FAILED: {}", line, row.failure);
}

}  // namespace octile::bench
