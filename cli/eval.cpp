#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/device_flags.h"
#include "cli/model_flags.h"
#include "cli/output.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/infer/evaluate.h"
#include "octile/runtime/memory/runtime.h"

namespace octile::cli {
namespace {

class Eval final : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    data_.declare(flags);
    flags.integer("--max-tokens", 2, kAll, max_tokens_, "Use only the first N tokens (all)");
    flags.integer("--seq", 1, 1 << 24, length_, "Tokens in a window (the model's context)");
  }

  void run(const CommonFlags& common) override {
    const models::StoredModel stored = model_.open();
    require(!data_.paths.empty(), "--data is missing; give a file of text, token ids or examples");
    const int length = infer::window_length(stored.spec, length_);
    const auto data = data_.open(stored, max_tokens_, length);

    const Runtime runtime(open_quietly(common));
    const std::unique_ptr<InferenceModel> model = model_.load(runtime.context(), stored);
    const auto [loss, tokens] = measure(runtime.context(), *model, data, length);
    const std::string precision = models::precision_name(model->options());
    const auto* examples = std::get_if<io::Examples>(&data);
    const std::int64_t scored = examples != nullptr ? examples->count_scored_tokens() : tokens - 1;
    if (!common.json) {
      print_line(fmt::format(
          "perplexity {:.4f}, loss {:.4f}, on {} tokens in {}{}", std::exp(loss), loss, tokens,
          precision, examples != nullptr ? fmt::format(", {} of them scored", scored) : ""));
      return;
    }
    print_json({{"perplexity", std::exp(loss)},
                {"loss", loss},
                {"tokens", tokens},
                {"scored_tokens", scored},
                {"device", runtime.device().name()},
                {"precision", precision}});
  }

 private:
  static constexpr std::int64_t kAll = std::numeric_limits<std::int64_t>::max();

  // The mean loss, and how many tokens were read.
  static std::pair<double, std::int64_t> measure(const Context& context,
                                                 const InferenceModel& model,
                                                 const std::variant<io::Corpus, io::Examples>& data,
                                                 int length) {
    const auto* examples = std::get_if<io::Examples>(&data);
    const std::int64_t tokens =
        examples != nullptr ? examples->count_tokens() : std::get<io::Corpus>(data).size();
    ProgressBar bar("evaluating", tokens);
    const auto progress = [&](std::int64_t done) { bar.update(done); };
    if (examples != nullptr) return {infer::mean_loss(context, model, *examples, progress), tokens};
    return {infer::mean_loss(context, model, std::get<io::Corpus>(data), length, progress), tokens};
  }

  ModelFlags model_;
  DataFlags data_;
  std::int64_t max_tokens_ = kAll;
  std::int64_t length_ = 0;  // unless given
};

}  // namespace

std::unique_ptr<Command> make_eval() { return std::make_unique<Eval>(); }

}  // namespace octile::cli
