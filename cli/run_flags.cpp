#include "cli/run_flags.h"

#include "cli/hub.h"
#include "cli/preparing.h"

namespace octile::cli {

void declare_run_flags(Flags& flags, train::Request& request) {
  flags.path("--config", "FILE", request.config_file, "Settings as JSON; flags override them");
  flags.path("--init", "DIR", request.init,
             "Fine-tune a Hugging Face model, a run or a converted model");
  flags.path("--tokenizer", "DIR", request.tokenizer,
             "A folder or hub name with a tokenizer.json (text is bytes)");
  for (const train::Setting& setting : train::settings()) {
    if (setting.flag.empty()) continue;
    const auto take = [setting, &given = request.flags](const std::string& value) {
      if (!setting.several || given.empty() || given.back().key != setting.key) {
        given.push_back({setting.key, setting.flag});
      }
      given.back().values.push_back(value);
    };
    flags.custom(setting.flag, setting.value, setting.several, take, setting.help);
  }
}

train::Job prepare_job(train::Request request, const DeviceInfo& device, int ranks) {
  request.find_model = folder_of_model;
  request.tokenizer = folder_of(request.tokenizer, HubFiles::tokenizer);
  request.ranks = ranks;
  request.prepare_data = prepare_cached;
  return train::prepare(std::move(request), device);
}

}  // namespace octile::cli
