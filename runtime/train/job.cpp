#include "octile/runtime/train/job.h"

#include <cmath>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/models/hub_model.h"
#include "octile/runtime/train/job_base.h"
#include "octile/runtime/train/job_data.h"
#include "octile/runtime/train/recovery.h"

namespace octile::train {
namespace {

std::string_view default_preset(const DeviceInfo& device) {
  const bool is_interpreted = device.can_launch && !device.is_gpu();
  return is_interpreted ? "tiny" : "tutorial";
}

// What fine-tuning cannot change.
io::Json shape_of(const models::StoredModel& stored) {
  return model_to_json({.preset = stored.fine_tuning.value("preset", ""),
                        .model = stored.settings,
                        .sparse = stored.sparse},
                       {});
}

Assignments inherited_assignments(const Job& job) {
  if (job.resumed) return job.resumed->assignments();
  if (!job.initial) return {};
  io::Json settings = job.initial->fine_tuning;
  settings.update(shape_of(*job.initial));
  return parse_assignments(settings, job.initial->folder);
}

Assignments given_assignments(const Request& request) {
  Assignments all;
  if (!request.config_file.empty()) {
    all = parse_assignments(io::read_json(request.config_file), request.config_file);
  }
  all.insert(all.end(), request.flags.begin(), request.flags.end());
  return all;
}

void require_same(const io::Json& before, const io::Json& now, std::string_view what,
                  const std::string& folder) {
  for (const auto& item : before.items()) {
    require(item.value() == now[item.key()], "{} cannot change: {} is {} in '{}', not {}", what,
            item.key(), item.value().dump(), folder, now[item.key()].dump());
  }
}

// A model from elsewhere has a preset only for its defaults, and must not be called by that name.
void require_same_model(const io::Json& before, const io::Json& now, std::string_view what,
                        const std::string& folder) {
  require(before["preset"] == now["preset"],
          "{} cannot change: '{}' holds a model of the {} family, and takes no --preset {}", what,
          folder, before["family"].get<std::string>(), now["preset"].get<std::string>());
  require_same(before, now, what, folder);
}

void require_continuation(const Job& job) {
  const Checkpoint& saved = *job.resumed;
  // The first is named, and an older run's context follows its sequence length.
  const io::Json now = to_json(job.config);
  require_same({{"seq", saved.config().length}}, now, "a resumed model", saved.folder());
  require_same_model(
      model_to_json(saved.config(), {"memory", "lora", "lora_alpha", "lora_targets"}), now,
      "a resumed model", saved.folder());
  require(saved.data().is_text == job.data.is_text, "'{}' learnt from {}, and cannot go on with {}",
          saved.folder(), saved.data().is_text ? "text" : "token ids",
          job.data.is_text ? "text" : "token ids");
  require(saved.progress().step <= job.config.steps,
          "'{}' is already at step {}; --steps counts from the start of the run, so raise it",
          saved.folder(), saved.progress().step);
}

// Beside a whole config.json, the model's other settings could only contradict it.
void require_as_described(models::ModelSettings model) {
  if (!model.has_whole_hub_config()) return;
  models::ModelSettings described = models::ModelSettings::of(model.hub_config, "hub_config");
  require_same(io::to_json(described.bind()), io::to_json(model.bind()),
               "a model that a config.json describes", "hub_config");
}

// A model that was given keeps its own tokenizer, and one that reads ids may gain one.
void choose_tokenizer(Job& job, const std::string& folder) {
  DataSummary& data = job.data;
  if (job.resumed) data = job.resumed->data();
  if (const auto& initial = job.initial) {
    data = {.is_text = initial->is_text,
            .tokenizer = initial->tokenizer,
            .end_tokens = initial->end_tokens};
  }
  if (folder.empty()) return;

  const auto given = std::make_shared<const io::TokenizerFolder>(folder);
  if (data.tokenizer) {
    require(given->has_same_tokens(*data.tokenizer), "'{}' differs from the model's own '{}'",
            given->path(), data.tokenizer->path());
    return;
  }
  require(!job.resumed, "a resumed model cannot gain a tokenizer; fine-tune it with --init");
  require(!data.is_text, "this model learnt from bytes, so it takes no --tokenizer");
  data.is_text = true;
  data.tokenizer = given;
  data.end_tokens = models::read_end_tokens(folder);
}

// Of --steps and --epochs, the one that was given last counts.
void choose_steps(Job& job, const Request& request, const Assignments& given) {
  require(find_assignment(request.flags, "steps") == nullptr ||
              find_assignment(request.flags, "epochs") == nullptr,
          "--epochs sets the number of steps; give it or --steps, but not both");
  RunConfig& config = job.config;
  const Assignment* epochs = find_assignment(given, "epochs");
  if (find_assignment(request.flags, "steps") != nullptr) config.epochs = 0;
  require(config.epochs > 0 || find_assignment(request.flags, "epochs") == nullptr,
          "--epochs must be above 0");
  // A resumed run keeps to its epochs, even if a step now takes another number of windows.
  if (config.epochs == 0 || (epochs == nullptr && find_assignment(given, "steps") != nullptr))
    return;

  const Progress done = job.resumed ? job.resumed->progress() : Progress();
  const double windows = config.epochs * job.windows_per_epoch - done.data_position;
  const double steps =
      done.step + std::ceil(std::max(windows, 0.0) / config.windows_per_step() / request.ranks);
  require(steps <= std::numeric_limits<int>::max(), "{} epochs take too many steps", config.epochs);
  config.steps = static_cast<int>(steps);
}

void note_idle_flags(Job& job, const Assignments& flags) {
  const auto note = [&](std::string_view key, std::string_view need) {
    if (const Assignment* flag = find_assignment(flags, key)) {
      job.notices.push_back(fmt::format("{} has no effect without {}", flag->label, need));
    }
  };
  if (job.out.empty()) note("keep", "--out");
  if (!job.config.shard) note("reduce_dtype", "--shard");
  if (job.config.options.recipe.is_microscaled())
    note("fp8_head", "--recipe delayed, current or block");
  if (job.config.options.precision == Precision::fp8) return;
  for (const char* key : {"recipe", "keep_bf16", "fp8_head"}) note(key, "FP8");
}

// Returns the --init that resuming sets aside, if there is one.
std::string resume_if_saved(Request& request) {
  require(!request.out.empty() && request.resume.empty(),
          "--auto-resume needs --out, and takes the place of --resume");
  if (!io::exists(request.out) || !io::holds_checkpoint(request.out)) return "";
  request.resume = request.out;
  return std::exchange(request.init, "");
}

void note_other_init(Job& job, const std::string& init) {
  const std::string& first = job.base ? job.base->folder : job.resumed->progress().initial;
  std::error_code error;
  if (std::filesystem::equivalent(init, first, error)) return;
  if (std::filesystem::weakly_canonical(std::filesystem::absolute(init), error) == first) return;
  job.notices.push_back(fmt::format(
      "--init {} has no effect, since '{}' already holds a run{}; for a new run, give another "
      "--out",
      init, job.out, first.empty() ? "" : fmt::format(", which began from '{}'", first)));
}

// To these families, 0 means their usual number. A saved run's settings say so too.
void check_no_experts(Job& job, const Assignments& given, const Assignments& flags) {
  const models::ModelSettings& model = job.config.model;
  const Assignment* experts = find_assignment(given, "experts");
  if (experts == nullptr || model.experts != 0 || !model.spec().has_experts()) return;
  const std::string line = fmt::format(
      "{} is 0, but the {} family always has experts; for dense MLPs, add --family llama",
      experts->label, model.family);
  require(find_assignment(flags, "experts") == nullptr, "{}", line);
  job.notices.push_back(line);
}

void note_unknown_keys(Job& job) {
  const models::ModelSettings& model = job.config.model;
  if (job.initial || job.resumed || !model.has_whole_hub_config()) return;
  std::ranges::copy(
      models::describe_hub_model({model.hub_config, "hub_config"}).notices("config.json"),
      std::back_inserter(job.notices));
}

// Where FP8 is no faster, it must be asked for.
void choose_precision(Job& job, const Assignments& assignments, const DeviceInfo& device) {
  Precision& precision = job.config.options.precision;
  precision = supported_precision(precision, device.target);
  // The microscaling recipes multiply in BF16 anyway.
  if (job.config.options.recipe.is_microscaled()) return;
  if (!device.emulates_fp8() || find_assignment(assignments, "precision") != nullptr) return;
  precision = Precision::bf16;
  job.notices.push_back(fmt::format(
      "training in BF16, since Octile's FP8 is only emulated on {}; --precision fp8 overrules that",
      device.is_gpu() ? device.name : device.target.name()));
}

WeightsFormat choose_format(Job& job) {
  if (job.resumed) return job.resumed->format();
  if (job.config.lora) return WeightsFormat::peft;
  const models::ModelSettings& model = job.config.model;
  if (!job.initial && !job.data.tokenizer && model.family == "gpt2" && model.hub_config.is_null())
    return WeightsFormat::octile;
  if (!job.initial && model.width % model.heads != 0) {
    job.notices.emplace_back(
        "in some families, transformers refuses a width that the heads do not divide");
  }
  if (model.has_hub_form()) return WeightsFormat::transformers;
  job.notices.emplace_back("transformers has no such architecture, and will not load this model");
  return WeightsFormat::octile;
}

}  // namespace

Job prepare(Request request, const DeviceInfo& device) {
  const std::string init_name = request.init;
  if (request.find_model) request.init = request.find_model(request.init);
  const std::string unused_init = request.auto_resume ? resume_if_saved(request) : "";
  require(request.init.empty() || request.resume.empty(),
          "--init starts a new run and --resume continues one; give only one of them");
  Job job{.out = request.out};
  if (!request.init.empty()) {
    job.initial = models::open_model(request.init, request.find_model);
    job.notices = job.initial->notices;
    std::ranges::copy(job.initial->training_notices, std::back_inserter(job.notices));
  }
  if (!request.resume.empty()) {
    job.resumed = find_sound_checkpoint(request.resume, job.damaged, job.notices);
    // A run's folder takes its own continuation, and a single checkpoint is only read.
    if (job.out.empty() && job.resumed->folder() != request.resume) job.out = request.resume;
  }

  const Assignments given = given_assignments(request);
  Assignments assignments = inherited_assignments(job);
  assignments.insert(assignments.end(), given.begin(), given.end());
  job.config = resolve(assignments, default_preset(device));
  if (job.initial) {
    require_same_model(shape_of(*job.initial), to_json(job.config), "a fine-tuned model",
                       request.init);
  }
  // Adapters start at zero, and take a higher rate than whole weights do.
  constexpr float kLoraRate = 2e-4F;
  if (job.config.lora && job.initial && find_assignment(given, "lr") == nullptr)
    job.config.schedule.rate = std::max(job.config.schedule.rate, kLoraRate);
  choose_precision(job, assignments, device);
  require(job.config.options.memory != Memory::lean || device.target.is_cpu() ||
              device.target.has_bf16_mma(),
          "--memory lean needs BF16, which {} lacks", device.target.name());
  require(!job.out.empty() || find_assignment(request.flags, "save_every") == nullptr,
          "--save-every needs --out");
  check_no_experts(job, given, request.flags);
  note_idle_flags(job, request.flags);
  note_unknown_keys(job);

  choose_tokenizer(job, request.tokenizer);
  if (!job.resumed && job.data.tokenizer) {
    io::reconcile_end_tokens(*job.data.tokenizer, job.data.end_tokens, job.notices);
  }
  open_data(job, request,
            {.vocabulary = find_assignment(assignments, "vocabulary") == nullptr,
             .length = job.initial && find_assignment(given, "seq") == nullptr});
  choose_steps(job, request, given);
  if (job.resumed) require_continuation(job);
  require_as_described(job.config.model);
  job.format = choose_format(job);
  if (job.config.lora) {
    job.resumed ? find_resumed_base(job, request, unused_init)
                : choose_base(job, init_name, request.init);
  }
  if (job.resumed && !unused_init.empty()) note_other_init(job, unused_init);
  // The working folder may be gone by the time of a save.
  for (auto* files : {&job.config.data, &job.config.validation_data}) {
    for (std::string& file : *files) file = std::filesystem::absolute(file);
  }
  return job;
}

Job prepare_dry_run(const std::string& folder, const DeviceInfo& device,
                    const io::Preparer& prepare_data, const models::FindModel& find_model) {
  Job job{.config = Checkpoint(folder).config()};
  try {
    return prepare({.resume = folder, .prepare_data = prepare_data, .find_model = find_model},
                   device);
  } catch (const InputError& error) {
    job.notices = {
        fmt::format("leaving out an evaluation's last, partial batch: {}", error.what())};
  }
  job.config.options.precision = supported_precision(job.config.options.precision, device.target);
  return job;
}

}  // namespace octile::train
