#include "octile/runtime/train/trainer.h"

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/memory/pool.h"

namespace octile::train {
namespace {

RunPlans plan_within_memory(DryRun& dry, const Job& job, bool with_collective) {
  const Device& device = dry.context().device();
  const double available = device.available_bytes();
  const auto require_room = [&](double bytes, std::string_view what, std::string_view remedy) {
    require(bytes <= available, "not enough memory: {} {}, and the {} has {} free; {}", what,
            format_bytes(bytes), device.name(), format_bytes(available), remedy);
  };
  // Bounds come first, so that no kernel is built for sizes beyond all reason.
  const ModelSpec model = job.config.model.spec();
  const double bytes_each = job.config.lora || job.config.shard ? 1 : 4;
  require_room(bytes_each * model.parameter_count(),
               "the model is too large: its weights alone take", "choose a smaller one");
  require_room(2.0 * job.config.batch * job.config.length * model.width * model.blocks.size(),
               "a batch's activations take over", "lower --batch or --seq");

  RunPlans plans = plan_run(dry, job, with_collective);
  require_room(plans.resident_bytes, "the model is too large: with its optimizer it takes",
               job.config.lora
                   ? "choose a smaller one"
                   : "try --lora, or --shard on several ranks, or choose a smaller one");
  require_room(plans.resident_bytes + plans.arena_bytes(), "training this model takes",
               kTrainingMemoryRemedy);
  return plans;
}

// A function of the step alone, so that a resumed run rounds as the original would have.
void seed_rounding(const Context& context, const ScalingState& scaling, std::uint64_t seed,
                   std::int64_t step, int rank) {
  if (!scaling.rounding_seed()) return;
  const std::uint64_t of_run = seed ^ seed >> 32 ^ static_cast<std::uint64_t>(rank) << 16;
  context.write(scaling.rounding_seed(),
                std::vector{static_cast<std::int32_t>(of_run), static_cast<std::int32_t>(step)});
}

}  // namespace

Trainer::Trainer(const Context& context, Job job, ranks::Collective* collective)
    : job_(std::move(job)),
      collective_(collective),
      dry_(context.device()),
      plans_(plan_within_memory(dry_, job_, collective != nullptr)),
      state_(context, job_.config, collective),
      saved_(context, state_, job_.world),
      progress_(set_weights(context)),
      results_(context.empty(f32, {2 * kMaxStepsAtOnce})),
      arena_(context.device(), plans_.arena_bytes()),
      context_(context.device(), context.stream(), arena_) {
  invariant(collective != nullptr || job_.world.size() == 1, "several ranks have no collective");
}

Progress Trainer::set_weights(const Context& caller) {
  // The caller's pool would keep what the weights are staged in.
  Pool staging(caller.device());
  const Context context(caller.device(), caller.stream(), staging);
  Parameters& parameters = state_.model().parameters();
  Progress progress = job_.resumed ? job_.resumed->progress() : Progress();
  if (const auto& start = job_.base ? job_.base : job_.initial)
    progress.initial = std::filesystem::weakly_canonical(start->folder);

  if (job_.base) models::load_constants(context, job_.base->weights, parameters, job_.base->folder);
  if (job_.resumed) {
    job_.resumed->load(context, state_.model());
    job_.resumed->load_optimizer(saved_);
  } else if (job_.initial && !job_.base) {
    models::load(context, job_.initial->weights, parameters, job_.initial->folder);
  } else {
    parameters.initialize(context, job_.config.seed, /*constants_too=*/!job_.base);
  }
  if (!job_.resumed) state_.prune(context);
  context.stream().synchronize();
  return progress;
}

std::pair<StepRecord, std::vector<RangeUse>> Trainer::take_monitored_step() {
  ScalingState& scaling = state_.model().scaling();
  scaling.set_monitoring(true);
  const StepRecord record = take_steps(1, /*may_replay=*/false).front();
  scaling.set_monitoring(false);
  return {record, scaling.take_range_use(context_)};
}

std::vector<StepRecord> Trainer::take_steps(int count, bool may_replay) {
  invariant(count >= 1 && count <= kMaxStepsAtOnce, "too many or too few steps at once");
  const RunConfig& config = job_.config;
  const auto start = std::chrono::steady_clock::now();

  std::vector<StepRecord> records;
  for (int i = 0; i < count; ++i) {
    const std::int64_t step = progress_.step + 1;
    const float rate = config.schedule.rate_at(step, config.steps);
    std::vector<std::int32_t> windows;
    try {
      job_.world.together([&] {
        check_network();
        windows = read_next_windows();
      });
    } catch (const InputError&) {
      if (records.empty()) throw;
      count = i;  // the next call meets it again, with these steps accounted for
      break;
    }
    is_between_steps_ = false;
    const std::int64_t tokens = state_.feed(context_, windows, rate, job_.world);
    seed_rounding(context_, state_.model().scaling(), config.seed, step, job_.world.rank());
    launch_step(may_replay);
    context_.stream().copy(results_.slice(0, 2 * i, 1).data(), state_.loss().data(), sizeof(float));
    context_.stream().copy(results_.slice(0, 2 * i + 1, 1).data(),
                           state_.optimizer().gradient_norm().data(), sizeof(float));
    progress_.step = step;
    progress_.ranks = job_.world.size();
    progress_.data_position += std::int64_t{config.windows_per_step()} * progress_.ranks;
    records.push_back({.step = step, .rate = rate, .tokens = tokens});
  }

  const std::vector<float> results = context_.read_floats(results_.slice(0, 0, 2 * count));
  job_.world.together([&] { check_network(); });
  const std::chrono::duration<double, std::milli> spent = std::chrono::steady_clock::now() - start;
  for (int i = 0; i < count; ++i) {
    records[i].loss = results[2 * i];
    records[i].gradient_norm = results[2 * i + 1];
    records[i].milliseconds = spent.count() / count;
  }
  if (records.front().step == 1) progress_.first_loss = io::shortest(records.front().loss);
  progress_.last_loss = io::shortest(records.back().loss);
  is_between_steps_ = true;
  return records;
}

std::vector<std::int32_t> Trainer::read_next_windows() const {
  const std::int64_t share = job_.config.windows_per_step();
  return io::read_batch(*job_.training, progress_.data_position + job_.world.rank() * share, share);
}

void Trainer::check_network() const {
  if (collective_ != nullptr) collective_->check();
}

void Trainer::launch_step(bool may_replay) {
  if (graph_ == nullptr || !may_replay) {
    Model& model = state_.model();
    // After a first step that was skipped, the next must cast the weights too, as its plan expects.
    if (!model.scaling().is_steady()) model.parameters().changed();
    const bool steady = model.is_steady();
    arena_.follow(steady                        ? plans_.steady_step
                  : model.scaling().is_steady() ? plans_.recasting_step
                                                : plans_.calibrating_step);
    // The first steady step runs by itself, since capture forbids what a first launch may need.
    if (!steady || !std::exchange(took_steady_step_, true) || !may_replay) {
      state_.step(context_);
      return;
    }
    graph_ = context_.stream().capture([&] { state_.step(context_); });
  }
  graph_->replay();
}

std::optional<double> Trainer::evaluate(const std::function<bool()>& stop) {
  return mean_loss(*job_.held_out, 0, job_.held_out->size(), stop);
}

double Trainer::evaluate_latest_windows() {
  // Enough to even out the windows' differences, in whole batches.
  constexpr int kTokens = 4096, kMostWindows = 16;
  const std::int64_t batch = job_.config.batch;
  const int wanted = std::clamp(kTokens / job_.config.length, 1, kMostWindows);
  const std::int64_t count = (wanted + batch - 1) / batch * batch;
  const std::int64_t begin = std::max<std::int64_t>(progress_.data_position - count, 0);
  return mean_loss(*job_.training, begin, begin + count, {}).value_or(Progress::kNoLoss);
}

std::optional<double> Trainer::mean_loss(const io::Dataset& data, std::int64_t begin,
                                         std::int64_t end, const std::function<bool()>& stop) {
  const ranks::World& world = job_.world;
  const std::int64_t batch = job_.config.batch;
  double sum = 0, scored = 0;
  const auto add_batch = [&](std::int64_t first) {
    if (first >= end) return;
    const int count = std::min<std::int64_t>(batch, end - first);
    arena_.follow(count == batch ? plans_.full_evaluation : plans_.last_evaluation);
    const std::vector<std::int32_t> windows = io::read_batch(data, first, count);
    const std::int64_t targets = io::count_scored(windows, data.length());
    if (targets == 0) return;
    sum += double{state_.evaluate(context_, windows)} * targets;
    scored += targets;
  };
  for (std::int64_t first = begin; first < end; first += batch * world.size()) {
    if (world.any(stop && stop())) return std::nullopt;
    world.together([&] { add_batch(first + batch * world.rank()); });
  }
  sum = world.reduced(sum, ranks::Combine::sum);
  return sum / std::max(world.reduced(scored, ranks::Combine::sum), 1.0);
}

StrideCheck Trainer::check_stride() {
  arena_.follow(plans_.generation);
  return train::check_stride(context_, state_.model(), job_.config.seed);
}

void Trainer::save(const std::string& folder, const HealthRecord& health) {
  write_checkpoint(context_, folder,
                   {job_.config, job_.data, progress_, health, job_.format, job_.base_record},
                   saved_, state_.model().scaling());
}

}  // namespace octile::train
