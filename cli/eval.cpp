#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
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
    flags.texts("--data", "FILE", data_, "Text, or token ids");
    flags.integer("--max-tokens", 2, kAll, max_tokens_, "Use only the first N tokens (all)");
    flags.integer("--seq", 1, 1 << 24, length_, "Tokens in a window (the model's context)");
  }

  void run(const CommonFlags& common) override {
    const models::StoredModel stored = model_.open();
    require(!data_.empty(), "--data is missing; give a file of text or of token ids");
    const int length = infer::window_length(stored.spec, length_);
    const io::Corpus tokens = vocabulary_of(stored).open(data_, max_tokens_);

    const Runtime runtime(open_quietly(common));
    const std::unique_ptr<InferenceModel> model = model_.load(runtime.context(), stored);
    const double loss = measure(runtime.context(), *model, tokens, length);
    const std::string_view precision = name_of(model->options().precision);
    if (!common.json) {
      print_line(fmt::format("perplexity {:.4f}, loss {:.4f}, on {} tokens in {}", std::exp(loss),
                             loss, tokens.size(), precision));
      return;
    }
    print_json({{"perplexity", std::exp(loss)},
                {"loss", loss},
                {"tokens", tokens.size()},
                {"device", runtime.device().name()},
                {"precision", precision}});
  }

 private:
  static constexpr std::int64_t kAll = std::numeric_limits<std::int64_t>::max();

  static double measure(const Context& context, InferenceModel& model, const io::Corpus& tokens,
                        int length) {
    ProgressBar bar("evaluating", tokens.size());
    return infer::mean_loss(context, model, tokens, length,
                            [&](std::int64_t done) { bar.update(done); });
  }

  ModelFlags model_;
  std::vector<std::string> data_;
  std::int64_t max_tokens_ = kAll;
  std::int64_t length_ = 0;  // unless given
};

}  // namespace

std::unique_ptr<Command> make_eval() { return std::make_unique<Eval>(); }

}  // namespace octile::cli
