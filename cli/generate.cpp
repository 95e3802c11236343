#include "octile/runtime/infer/generate.h"
#include "octile/runtime/models/hub_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <nlohmann/json.hpp>

#include "cli/chat.h"
#include "cli/chat_input.h"
#include "cli/commands.h"
#include "cli/device_flags.h"
#include "cli/model_flags.h"
#include "cli/output.h"
#include "cli/prompt_file.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/example_encoding.h"
#include "octile/runtime/io/tokenizer/pattern.h"
#include "octile/runtime/memory/runtime.h"

namespace octile::cli {
namespace {

class Generate final : public Command {
 public:
  void declare(Flags& flags) override {
    constexpr std::int64_t kAny = std::numeric_limits<std::int64_t>::max();
    model_.declare(flags);
    flags.text("--prompt", "TEXT", prompt_, "Text, or token ids if the model reads only ids");
    flags.toggle("--chat", chat_, "Answer --prompt, or each line of input, by the chat template");
    flags.text("--system", "TEXT", system_, "The chat's system message (the template's)");
    flags.integer("--tokens", 1, 1 << 24, options_.tokens, "How many to generate (200)");
    flags.real("--temperature", 0, 100, temperature_, "0 is greedy (0, or 1 with --top-k or -p)");
    flags.integer("--top-k", 1, 1 << 24, options_.sampling.top_k, "Draw among the likeliest N");
    flags.real("--top-p", 0, 1, top_p_, "Draw among the likeliest that have this share");
    flags.integer("--seed", 0, kAny, options_.sampling.seed, "Of the draws (0)");
    prompts_.declare(flags);
  }

  void run(const CommonFlags& common) override {
    require(top_p_ != 0, "--top-p must be above 0");
    require(chat_ || system_.empty(), "--system needs --chat");
    require(!prompts_.is_given() || prompt_.empty(), "give --prompt or --prompts, not both");
    require(!prompts_.is_given() || !model_.has_fp8_attention(),
            "--fp8-attention does not apply to --prompts; see --fp8-kv-cache");
    if (chat_) io::require_utf8(prompt_, "--prompt");
    io::require_utf8(system_, "--system");
    const models::StoredModel stored = model_.open();
    if (prompts_.is_given()) return continue_prompts(stored, common);
    choose_options(stored);
    chat_ ? chat(stored, common) : continue_prompt(stored, common);
  }

 private:
  void choose_options(const models::StoredModel& stored) {
    options_.end_tokens = stored.end_tokens;
    options_.symbols = infer::choosable_symbols(stored);
    const bool draws = options_.sampling.top_k > 0 || top_p_ > 0;
    options_.sampling.temperature = temperature_ >= 0 ? temperature_ : (draws ? 1 : 0);
    if (top_p_ > 0) options_.sampling.top_p = top_p_;
  }

  void continue_prompt(const models::StoredModel& stored, const CommonFlags& common) const {
    require(!prompt_.empty(), "--prompt is missing or empty");
    const infer::Vocabulary vocabulary = vocabulary_of(stored);
    const std::vector<std::int32_t> prompt = vocabulary.encode(prompt_);
    const int positions = stored.spec.positions;
    const bool may_cut = !stored.is_imported && !stored.tokenizer;
    require(may_cut || prompt.size() <= positions,
            "the prompt has {} tokens, and the model's context holds {}", prompt.size(), positions);

    const Runtime runtime(open_quietly(common));
    const std::unique_ptr<InferenceModel> model = load(runtime.context(), stored);
    if (prompt.size() > positions) {
      notice(fmt::format("the model sees only the last {} of the prompt's {} tokens", positions,
                         prompt.size()));
    }
    print_continuation(runtime.context(), *model, vocabulary, prompt, common.json);
  }

  void continue_prompts(const models::StoredModel& stored, const CommonFlags& common) const {
    nlohmann::json defaults = {{"max_tokens", options_.tokens},
                               {"seed", options_.sampling.seed},
                               {"top_k", options_.sampling.top_k}};
    if (temperature_ >= 0) defaults["temperature"] = temperature_;
    if (top_p_ > 0) defaults["top_p"] = top_p_;
    const infer::PromptRecords records =
        prompts_.read(stored, defaults, chat_ ? std::optional(system_) : std::nullopt);
    const Runtime runtime(open_quietly(common));
    print_completions(runtime.context(), *load(runtime.context(), stored), records);
  }

  void chat(const models::StoredModel& stored, const CommonFlags& common) {
    require(stored.tokenizer != nullptr, "--chat needs a tokenizer, and this model has none");
    const infer::Vocabulary vocabulary = vocabulary_of(stored);
    Chat chat(*stored.tokenizer, system_);
    const Runtime runtime(open_quietly(common));
    const std::unique_ptr<InferenceModel> model = load(runtime.context(), stored);
    std::vector<std::string> notices;
    io::reconcile_end_tokens(*stored.tokenizer, options_.end_tokens, notices);
    for (const std::string& line : notices) notice(line);

    const auto answer = [&](const std::string& message) {
      const std::vector<std::int32_t> prompt = chat.ask(message);
      require(prompt.size() <= stored.spec.positions,
              "the chat has {} tokens, and the model's context holds {}", prompt.size(),
              stored.spec.positions);
      require(!prompt.empty() && std::ranges::max(prompt) < stored.spec.vocabulary,
              "the chat has no token, or one that the model lacks");
      chat.add_answer(
          print_continuation(runtime.context(), *model, vocabulary, prompt, common.json));
    };
    if (!prompt_.empty()) return answer(prompt_);
    for_each_message(answer);
  }

  [[nodiscard]] std::unique_ptr<InferenceModel> load(const Context& context,
                                                     const models::StoredModel& stored) const {
    std::unique_ptr<InferenceModel> model = model_.load(context, stored);
    if (const auto keys = models::unused_generation_keys(stored.settings_folder()); !keys.empty()) {
      notice(fmt::format("generate follows its flags, and not these keys of {}: {}",
                         models::kGenerationFile, fmt::join(keys, ", ")));
    }
    return model;
  }

  // Returns its text. A chat shows neither the prompt nor the end token.
  std::string print_continuation(const Context& context, const InferenceModel& model,
                                 const infer::Vocabulary& vocabulary,
                                 const std::vector<std::int32_t>& prompt, bool json) const {
    infer::GenerateOptions options = options_;
    const auto is_shown = [&](std::int32_t token) {
      return !chat_ || std::ranges::count(options.end_tokens, token) == 0;
    };
    infer::Vocabulary::Stream stream(vocabulary);
    if (!json && !chat_) print(stream.push(prompt));
    if (!json) {
      options.on_token = [&](std::int32_t token) {
        if (is_shown(token)) print(stream.push({&token, 1}));
      };
    }
    const auto start = std::chrono::steady_clock::now();
    const std::vector<std::int32_t> tokens = infer::generate(context, model, prompt, options);
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;

    std::string text =
        vocabulary.decode({tokens.begin(), std::ranges::find_if_not(tokens, is_shown)});
    if (!json) {
      print_line(stream.finish());
      return text;
    }
    print_json({{"text", text},
                {"token_ids", tokens},
                {"tokens_per_s", tokens.size() / spent.count()},
                {"device", context.device().name()},
                {"precision", models::precision_name(model.options())}});
    return text;
  }

  ModelFlags model_;
  PromptFile prompts_;
  std::string prompt_, system_;
  bool chat_ = false;
  double temperature_ = -1, top_p_ = -1;  // unless given
  infer::GenerateOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_generate() { return std::make_unique<Generate>(); }

}  // namespace octile::cli
