#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "octile/runtime/device/device.h"
#include "octile/runtime/io/dataset.h"
#include "octile/runtime/io/example_encoding.h"
#include "octile/runtime/ranks/world.h"
#include "octile/runtime/train/checkpoint.h"

namespace octile::train {

// What a user asks for. Flags override the config file, which overrides the settings of a
// resumed run or of the model to start from.
struct Request {
  Assignments flags;
  std::string config_file, resume, out, init, tokenizer;  // each may be empty
  bool auto_resume = false;      // continues the run in `out`, if there is one
  int ranks = 1;                 // that share each step
  io::Preparer prepare_data;     // without one, data must be prepared already
  models::FindModel find_model;  // without one, models must be given by their folders

  [[nodiscard]] bool has_settings() const {
    return !flags.empty() || !config_file.empty() || !init.empty() || !tokenizer.empty();
  }
};

// A request that has been checked, with its data open. Making one writes nothing.
struct Job {
  RunConfig config;
  std::optional<Checkpoint> resumed;
  std::vector<std::string> damaged;            // the newer checkpoints that were passed over
  std::optional<models::StoredModel> initial;  // what is fine-tuned
  std::optional<models::StoredModel> base;     // what LoRA adapts, unless that is random
  models::AdapterBase base_record;
  std::string out;  // empty if nothing is saved
  WeightsFormat format = WeightsFormat::octile;
  std::vector<std::string> notices;
  ranks::World world;  // `config` describes each rank's share of a step

  DataSummary data;
  std::string data_description;  // "the stride task", "9000 uint16 tokens"
  std::shared_ptr<const io::Dataset> training;
  std::int64_t windows_per_epoch = 0;                 // 0 for the stride task
  std::shared_ptr<const io::FiniteDataset> held_out;  // null for the stride task
};

// The device chooses the default preset, and lowers a precision that it lacks.
Job prepare(Request request, const DeviceInfo& device);

// The job that would resume a saved run. If its data is gone, the job has none, and a notice.
Job prepare_dry_run(const std::string& folder, const DeviceInfo& device,
                    const io::Preparer& prepare_data = {},
                    const models::FindModel& find_model = {});

}  // namespace octile::train
