#include "bench/batch.h"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "bench/copy_speed.h"
#include "bench/random_llama.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/paged.h"
#include "octile/runtime/functional/random.h"
#include "octile/runtime/infer/batch_runner.h"
#include "octile/runtime/memory/dry_run.h"
#include "octile/runtime/models/inference_gpt.h"
#include "octile/runtime/tuning/benchmark.h"
#include "octile/runtime/tuning/tuner.h"

namespace octile::bench {
namespace {

using Integers = std::vector<std::int32_t>;

struct Sizes {
  std::vector<int> long_contexts, batches;
  int context, steps;   // of decoding
  int prompts, length;  // of throughput
};

Sizes sizes_of(const BatchSuite& suite) {
  if (suite.is_full_size) return {{8192, 32768}, {1, 16, 128}, 1024, 64, 1000, 128};
  return {{128, 256}, {1, 4}, 64, 2, 6, 8};
}

double milliseconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

Integers random_ids(std::size_t count, int vocabulary, std::mt19937& random) {
  Integers ids(count);
  std::ranges::generate(ids, [&] { return random() % vocabulary; });
  return ids;
}

// One block's attention for a token at the end of `length`, with RoPE and the cache's extension.
// The blocks take turns, so that no cache is in L2.
Row read_cache(const Context& outer, const GptConfig& config, DType element, int length) {
  Pool pool(outer.device());
  const Context context(outer.device(), outer.stream(), pool);
  const AttentionHeads heads = config.attention_heads();
  const std::int64_t pages = infer::pages_for(length), rows = pages * 2 * heads.keys;
  std::vector<KvPages> caches;
  for (int block = 0; block < config.layers; ++block) {
    const Tensor entries =
        caches.emplace_back(KvPages::zeros(context, element, heads, pages)).entries;
    fill_random(context,
                entries.strided({rows * ops::kPageTokens, heads.size}, {entries.stride(2), 1}), {});
  }
  const auto integers = [&](const Integers& values) {
    Tensor tensor = context.empty(i32, {std::ssize(values)});
    context.write(tensor, values);
    return tensor;
  };
  Integers table(pages);
  std::iota(table.begin(), table.end(), 0);
  std::ranges::shuffle(table, std::mt19937(1));
  const PagedBatch batch{integers({length - 1}), integers({0}), integers({length}),
                         integers({0, 1}), integers(table).strided({1, pages}, {pages, 1})};
  const Tensor qkv = context.empty(bf16, {1, heads.qkv_columns()});
  fill_random(context, qkv, {.seed = 1});
  const Rope rope{config.frequencies(context)};
  const auto attend = [&](const Context& where, int run) {
    paged_attention(where, qkv, heads, rope, {batch, caches[run % config.layers]});
  };
  const DryRun dry(context.device());
  attend(dry.context(), 0);
  warm_up(context.device(), dry.calls());
  attend(context, 0);
  return {.ms = benchmark(context.stream(), {[&](int run) { attend(context, run); }},
                          {.rotation = config.layers})[0],
          .bytes = static_cast<double>(pages * KvPages::page_bytes(element, heads))};
}

// The same step again and again, by the host's clock, after a real prefill.
Row decode(const Context& context, const InferenceModel& model, const infer::BatchOptions& options,
           int batch, const Sizes& sizes) {
  const std::int64_t each = infer::pages_for(sizes.context);
  infer::BatchRunner runner(context, model, {batch, sizes.context, batch * each, each}, options);
  std::mt19937 random(1);
  std::vector<infer::Sequence> sequences(batch);
  std::vector<infer::Chunk> step;
  for (int slot = 0; infer::Sequence& sequence : sequences) {
    sequence = {.tokens = random_ids(sizes.context, model.spec().vocabulary, random),
                .pages = Integers(each),
                .slot = slot++};
    std::iota(sequence.pages.begin(), sequence.pages.end(), sequence.slot * each);
    const infer::Chunk prefill{&sequence, sizes.context - 1};
    runner.run({&prefill, 1}, {});
    sequence.cached = prefill.count;
    step.push_back({&sequence, 1});
  }
  const std::vector<ops::SampleSettings> greedy(batch);
  const auto run = [&](int steps) {
    for (int i = 0; i < steps; ++i) runner.run(step, greedy);
  };
  run(2);  // captures the graph, and loads it onto the device
  return {
      .ms = milliseconds_of([&] { run(sizes.steps); }) / sizes.steps,
      .bytes = static_cast<double>(model.linear_bytes() +
                                   batch * each * infer::BatchRunner::page_bytes(model, options))};
}

// Mixed lengths are uniform from an eighth of `length`, up to 8 times it in and 4 times it out.
std::vector<infer::Request> workload(const Sizes& sizes, int vocabulary, bool is_mixed) {
  std::mt19937 random(1);
  const auto length = [&](int times) {
    const int least = sizes.length / 8;
    return is_mixed ? least + random() % (times * sizes.length - least + 1) : sizes.length;
  };
  std::vector<infer::Request> requests(sizes.prompts);
  for (infer::Request& request : requests) {
    request.prompt = random_ids(length(8), vocabulary, random);
    request.max_tokens = static_cast<std::int64_t>(length(4));
  }
  return requests;
}

// A row that has not been measured yet.
struct Trial {
  enum class Op : std::uint8_t { kv_read, batch_decode, throughput };

