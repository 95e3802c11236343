#include "octile/runtime/train/model_calls.h"

#include <tuple>

#include "octile/runtime/infer/batch_runner.h"
#include "octile/runtime/infer/generate.h"
#include "octile/runtime/infer/token_counts.h"
#include "octile/runtime/infer/vocabulary.h"
#include "octile/runtime/train/run_plans.h"
#include "octile/runtime/train/train_state.h"

namespace octile::train {
namespace {

void dry_run_window(const Context& context, const InferenceModel& model, std::int64_t length) {
  const Tensor tokens = context.empty(i32, {1, length});
  const Tensor loss = context.zeros(f32, {1});
  model.evaluate(context, tokens, tokens, loss);
  model.evaluate(context, tokens, tokens, loss, 1, /*count=*/loss);  // as for examples
}

void dry_run_use(const Context& context, const InferenceModel& model) {
  infer::dry_run_generation(context, model);
  dry_run_window(context, model, model.spec().positions);
}

// An adapter is merged into its base, which then runs as any Hugging Face model does.
void dry_run_merged(const Context& context, const ModelSpec& spec) {
  InferenceModel model(context, spec,
                       {.precision = supported_precision(Precision::bf16, context.target())});
  for (const auto& [name, extents] : spec.parameters()) {
    for (const DType stored : {f32, f16, bf16})
      model.set(context, name, context.empty(stored, extents));
  }
  dry_run_use(context, model);
}

// Uses the model as it would be loaded, if it were saved now.
void dry_run_saved(const Context& context, const RunConfig& config, const Model& trained) {
  if (config.lora) return dry_run_merged(context, trained.spec());
  InferenceOptions options = models::StoredModel{.spec = trained.spec(),
                                                 .keep_bf16 = config.options.keep_bf16,
                                                 .sparse = config.sparse,
                                                 .fp8_head = config.options.fp8_head}
                                 .options(config.options.precision, context.target());
  options.calibrated = trained.has_delayed_scales();
  InferenceModel model(context, trained.spec(), options);
  for (const Parameter& parameter : trained.parameters())
    model.set(context, parameter.name, parameter.value);
  dry_run_use(context, model);
}

}  // namespace

std::vector<autotune::Call> model_calls(Device& device, const Job& job) {
  DryRun dry(device);
  const Context& context = dry.context();
  const RunConfig& config = job.config;
  plan_run(dry, job);

  // A model that has no FP8 scales yet runs other kernels than one that has.
  TrainState state(context, config);
  state.initialize(context, config.seed);
  const int last_batch =
      job.held_out ? (job.held_out->size() - 1) % config.batch + 1 : config.batch;
  for (const bool trained : {false, true}) {
    if (trained) state.step(context);
    for (const std::int64_t batch : {config.batch, last_batch}) {
      std::ignore = state.evaluate(context, std::vector<std::int32_t>(batch * (config.length + 1)));
    }
    dry_run_saved(context, config, state.model());
  }
  // A run that is saved also samples each tensor's use of its range.
  state.model().scaling().set_monitoring(true);
  state.step(context);

  // A first step that is skipped leaves no scales, so its optimizer works as in current scaling.
  if (state.model().has_delayed_scales()) {
    RunConfig unscaled = config;
    unscaled.options.recipe.scaling = Recipe::Scaling::current;
    TrainState skipping(context, unscaled);
    skipping.initialize(context, config.seed);
    skipping.step(context);
  }
  return dry.calls();
}

std::vector<autotune::Call> model_calls(Device& device, const models::StoredModel& stored,
                                        const InferenceOptions& options) {
  DryRun dry(device);
  const Context& context = dry.context();
  InferenceModel model(context, stored.spec, options);
  for (const auto& [name, weight] : stored.weights) {
    model.set(context, name, staging_for(context, weight));
  }
  dry_run_use(context, model);
  // A file's last window has any length, and so have the head's products in it.
  for (const std::int64_t length : infer::distinct_token_counts(stored.spec, stored.spec.positions))
    dry_run_window(context, model, length);
  infer::dry_run_batches(context, model, infer::choosable_symbols(stored));
  return dry.calls();
}

}  // namespace octile::train
