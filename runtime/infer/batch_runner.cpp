#include "octile/runtime/infer/batch_runner.h"

#include <algorithm>
#include <bit>
#include <set>

#include "octile/compiler/support/arithmetic.h"
#include "octile/ops/attention/paged.h"
#include "octile/runtime/functional/embedding.h"
#include "octile/runtime/models/transformer.h"

namespace octile::infer {

struct StepInputs {
  Tensor tokens;
  PagedBatch batch;
  Tensor last_rows;  // those that choose a token; undefined in decoding, where all do
  Tensor settings;
};

namespace {

using Words = std::vector<std::int32_t>;
constexpr int kSettingsWords = ops::SampleSettings::kWords;

DType cache_element(const InferenceModel& model, const BatchOptions& options) {
  return options.fp8_cache ? e4m3 : activation_type(model.options().precision);
}

// As many as suit every block.
int tokens_in_tile(const ModelSpec& spec) {
  int group = 1;
  for (const BlockSpec& block : spec.blocks)
    group = std::max(group, block.attention.heads.queries / block.attention.heads.keys);
  return std::max(ops::kQueryTileRows / group, 1);
}

std::vector<KvPages> zeroed_cache(const Context& context, const InferenceModel& model,
                                  const BatchOptions& options, std::int64_t pages) {
  std::vector<KvPages> cache;
  for (const BlockSpec& block : model.spec().blocks)
    cache.push_back(
        KvPages::zeros(context, cache_element(model, options), block.attention.heads, pages));
  return cache;
}

// Few sizes need few graphs. In FP32, no batch may choose kernels that sum in another order: on a
// GPU each size has its own, and on the CPU a single row has.
std::int64_t padded_rows(const Context& context, const InferenceModel& model, std::int64_t rows,
                         std::int64_t step_tokens) {
  constexpr std::int64_t kGranule = 16;
  if (model.options().precision == Precision::fp32)
    rows = std::max<std::int64_t>(context.target().is_cpu() ? rows : step_tokens, 2);
  if (rows > kGranule) return round_up(rows, kGranule);
  return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(rows));
}

void pass(const Context& context, const InferenceModel& model, const StepInputs& inputs,
          std::span<const KvPages> cache, int symbols, const Tensor& chosen) {
  const Transformer& transformer = model.transformer();
  Tensor x = transformer.features(context, inputs.tokens, inputs.batch, cache);
  const std::int64_t rows = inputs.settings.size() / kSettingsWords;
  if (rows == 0) return;
  if (inputs.last_rows)
    x = embed(context, inputs.last_rows.strided({1, rows}, {rows, 1}), x, {}, x.element());
  const Tensor logits = transformer.head().logits(context, x);
  context.run(ops::Sample{symbols},
              {{"logits", logits.slice(1, 0, symbols)},
               {"settings", inputs.settings.strided({rows, kSettingsWords}, {kSettingsWords, 1})},
               {"tokens", chosen}});
}

// Lays vectors end to end in one tensor, for a single upload.
class Packer {
 public:
  static constexpr std::size_t kAlignment = 4;  // words

  explicit Packer(const Tensor& destination) : destination_(&destination) {}

  Tensor add(const Words& part) {
    const std::int64_t first = std::ssize(words_);
    words_.insert(words_.end(), part.begin(), part.end());
    words_.resize(round_up(words_.size(), kAlignment));
    return destination_->slice(0, first, std::ssize(part));
  }
  void upload(const Context& context) const {
    context.write(destination_->slice(0, 0, std::ssize(words_)), words_);
  }

 private:
  const Tensor* destination_;
  Words words_;
};

}  // namespace

std::int64_t default_step_tokens(const Context& context, const InferenceModel& model) {
  // On a GPU, every FP32 step is padded to the limit.
  return context.target().is_cpu() || model.options().precision == Precision::fp32 ? 256 : 2048;
}

BatchRunner::BatchRunner(const Context& context, const InferenceModel& model,
                         const BatchLimits& limits, const BatchOptions& options)
    : model_(&model),
      limits_(limits),
      symbols_(options.symbols > 0 ? std::min(options.symbols, model.spec().vocabulary)
                                   : model.spec().vocabulary),
      tile_tokens_(tokens_in_tile(model.spec())),
      pool_(context.device()),
      temporaries_(pool_),
      context_(context.device(), context.stream(), temporaries_),
      page_table_(context_.zeros(i32, {limits.sequences, limits.pages_each})),
      table_rows_(limits.sequences) {
  cache_ = zeroed_cache({context.device(), context.stream(), pool_}, model, options, limits.pages);
  constexpr int kWordsPerRow = 6 + kSettingsWords;  // see upload()
  const std::int64_t most_rows = padded(limits.step_tokens);
  words_ = context_.empty(i32, {kWordsPerRow * (most_rows + std::int64_t{Packer::kAlignment})});
  chosen_ = context_.empty(i32, {most_rows});
}

