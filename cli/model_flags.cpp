#include "cli/model_flags.h"

#include "cli/device_flags.h"
#include "cli/hub.h"
#include "cli/output.h"
#include "octile/compiler/support/error.h"

namespace octile::cli {

void ModelFlags::declare(Flags& flags) {
  declare_model_folder(flags, folder_);
  flags.choice(
      "--precision", models::precision_choices(), precision_,
      "Of the GEMMs, or a format for their weights (as stored, or bf16 for a Hugging Face model)");
  flags.toggle("--fp8-attention", fp8_attention_, "Attend over whole sequences in E4M3");
}

models::StoredModel ModelFlags::open() const { return open_model_folder(folder_); }

std::unique_ptr<InferenceModel> ModelFlags::load(const Context& context,
                                                 const models::StoredModel& stored) const {
  InferenceOptions options = stored.named_options(precision_, context.target());
  options.fp8_attention = fp8_attention_;
  std::unique_ptr<InferenceModel> model = stored.load(context, options);
  announce(context.device());
  for (const std::string& line : stored.notices_for(precision_, context.target())) notice(line);
  return model;
}

void declare_model_folder(Flags& flags, std::string& folder) {
  flags.text("--model", "DIR", folder, "A Hugging Face folder or name, a run or a converted model");
}

models::StoredModel open_model_folder(const std::string& folder) {
  require(!folder.empty(),
          "--model is missing; give a Hugging Face folder, or one that 'octile train' or 'octile "
          "convert' wrote");
  return models::open_model(folder_of_model(folder), folder_of_model);
}

}  // namespace octile::cli
