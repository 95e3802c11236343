#include "octile/runtime/train/job.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/models/hub_model.h"
#include "octile/runtime/train/job_data.h"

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

void require_continuation(const Job& job) {
  const Checkpoint& saved = *job.resumed;
  // The first is named, and an older run's context follows its sequence length.
  const io::Json now = to_json(job.config);
  require_same({{"seq", saved.config().length}}, now, "a resumed model", saved.folder());
  require_same(model_to_json(saved.config(), {"memory"}), now, "a resumed model", saved.folder());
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

// A config.json often keeps GPT-2's end token, 50256, beside a smaller vocabulary.
void choose_end_tokens(Job& job) {
  if (job.resumed || !job.data.tokenizer) return;
  std::vector<std::int32_t>& ends = job.data.end_tokens;
  const int size = job.data.tokenizer->tokenizer().size();
  if (std::erase_if(ends, [&](std::int32_t id) { return id >= size; }) > 0) {
    job.notices.push_back(
        fmt::format("an eos_token_id is not used, since the tokenizer has only {} tokens", size));
  }
  const std::optional<std::int32_t> own = job.data.tokenizer->end_token();
  if (ends.empty() && own) ends = {*own};
}

void note_idle_flags(Job& job, const Assignments& flags) {
  const auto note = [&](std::string_view key, std::string_view need) {
    if (const Assignment* flag = find_assignment(flags, key)) {
      job.notices.push_back(fmt::format("{} has no effect without {}", flag->label, need));
    }
  };
  if (job.out.empty()) note("keep", "--out");
  if (job.config.options.precision == Precision::fp8) return;
  for (const char* key : {"recipe", "keep_bf16", "fp8_head"}) note(key, "FP8");
}

void resume_if_saved(Request& request) {
  require(!request.out.empty() && request.resume.empty(),
          "--auto-resume needs --out, and takes the place of --resume");
  if (!io::exists(request.out) || !io::holds_checkpoint(request.out)) return;
  request.resume = request.out;
  request.init.clear();
}

void note_unknown_keys(Job& job) {
  const models::ModelSettings& model = job.config.model;
  if (job.initial || job.resumed || !model.has_whole_hub_config()) return;
  std::ranges::copy(
      models::describe_hub_model({model.hub_config, "hub_config"}).notices("config.json"),
      std::back_inserter(job.notices));
}

WeightsFormat choose_format(Job& job) {
  if (job.resumed) return job.resumed->format();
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
  if (request.auto_resume) resume_if_saved(request);
  require(request.init.empty() || request.resume.empty(),
          "--init starts a new run and --resume continues one; give only one of them");
  Job job{.out = request.out};
  if (!request.init.empty()) {
    job.initial = models::open_model(request.init);
    job.notices = job.initial->notices;
    std::ranges::copy(job.initial->training_notices, std::back_inserter(job.notices));
  }
  if (!request.resume.empty()) {
    job.resumed.emplace(io::find_sound_checkpoint(request.resume, job.notices));
    // A run's folder takes its own continuation, and a single checkpoint is only read.
    if (job.out.empty() && job.resumed->folder() != request.resume) job.out = request.resume;
  }

  const Assignments given = given_assignments(request);
  Assignments assignments = inherited_assignments(job);
  assignments.insert(assignments.end(), given.begin(), given.end());
  job.config = resolve(assignments, default_preset(device));
  if (job.initial) {
    require_same(shape_of(*job.initial), to_json(job.config), "a fine-tuned model", request.init);
  }
  job.config.options.precision = supported_precision(job.config.options.precision, device.target);
  require(job.config.options.memory != Memory::lean || device.target.is_cpu() ||
              device.target.has_bf16_mma(),
          "--memory lean needs BF16, which {} lacks", device.target.name());
  require(!job.out.empty() || find_assignment(request.flags, "save_every") == nullptr,
          "--save-every needs --out");
  note_idle_flags(job, request.flags);
  note_unknown_keys(job);

  choose_tokenizer(job, request.tokenizer);
  choose_end_tokens(job);
  open_data(job, {.vocabulary = find_assignment(assignments, "vocabulary") == nullptr,
                  .length = job.initial && find_assignment(given, "seq") == nullptr});
  if (job.resumed) require_continuation(job);
  require_as_described(job.config.model);
  job.format = choose_format(job);
  // The working folder may be gone by the time of a save.
  for (auto* files : {&job.config.data, &job.config.validation_data}) {
    for (std::string& file : *files) file = std::filesystem::absolute(file);
  }
  return job;
}

Job prepare_dry_run(const std::string& folder, const DeviceInfo& device) {
  Job job{.config = Checkpoint(folder).config()};
  try {
    return prepare({.resume = folder}, device);
  } catch (const InputError& error) {
    job.notices = {
        fmt::format("leaving out an evaluation's last, partial batch: {}", error.what())};
  }
  job.config.options.precision = supported_precision(job.config.options.precision, device.target);
  return job;
}

}  // namespace octile::train