std::size_t BatchRunner::page_bytes(const InferenceModel& model, const BatchOptions& options) {
  std::size_t bytes = 0;
  for (const BlockSpec& block : model.spec().blocks)
    bytes += KvPages::page_bytes(cache_element(model, options), block.attention.heads);
  return bytes;
}

std::vector<std::int32_t> BatchRunner::run(std::span<const Chunk> chunks,
                                           std::span<const ops::SampleSettings> sampling) {
  for (const Chunk& chunk : chunks) update_page_table(*chunk.sequence);
  const StepInputs inputs = upload(chunks, sampling);
  const auto step = [&] { pass(context_, *model_, inputs, cache_, symbols_, chosen_); };
  if (inputs.last_rows) {
    step();
  } else if (std::unique_ptr<Graph>& graph = graphs_[inputs.tokens.size()]; graph) {
    graph->replay();
  } else {
    // Kernels are chosen, and may be tuned, on a run that is not being captured.
    step();
    graph = context_.stream().capture(step);
  }
  return context_.read_integers(chosen_.slice(0, 0, std::ssize(sampling)));
}

std::int64_t BatchRunner::padded(std::int64_t rows) const {
  return padded_rows(context_, *model_, rows, limits_.step_tokens);
}

void BatchRunner::update_page_table(const Sequence& sequence) {
  Words& row = table_rows_[sequence.slot];
  if (row == sequence.pages) return;
  row = sequence.pages;
  context_.write(page_table_[sequence.slot].slice(0, 0, std::ssize(row)), row);
}

StepInputs BatchRunner::upload(std::span<const Chunk> chunks,
                               std::span<const ops::SampleSettings> sampling) {
  Words tokens, positions, sequences, lengths, tile_starts, last_rows;
  const auto add_row = [&](std::int32_t token, std::int64_t position, int slot, std::size_t length,
                           bool starts_tile) {
    if (starts_tile) tile_starts.push_back(std::ssize(tokens));
    tokens.push_back(token);
    positions.push_back(position);
    sequences.push_back(slot);
    lengths.push_back(length);
  };
  for (const Chunk& chunk : chunks) {
    const Sequence& sequence = *chunk.sequence;
    for (std::int64_t i = 0, position = sequence.cached; i < chunk.count; ++i, ++position) {
      add_row(sequence.tokens[position], position, sequence.slot, sequence.tokens.size(),
              i % tile_tokens_ == 0);
    }
    if (chunk.is_last()) last_rows.push_back(std::ssize(tokens) - 1);
  }
  const bool only_decodes = last_rows.size() == tokens.size();
  // Padding repeats a real token, and so is unlikely to raise an amax or to need another expert.
  for (const std::int64_t rows = padded(std::ssize(tokens)); std::ssize(tokens) < rows;)
    add_row(tokens.front(), -1, 0, 0, true);
  tile_starts.push_back(std::ssize(tokens));

  if (!last_rows.empty()) last_rows.resize(padded(std::ssize(last_rows)));
  Words settings(last_rows.size() * kSettingsWords);
  std::ranges::copy(std::as_bytes(sampling), std::as_writable_bytes(std::span(settings)).begin());

  Packer packer(words_);
  StepInputs inputs{packer.add(tokens),
                    {packer.add(positions), packer.add(sequences), packer.add(lengths),
                     packer.add(tile_starts), page_table_},
                    only_decodes ? Tensor() : packer.add(last_rows),
                    packer.add(settings)};
  packer.upload(context_);
  return inputs;
}

void dry_run_batches(const Context& context, const InferenceModel& model, int symbols) {
  constexpr std::int64_t kPagesEach = 16, kPages = 2048;  // with which attention is tuned
  const std::int64_t most = default_step_tokens(context, model);
  std::set<std::int64_t> sizes;
  for (std::int64_t rows = 1; rows <= most; ++rows)
    sizes.insert(padded_rows(context, model, rows, most));
  for (const bool fp8_cache : {false, context.target().has_fp8()}) {
    const std::vector<KvPages> cache =
        zeroed_cache(context, model, {.fp8_cache = fp8_cache}, kPages);
    for (const std::int64_t rows : sizes) {
      const Tensor each = context.empty(i32, {rows});
      const StepInputs inputs{each,
                              {each, each, each, context.empty(i32, {rows + 1}),
                               context.empty(i32, {rows, kPagesEach})},
                              each,
                              context.empty(i32, {rows * kSettingsWords})};
      pass(context, model, inputs, cache, symbols, each);
    }
  }
}

}  // namespace octile::infer
