#pragma once

#include <map>
#include <string>

#include "octile/runtime/convert/convert.h"
#include "octile/runtime/convert/rounding.h"

// Writes a model as a Hugging Face folder: docs/checkpoints.md has the layouts.
namespace octile::convert {

// Rejects a model or options that `options.format` cannot hold.
void require_hub_form(const models::StoredModel& model, const ConvertOptions& options);

// In `model.precision`, but for any Linears that are packed. Linears that have `moments` get
// calibrated rounding. The folder must exist.
void write_hub_folder(const models::StoredModel& model, const ConvertOptions& options,
                      const std::map<std::string, InputMoments>& moments,
                      const std::string& folder);

}  // namespace octile::convert
