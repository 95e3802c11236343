#include "octile/runtime/train/job.h"

#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"

namespace octile::train {
namespace {

std::string_view default_preset(const DeviceInfo& device) {
  const bool is_interpreted = device.can_launch && !device.is_gpu();
  return is_interpreted ? "tiny" : "tutorial";
}

Assignments gather_assignments(const Request& request, const std::optional<Checkpoint>& resumed) {
  Assignments all = resumed ? resumed->assignments() : Assignments();
  if (!request.config_file.empty()) {
    const Assignments file =
        parse_assignments(io::read_json(request.config_file), request.config_file);
    all.insert(all.end(), file.begin(), file.end());
  }
  all.insert(all.end(), request.flags.begin(), request.flags.end());
  return all;
}

void require_continuation(const Job& job) {
  const Checkpoint& saved = *job.resumed;
  const io::Json before = to_json(saved.config());
  const io::Json now = to_json(job.config);
  for (const char* key : {"preset", "vocabulary", "seq", "width", "heads", "layers", "tied_head",
                          "experts", "top_k", "memory"}) {
    require(before[key] == now[key], "a resumed model cannot change: {} is {} in '{}', not {}", key,
            before[key].dump(), saved.folder(), now[key].dump());
  }
  require(saved.data().is_text == job.data.is_text, "'{}' learnt from {}, and cannot go on with {}",
          saved.folder(), saved.data().is_text ? "text" : "token ids",
          job.data.is_text ? "text" : "token ids");
  require(saved.progress().step <= job.config.steps,
          "'{}' is already at step {}; --steps counts from the start of the run, so raise it",
          saved.folder(), saved.progress().step);
}

void open_stride_task(Job& job) {
  const GptConfig& model = job.config.model;
  require(model.vocabulary >= io::StrideTask::kSymbols,
          "the stride task needs a vocabulary of at least {}, not {}; raise it, or give --data",
          io::StrideTask::kSymbols, model.vocabulary);
  job.data_description = "the stride task";
  job.training = std::make_shared<io::StrideTask>(model.positions, job.config.seed);
}

// The parts to train on and to hold out.
std::pair<io::Corpus, io::Corpus> split(const io::Corpus& whole, const RunConfig& config) {
  if (!config.validation_data.empty()) {
    const io::Corpus held_out(config.validation_data);
    require(held_out.is_text() == whole.is_text(), "{} holds {} but {} holds {}; give one kind",
            held_out.name(), held_out.encoding(), whole.name(), whole.encoding());
    return {whole, held_out};
  }
  const int length = config.model.positions;
  const std::int64_t kept = whole.size() * 9 / 10;
  require(whole.size() - kept > length,
          "{} is too short: it has {} tokens, and holding out a tenth with --seq {} takes {}",
          whole.name(), whole.size(), length, 10 * length + 1);
  return {whole.slice(0, kept), whole.slice(kept, whole.size() - kept)};
}

void open_files(Job& job, bool vocabulary_given) {
  GptConfig& model = job.config.model;
  const auto [training, held_out] = split(io::Corpus(job.config.data), job.config);
  if (training.is_text() && !vocabulary_given) model.vocabulary = io::kByteVocabulary;
  job.data = {training.is_text(), training.size()};
  job.data_description = training.is_text()
                             ? fmt::format("{} bytes of text", training.size())
                             : fmt::format("{} {} tokens", training.size(), training.encoding());
  job.training = std::make_shared<io::ShuffledWindows>(training, model.positions, model.vocabulary,
                                                       job.config.seed);
  job.held_out =
      std::make_shared<io::SequentialWindows>(held_out, model.positions, model.vocabulary);
  training.check(model.vocabulary);
  held_out.check(model.vocabulary);
}

}  // namespace

Job prepare(const Request& request, const DeviceInfo& device) {
  Job job{.out = request.out};
  if (!request.resume.empty()) {
    job.resumed.emplace(request.resume);
    // A run's folder takes its own continuation, and a single checkpoint is only read.
    if (job.out.empty() && job.resumed->folder() != request.resume) job.out = request.resume;
  }

  const Assignments assignments = gather_assignments(request, job.resumed);
  job.config = resolve(assignments, default_preset(device));
  job.config.options.precision = supported_precision(job.config.options.precision, device.target);
  require(job.config.options.memory != Memory::lean || device.target.is_cpu() ||
              device.target.has_bf16_mma(),
          "--memory lean needs BF16, which {} lacks", device.target.name());
  require(!job.out.empty() || find_assignment(request.flags, "save_every") == nullptr,
          "--save-every needs --out");

  if (job.config.data.empty()) {
    open_stride_task(job);
  } else {
    open_files(job, find_assignment(assignments, "vocabulary") != nullptr);
  }
  if (job.resumed) require_continuation(job);
  return job;
}

Precision supported_precision(Precision wanted, const Target& target) {
  if (target.has_fp8()) return wanted;
  return wanted != Precision::fp32 && target.has_bf16_mma() ? Precision::bf16 : Precision::fp32;
}

}  // namespace octile::train
