#include "octile/runtime/infer/generate.h"

#include <chrono>
#include <limits>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/run_flags.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/infer/vocabulary.h"
#include "octile/runtime/tensor/runtime.h"

namespace octile::cli {
namespace {

class Generate final : public Command {
 public:
  void declare(Flags& flags) override {
    constexpr std::int64_t kAny = std::numeric_limits<std::int64_t>::max();
    flags.text("--model", "DIR", folder_, "A folder that 'octile train --out' wrote");
    flags.text("--prompt", "TEXT", prompt_, "Text, or token ids if the model learnt from ids");
    flags.integer("--tokens", 1, 1 << 24, options_.tokens, "How many to generate (200)");
    flags.real("--temperature", 0, 100, temperature_, "0 is greedy (0, or 1 with --top-k)");
    flags.integer("--top-k", 1, 1 << 24, options_.sampling.top_k, "Draw among the likeliest N");
    flags.integer("--seed", 0, kAny, options_.sampling.seed, "Of the draws (0)");
    flags.choice("--precision", {"fp8", "bf16", "fp32"}, precision_, "Of the GEMMs (as trained)");
  }

  void run(const CommonFlags& common) override {
    require(!folder_.empty(), "--model is missing; give a folder that 'octile train --out' wrote");
    require(!prompt_.empty(), "--prompt is missing or empty");
    const train::Checkpoint checkpoint(folder_);
    const train::RunConfig& config = checkpoint.config();
    const infer::Vocabulary vocabulary(config.model.vocabulary, checkpoint.data().is_text);
    const std::vector<std::int32_t> prompt = vocabulary.encode(prompt_);

    const Runtime runtime(open_quietly(common));
    GptOptions options = config.options;
    if (!precision_.empty()) options.precision = parse_precision(precision_);
    options.precision = train::supported_precision(options.precision, runtime.device().target());
    if (options.precision == Precision::fp32) options.memory = Memory::standard;
    Gpt model(runtime.context(), config.model, options);
    checkpoint.load(runtime.context(), model);
    announce(runtime.device());

    options_.symbols = vocabulary.symbols();
    options_.sampling.temperature = temperature_ >= 0             ? temperature_
                                    : options_.sampling.top_k > 0 ? 1
                                                                  : 0;
    if (!common.json) {
      print(vocabulary.decode(prompt));
      options_.on_token = [&](std::int32_t token) {
        print(std::string(vocabulary.separator()) + vocabulary.decode({&token, 1}));
      };
    }
    const auto start = std::chrono::steady_clock::now();
    const std::vector<std::int32_t> tokens =
        infer::generate(runtime.context(), model, prompt, options_);
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;

    if (!common.json) {
      print("\n");
      return;
    }
    print_json({{"text", vocabulary.decode(tokens)},
                {"token_ids", tokens},
                {"tokens_per_s", tokens.size() / spent.count()},
                {"device", runtime.device().name()},
                {"precision", name_of(options.precision)}});
  }

 private:
  std::string folder_, prompt_, precision_;
  double temperature_ = -1;  // unless given
  infer::GenerateOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_generate() { return std::make_unique<Generate>(); }

}  // namespace octile::cli
