#include "octile/runtime/convert/convert.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/device_flags.h"
#include "cli/model_flags.h"
#include "cli/output.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/memory/runtime.h"

namespace octile::cli {
namespace {

using convert::ConvertStep;
using convert::Format;

// In the order of their enumerations.
const std::vector<std::string> kFormats = {"octile", "transformers", "compressed-tensors", "fp8"};
const std::vector<std::string> kWeightScalings = {"tensor", "channel", "block"};

// It ignores the experts' weight_global_scale, and draws random weights for any that are not
// packed.
bool transformers_misreads(const models::StoredModel& model,
                           const convert::ConvertOptions& options) {
  if (!options.fp4 || options.format == Format::octile || !model.spec.has_experts()) return false;
  const auto covers_experts = [&](const std::vector<std::string>& patterns) {
    return std::ranges::any_of(model.spec.linears(patterns), &ModelSpec::BlockLinear::experts);
  };
  return options.fp4.has_tensor_scale() || covers_experts(model.keep_bf16) ||
         covers_experts(options.keep_bf16);
}

class StepTable final : public convert::ConvertObserver {
 public:
  StepTable(const Device& device, const models::StoredModel& model, std::int64_t tokens, bool json)
      : device_(device), model_(model), tokens_(tokens), json_(json) {}

  void on_start() override {
    if (tokens_ > 0) announce(device_);
    for (const std::string& line : model_.notices) notice(line);
  }

  void on_progress(const std::string& pass, std::int64_t done) override {
    if (!bar_) bar_.emplace(pass, tokens_);
    bar_->update(done);
    if (done == tokens_) bar_.reset();
  }

  void on_step(const ConvertStep& step) override {
    Json row = {{"step", step.name}, {"bytes", step.bytes}};
    std::string line = fmt::format("{:<11}{:>11}", step.name, format_bytes(step.bytes));
    if (step.perplexity) {
      row["perplexity"] = *step.perplexity;
      line += fmt::format("  perplexity {:.4f}", *step.perplexity);
    }
    if (const std::optional<double> before = std::exchange(previous_, step.perplexity)) {
      const double change = *step.perplexity / *before - 1;
      row["change"] = change;
      line += fmt::format(" ({:+.2f}%)", 100 * change);
    }
    json_ ? print_json(row) : print_line(line);
  }

 private:
  const Device& device_;
  const models::StoredModel& model_;
  std::int64_t tokens_;
  bool json_;
  std::optional<ProgressBar> bar_;
  std::optional<double> previous_;
};

bool rounds_again(const models::StoredModel& model, const convert::ConvertOptions& options) {
  const auto is_narrow = [](const auto& entry) { return is_fp8(entry.second.element); };
  return options.precision == Precision::fp8 &&
         (!model.quantized.empty() ||
          (options.format != Format::octile && std::ranges::any_of(model.weights, is_narrow)));
}

class Convert final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_model_folder(flags, folder_);
    flags.text("--out", "DIR", out_, "A new folder for the result");
    flags.choice("--precision", {"fp8", "bf16", "fp32", "nvfp4", "mxfp4"}, precision_,
                 "Of the weights (as they are)");
    flags.choice("--format", kFormats, format_,
                 "Of the folder; transformers loads all but the first (octile)");
    flags.choice("--weight-scales", kWeightScalings, weight_scales_,
                 "What shares an FP8 scale in compressed-tensors (channel)");
    flags.texts("--keep-bf16", "PATTERN", keep_bf16_, "Linears that stay in BF16, as '*.fc2'");
    flags.choice("--sparsity", {"2:4"}, sparsity_, "Keep the largest two of every four weights");
    flags.texts("--layers", "PATTERN", layers_, "Linears to prune, as '*.mlp' (all in the blocks)");
    flags.texts("--data", "FILE", data_,
                "Text to calibrate FP8 or FP4 on, and to measure each step on");
    flags.toggle("--static-scales", static_scales_, "Fix the inputs' FP8 scales by it too");
    flags.integer("--max-tokens", 2, std::numeric_limits<std::int64_t>::max(), max_tokens_,
                  "Use only the first N tokens of it (8192)");
    flags.integer("--seq", 1, 1 << 24, length_, "Tokens in a window of it (the model's context)");
  }

