#include "octile/runtime/train/job_examples.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/autotune/digest.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/documents.h"
#include "octile/runtime/io/example_windows.h"

namespace octile::train {
namespace {

// Documents can be divided, and so keep the usual length.
int length_to_fit(const io::Examples& examples, const RunConfig& config) {
  const std::int64_t context = config.model.positions;
  std::int64_t longest = 1;
  for (const io::Example& example : examples.list) {
    const std::int64_t inputs =
        example.is_document ? config.length : std::ssize(example.tokens) - 1;
    if (inputs > context && config.bad_records != io::BadRecords::truncate) continue;
    longest = std::max(longest, std::min(inputs, context));
  }
  return static_cast<int>(longest);
}

io::Examples take_last_tenth(io::Examples& examples) {
  require(examples.size() > 1, "holding out an example takes at least two; or give --val-data");
  const auto kept = examples.list.begin() + examples.size() * 9 / 10;
  io::Examples last{{kept, examples.list.end()}, examples.storage};
  examples.list.erase(kept, examples.list.end());
  return last;
}

std::string digest_of(const io::Examples& examples) {
  std::string digests;
  for (const io::Example& example : examples.list) {
    digests += autotune::digest(
        {reinterpret_cast<const char*>(example.tokens.data()), example.tokens.size_bytes()});
  }
  return autotune::digest(digests);
}

bool should_pack(const RunConfig& config, std::int64_t examples, int ranks) {
  // LongRoPE depends on a sequence's length, and one step already takes all of so few examples.
  return config.pack && config.model.spec().same_rope_until(1) >= config.length &&
         examples > std::int64_t{config.windows_per_step()} * ranks;
}

}  // namespace

void open_examples(Job& job, const Request& request, const io::DataFiles& files,
                   const io::DataFiles& validation, bool may_fit_length) {
  RunConfig& config = job.config;
  require(job.data.is_text, "examples need a tokenizer, and this model has none");
  require(!config.documents,
          "--documents is for text and token ids; each example is a document already");
  const io::ExampleEncoding encoding{job.data.tokenizer, job.data.end_tokens, config.bad_records};
  const auto read = [&](const io::DataFiles& from) {
    return from.read_examples(encoding, config.model.vocabulary, request.prepare_data, job.notices);
  };
  const auto fit = [&](io::Examples& examples) {
    io::fit_examples(examples, config.length, config.model.positions, config.bad_records,
                     job.notices);
  };
  io::Examples training = read(files), held_out = read(validation);
  if (may_fit_length) {
    config.length = std::max(length_to_fit(training, config), length_to_fit(held_out, config));
  }
  fit(training);
  if (held_out.list.empty()) {
    held_out = take_last_tenth(training);
  } else {
    fit(held_out);
  }

  const std::int64_t count = training.size();
  job.data.tokens = training.count_tokens();
  job.data.digest = digest_of(training);
  const bool pack = should_pack(config, count, request.ranks);
  const auto windows =
      std::make_shared<io::ExampleWindows>(std::move(training), config.length, pack);
  config.is_packed = windows->is_packed();
  config.options.masked_targets = true;
  job.windows_per_epoch = windows->size();
  job.training = std::make_shared<io::Shuffled>(windows, config.seed);
  job.held_out =
      std::make_shared<io::ExampleWindows>(std::move(held_out), config.length, config.is_packed);
  job.data_description = fmt::format("{} examples", count);
  if (!config.is_packed) return;
  job.data_description +=
      fmt::format(" packed into {} sequences ({:.0f}% full)", windows->size(),
                  100.0 * job.data.tokens / windows->size() / (config.length + 1));
}

}  // namespace octile::train
