#include "octile/runtime/infer/generate.h"
#include "octile/runtime/models/hub_model.h"

#include <chrono>
#include <limits>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/device_flags.h"
#include "cli/model_flags.h"
#include "cli/output.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/memory/runtime.h"

namespace octile::cli {
namespace {

class Generate final : public Command {
 public:
  void declare(Flags& flags) override {
    constexpr std::int64_t kAny = std::numeric_limits<std::int64_t>::max();
    model_.declare(flags);
    flags.text("--prompt", "TEXT", prompt_, "Text, or token ids if the model reads only ids");
    flags.integer("--tokens", 1, 1 << 24, options_.tokens, "How many to generate (200)");
    flags.real("--temperature", 0, 100, temperature_, "0 is greedy (0, or 1 with --top-k or -p)");
    flags.integer("--top-k", 1, 1 << 24, options_.sampling.top_k, "Draw among the likeliest N");
    flags.real("--top-p", 0, 1, top_p_, "Draw among the likeliest that have this share");
    flags.integer("--seed", 0, kAny, options_.sampling.seed, "Of the draws (0)");
  }

  void run(const CommonFlags& common) override {
    require(top_p_ != 0, "--top-p must be above 0");
    const models::StoredModel stored = model_.open();
    require(!prompt_.empty(), "--prompt is missing or empty");
    const infer::Vocabulary vocabulary = vocabulary_of(stored);
    const std::vector<std::int32_t> prompt = vocabulary.encode(prompt_);
    const int positions = stored.spec.positions;
    const bool may_cut = !stored.is_imported && !stored.tokenizer;
    require(may_cut || prompt.size() <= positions,
            "the prompt has {} tokens, and the model's context holds {}", prompt.size(), positions);

    const Runtime runtime(open_quietly(common));
    const std::unique_ptr<InferenceModel> model = model_.load(runtime.context(), stored);
    if (const auto keys = models::unused_generation_keys(stored.folder); !keys.empty()) {
      notice(fmt::format("generate follows its flags, and not these keys of {}: {}",
                         models::kGenerationFile, fmt::join(keys, ", ")));
    }
    if (prompt.size() > positions) {
      notice(fmt::format("the model sees only the last {} of the prompt's {} tokens", positions,
                         prompt.size()));
    }

    options_.end_tokens = stored.end_tokens;
    // `transformers` may choose any row of the head, even one that the tokenizer cannot spell.
    if (!stored.is_imported) options_.symbols = vocabulary.symbols();
    const bool draws = options_.sampling.top_k > 0 || top_p_ > 0;
    options_.sampling.temperature = temperature_ >= 0 ? temperature_ : (draws ? 1 : 0);
    if (top_p_ > 0) options_.sampling.top_p = top_p_;
    infer::Vocabulary::Stream text(vocabulary);
    if (!common.json) {
      print(text.push(prompt));
      options_.on_token = [&](std::int32_t token) { print(text.push({&token, 1})); };
    }
    const auto start = std::chrono::steady_clock::now();
    const std::vector<std::int32_t> tokens =
        infer::generate(runtime.context(), *model, prompt, options_);
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;

    if (!common.json) {
      print_line(text.finish());
      return;
    }
    print_json({{"text", vocabulary.decode(tokens)},
                {"token_ids", tokens},
                {"tokens_per_s", tokens.size() / spent.count()},
                {"device", runtime.device().name()},
                {"precision", name_of(model->options().precision)}});
  }

 private:
  ModelFlags model_;
  std::string prompt_;
  double temperature_ = -1, top_p_ = -1;  // unless given
  infer::GenerateOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_generate() { return std::make_unique<Generate>(); }

}  // namespace octile::cli