  Op op;
  Precision precision;
  bool fp8_cache;
  int size;  // the context, the batch, or whether lengths are mixed

  [[nodiscard]] std::string name() const {
    return std::array{"kv_read", "batch_decode", "throughput"}[static_cast<int>(op)];
  }
  [[nodiscard]] std::string variant() const {
    const char* cache = fp8_cache ? "fp8 cache" : "bf16 cache";
    if (op == Op::kv_read) return fmt::format("{}, context {}", cache, size);
    return fmt::format("{} weights, {}, {}", name_of(precision), cache,
                       op == Op::batch_decode ? fmt::format("batch {}", size)
                                              : (size != 0 ? "mixed lengths" : "equal lengths"));
  }
};

std::vector<Trial> trials_of(const BatchSuite& suite, const Target& target) {
  using enum Trial::Op;
  const Sizes sizes = sizes_of(suite);
  std::vector<Trial> trials;
  for (const bool fp8_cache : {false, true}) {
    for (const int length : sizes.long_contexts)
      trials.push_back({kv_read, Precision::bf16, fp8_cache, length});
  }
  for (const auto& [precision, fp8_cache] :
       {std::pair{Precision::bf16, false}, {Precision::fp8, false}, {Precision::fp8, true}}) {
    for (const int batch : sizes.batches)
      trials.push_back({batch_decode, precision, fp8_cache, batch});
    for (const int is_mixed : {0, 1})
      trials.push_back({throughput, precision, fp8_cache, is_mixed});
  }
  std::erase_if(trials, [&](const Trial& trial) {
    const bool needs_fp8 = trial.fp8_cache || trial.precision == Precision::fp8;
    return (needs_fp8 && !target.has_fp8()) ||
           (trial.name() + " " + trial.variant()).find(suite.only) == std::string::npos;
  });
  require(!trials.empty(), "no row matches '{}'", suite.only);
  return trials;
}

// A Llama with random weights, whose products are tuned for these numbers of tokens.
std::unique_ptr<InferenceGpt> tuned_model(const Context& context, const GptConfig& config,
                                          Precision precision, const std::vector<int>& counts) {
  const DryRun dry(context.device());
  const InferenceGpt stand_in(dry.context(), config, {precision});
  for (const int count : counts)
    std::ignore = stand_in.next_logits(dry.context(), dry.context().empty(i32, {count, 1}));
  std::vector<autotune::Call> calls = dry.calls();
  std::erase_if(calls, [](const autotune::Call& call) { return call.problem.op() != "gemm"; });
  warm_up(context.device(), calls);
  auto model = std::make_unique<InferenceGpt>(context, config, InferenceOptions{precision});
  randomize(context, *model);
  return model;
}

// A first run, on enough of the requests that some must wait, compiles the kernels.
BatchResult generate(const Context& context, const InferenceModel& model,
                     const infer::BatchOptions& options,
                     const std::vector<infer::Request>& requests) {
  const auto run = [&](const std::vector<infer::Request>& some) {
    infer::generate_batch(context, model, some, options);
  };
  const auto count = std::min<std::ptrdiff_t>(std::ssize(requests), options.sequences * 3 / 2);
  run({requests.begin(), requests.begin() + count});
  const double ms = milliseconds_of([&] { run(requests); });
  BatchResult result{{.ms = ms}};
  std::int64_t tokens = 0;
  for (const infer::Request& request : requests) {
    tokens += request.max_tokens;
    result.lengths.emplace_back(request.prompt.size(), request.max_tokens);
  }
  result.tokens_per_s = 1000 * tokens / ms;
  return result;
}

}  // namespace

BatchSuite::BatchSuite(const Device& device, std::string sizes, std::string only)
    : shape(std::move(sizes)), only(std::move(only)), is_full_size(device.info().is_gpu()) {
  // Llama 3's 8B model.
  if (shape.empty()) shape = is_full_size ? "4096x14336x32" : "128x352x2";
  model = decoded_model(shape, is_full_size);
  model.positions = 2048;
  model.kv_heads = model.heads % 4 == 0 ? model.heads / 4 : model.heads;
  if (is_full_size) model.vocabulary = 128256;
  model.validate();
}

void measure_batches(const Context& context, const BatchSuite& suite,
                     const std::function<void(const BatchResult&)>& report) {
  const std::vector<Trial> trials = trials_of(suite, context.target());
  const Sizes sizes = sizes_of(suite);
  const double bytes_per_ms = copy_bytes_per_ms(context);
  std::unique_ptr<InferenceGpt> model;
  for (const Trial& trial : trials) {
    const infer::BatchOptions options{.fp8_cache = trial.fp8_cache};
    if (trial.op != Trial::Op::kv_read &&
        (!model || model->options().precision != trial.precision)) {
      model.reset();
      model = tuned_model(
          context, suite.model, trial.precision,
          suite.is_full_size ? std::vector{1, 16, 64, 128, 192, 256, 2048} : sizes.batches);
    }
    BatchResult result;
    Row& row = result.row;
    if (trial.op == Trial::Op::kv_read) {
      row = read_cache(context, suite.model, trial.fp8_cache ? e4m3 : bf16, trial.size);
    } else if (trial.op == Trial::Op::batch_decode) {
      row = decode(context, *model, options, trial.size, sizes);
      result.tokens_per_s = 1000 * trial.size / *row.ms;
    } else {
      result = generate(context, *model, options,
                        workload(sizes, suite.model.vocabulary, trial.size != 0));
    }
    row.op = row.group = trial.name();
    row.shape = suite.shape;
    row.variant = trial.variant();
    if (row.bytes > 0) row.peer = "copy", row.peer_ms = row.bytes / bytes_per_ms;
    report(result);
  }
}

Json to_json(const BatchResult& result) {
  Json object = to_json(result.row);
  object["tokens_per_s"] = or_null(result.tokens_per_s);
  if (!result.lengths.empty()) object["lengths"] = result.lengths;
  return object;
}

std::string summary_line(const BatchResult& result) {
  const Row& row = result.row;
  std::string line = fmt::format("{:<12} {:<40} {:10.4f} ms", row.op, row.variant, *row.ms);
  if (result.tokens_per_s) line += fmt::format(", {:.0f} tokens/s", *result.tokens_per_s);
  if (row.ratio()) line += fmt::format(", {} = {:.2f} of a copy", row.rate(row.ms), *row.ratio());
  return line;
}

}  // namespace octile::bench
