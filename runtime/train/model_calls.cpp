#include "octile/runtime/train/model_calls.h"

#include "octile/runtime/infer/generate.h"
#include "octile/runtime/train/learner.h"
#include "octile/runtime/train/rehearsal.h"

namespace octile::train {
namespace {

void rehearse_use(const Context& context, const InferenceGpt& model) {
  infer::rehearse_generation(context, model);
  const Tensor tokens = context.empty(i32, {1, model.config().positions});
  model.evaluate(context, tokens, tokens, context.zeros(f32, {1}));
}

// Uses the model as it would be loaded, if it were saved now.
void rehearse_saved(const Context& context, const RunConfig& config, const Gpt& trained) {
  InferenceOptions options =
      infer::StoredModel{.config = config}.options(config.options.precision, context.target());
  options.calibrated = trained.has_delayed_scales();
  InferenceGpt model(context, config.model, options);
  for (const Parameter& parameter : trained.parameters())
    model.set(context, parameter.name, parameter.value);
  rehearse_use(context, model);
}

}  // namespace

std::vector<autotune::Call> model_calls(Device& device, const Job& job) {
  DryRun dry(device);
  const Context& context = dry.context();
  const RunConfig& config = job.config;
  rehearse(dry, job);

  // A model that has no FP8 scales yet runs other kernels than one that has.
  Learner learner(context, config);
  const std::vector<std::int32_t> windows(config.batch * (config.length + 1));
  for (const bool trained : {false, true}) {
    if (trained) learner.step(context);
    std::ignore = learner.evaluate(context, windows);
    rehearse_saved(context, config, learner.model());
  }
  // A run that is saved also samples each tensor's use of its range.
  learner.model().scaling().set_monitoring(true);
  learner.step(context);
  return dry.calls();
}

std::vector<autotune::Call> model_calls(Device& device, const infer::StoredModel& stored,
                                        Precision precision) {
  DryRun dry(device);
  const Context& context = dry.context();
  InferenceGpt model(context, stored.config.model, stored.options(precision, device.target()));
  for (const auto& [name, weight] : stored.weights) {
    model.set(context, name, infer::staging_for(context, weight));
  }
  rehearse_use(context, model);
  return dry.calls();
}

}  // namespace octile::train
