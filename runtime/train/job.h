#pragma once

#include <memory>
#include <optional>
#include <string>

#include "octile/runtime/device/device.h"
#include "octile/runtime/io/dataset.h"
#include "octile/runtime/train/checkpoint.h"

namespace octile::train {

// What a user asks for. Flags override the config file, which overrides a resumed run's settings.
struct Request {
  Assignments flags;
  std::string config_file, resume, out;  // each may be empty
};

// A request that has been checked, with its data open. Making one writes nothing.
struct Job {
  RunConfig config;
  std::optional<Checkpoint> resumed;
  std::string out;  // empty if nothing is saved

  DataSummary data;
  std::string data_description;  // "the stride task", "9000 uint16 tokens"
  std::shared_ptr<const io::Dataset> training;
  std::shared_ptr<const io::SequentialWindows> held_out;  // null for the stride task
};

// The device chooses the default preset, and lowers a precision that it lacks.
Job prepare(const Request& request, const DeviceInfo& device);

// `wanted`, or the nearest that the target's tensor cores have.
Precision supported_precision(Precision wanted, const Target& target);

}  // namespace octile::train