  void run(const CommonFlags& common) override {
    models::StoredModel model = open_model_folder(folder_);
    const convert::ConvertOptions options = options_for(model);
    if (rounds_again(model, options)) {
      model.notices.emplace_back(
          "the weights are in FP8 already, and are rounded again for their new scales; the model "
          "that they came from would give a more exact result");
    }
    if (options.fp4 && !model.packed.empty()) {
      model.notices.emplace_back(
          "the weights are in FP4 already, and are rounded again; the model that they came from "
          "would give a more exact result");
    }
    if (!options.fp4 && !model.packed.empty()) {
      model.notices.emplace_back(
          "the weights are in FP4, and the result is in a wider type; give --precision nvfp4 or "
          "mxfp4 for 4 bits");
    }
    if (transformers_misreads(model, options)) {
      model.notices.emplace_back(
          "transformers 5.17 reads a 4-bit model's experts only if all of them are in MXFP4, "
          "and so runs this folder wrongly; for that library, give --precision mxfp4 and keep "
          "no expert in BF16");
    }
    const Runtime runtime(open_quietly(common));
    StepTable table(runtime.device(), model, std::ssize(options.tokens), common.json);
    const std::vector<ConvertStep> steps =
        convert::shrink(runtime.context(), model, options, out_, table);
    if (!common.json) return print_line(fmt::format("saved to '{}'", printable(out_)));

    const ConvertStep &first = steps.front(), &last = steps.back();
    Json summary = {
        {"out", out_},
        {"precision",
         options.fp4 ? options.fp4.name : name_of(options.precision.value_or(model.precision))},
        {"bytes", last.bytes},
        {"original_bytes", first.bytes}};
    if (last.perplexity) {
      summary.update({{"perplexity", *last.perplexity},
                      {"original_perplexity", *first.perplexity},
                      {"tokens", options.tokens.size()}});
    }
    print_json(summary);
  }

 private:
  [[nodiscard]] convert::ConvertOptions options_for(const models::StoredModel& model) const {
    constexpr std::int64_t kUsualTokens = 8192;
    require(!out_.empty(), "--out is missing; give a new folder for the converted model");
    require(layers_.empty() || !sparsity_.empty(), "--layers needs --sparsity 2:4");
    const auto format = static_cast<Format>(index_of_choice("format", format_, kFormats));
    require(!precision_.empty() || !sparsity_.empty() || format != Format::octile,
            "give --precision, --sparsity or both, or another --format");
    require((max_tokens_ == 0 && length_ == 0) || !data_.empty(),
            "--max-tokens and --seq need --data");

    convert::ConvertOptions options{.sparse = layers_,
                                    .keep_bf16 = keep_bf16_,
                                    .static_scales = static_scales_,
                                    .format = format};
    if (!sparsity_.empty() && layers_.empty()) options.sparse = {"blocks"};
    if (format != Format::octile)
      options.precision = format == Format::transformers ? Precision::bf16 : Precision::fp8;
    if (!weight_scales_.empty()) {
      options.weight_scaling = static_cast<WeightScaling>(
          index_of_choice("weight scales", weight_scales_, kWeightScalings));
    }
    if (precision_.ends_with("fp4")) {
      options.fp4 = MxFormat::parse(precision_);
      options.precision = Precision::bf16;
    } else if (!precision_.empty()) {
      options.precision = parse_precision(precision_);
    }
    if (data_.empty()) return options;
    options.length = length_;
    options.tokens = sample_tokens(model, data_, max_tokens_ == 0 ? kUsualTokens : max_tokens_);
    return options;
  }

  std::string folder_, out_, precision_, sparsity_, format_ = "octile", weight_scales_;
  std::vector<std::string> keep_bf16_, layers_, data_;
  std::int64_t max_tokens_ = 0, length_ = 0;  // unless given
  bool static_scales_ = false;
};

}  // namespace

std::unique_ptr<Command> make_convert() { return std::make_unique<Convert>(); }

}  // namespace octile::cli
