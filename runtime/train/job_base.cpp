#include "octile/runtime/train/job_base.h"

#include <filesystem>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/models/hub_model.h"

namespace octile::train {

void find_resumed_base(Job& job, const Request& request, const std::string& hint) {
  job.base = models::open_base(request.resume, job.resumed->folder(), request.find_model, hint);
  job.base_record = job.resumed->base();
  if (job.base_record.name.starts_with('/'))
    job.base_record.name = std::filesystem::weakly_canonical(job.base->folder);
}

void choose_base(Job& job, const std::string& name, const std::string& folder) {
  job.base = job.initial;
  if (!job.base) {
    require(job.out.empty(),
            "--lora saves only the adapter, so it needs --init for the model to adapt");
    job.notices.emplace_back("with no --init, --lora adapts random weights");
  }
  if (job.out.empty()) return;
  const bool is_run = io::holds_checkpoint(folder), is_adapter = !job.base->base.empty();
  require(io::exists(io::file_in(folder, models::kConfigFile)) && !is_adapter,
          "an adapter needs a Hugging Face folder as its base, and '{0}' is none; make one with "
          "'octile convert --model {0} --format transformers --out DIR'{1}",
          name, is_run && is_adapter ? ", or go on with --resume" : "");
  // Of a run, that is its newest checkpoint, and not the links that follow later ones.
  const std::string fixed = std::filesystem::weakly_canonical(job.base->folder);
  job.base_record = {name != folder ? name : fixed, models::digest_of_weights(fixed)};
  if (is_run) {
    job.notices.push_back(fmt::format(
        "the adapter will need '{}', which that run removes if it goes on past --keep more saves; "
        "'octile convert --format transformers' makes a lasting copy",
        job.base->folder));
  }
  if (!io::JsonView(io::file_in(folder, models::kConfigFile))["text_config"].is_null()) {
    job.notices.push_back(
        fmt::format("the adapter is for the text model alone, so PEFT must load it onto a {}",
                    job.config.model.model_family().architecture));
  }
}

}  // namespace octile::train
