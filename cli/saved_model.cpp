#include "cli/saved_model.h"

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/io/tokenizer.h"
#include "octile/runtime/train/job.h"

namespace octile::cli {
namespace {

// A run's folder may hold a config.json of the user's own.
bool is_hugging_face_folder(const std::string& folder) {
  return io::exists(io::file_in(folder, infer::Gpt2Folder::kConfigFile)) &&
         !io::holds_checkpoint(folder);
}

}  // namespace

void ModelFlags::declare(Flags& flags) {
  flags.text("--model", "DIR", folder, "What 'octile train --out' wrote, or a Hugging Face GPT-2");
  flags.choice("--precision", {"fp8", "bf16", "fp32"}, precision,
               "Of the GEMMs (as trained, or bf16 for a Hugging Face model)");
}

SavedModel::SavedModel(const ModelFlags& flags) {
  require(
      !flags.folder.empty(),
      "--model is missing; give a folder that 'octile train --out' wrote, or a Hugging Face one");
  if (is_hugging_face_folder(flags.folder)) {
    imported_.emplace(flags.folder);
    const std::string path = io::file_in(flags.folder, "tokenizer.json");
    auto tokenizer = std::make_shared<const io::Tokenizer>(path);
    require(tokenizer->size() <= config().vocabulary, "'{}' has {} tokens, and the model only {}",
            path, tokenizer->size(), config().vocabulary);
    vocabulary_.emplace(std::move(tokenizer));
    options_.precision = Precision::bf16;
    options_.recipe.scaling = Recipe::Scaling::current;
  } else {
    checkpoint_.emplace(flags.folder);
    vocabulary_.emplace(config().vocabulary, checkpoint_->data().is_text);
    options_ = checkpoint_->config().options;
  }
  if (!flags.precision.empty()) options_.precision = parse_precision(flags.precision);
}

std::vector<std::int32_t> SavedModel::end_tokens() const {
  return imported_ ? imported_->end_tokens() : std::vector<std::int32_t>();
}

std::unique_ptr<Gpt> SavedModel::load(const Context& context) const {
  GptOptions options = options_;
  options.precision = train::supported_precision(options.precision, context.target());
  if (options.precision == Precision::fp32) options.memory = Memory::standard;
  auto model = std::make_unique<Gpt>(context, config(), options);
  if (imported_) {
    imported_->load(context, *model);
  } else {
    checkpoint_->load(context, *model);
  }
  return model;
}

}  // namespace octile::cli
