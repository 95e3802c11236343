#include "octile/runtime/train/job_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "octile/autotune/digest.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/infer/vocabulary.h"
#include "octile/runtime/io/documents.h"
#include "octile/runtime/io/examples.h"

namespace octile::train {
namespace {

using Files = std::vector<std::shared_ptr<io::TokenFile>>;

Files open_files(const std::vector<std::string>& paths) {
  Files files;
  files.reserve(paths.size());
  for (const std::string& path : paths) files.push_back(std::make_shared<io::TokenFile>(path));
  return files;
}

std::string digest_of(std::span<const std::int32_t> tokens) {
  return autotune::digest({reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()});
}

// All of a small corpus, and evenly spaced pieces of one that would take long to read.
std::vector<std::int32_t> sample_of(const io::Corpus& corpus) {
  constexpr std::int64_t kPieces = 256, kPieceTokens = 4096;
  const std::int64_t stride = std::max(kPieceTokens, corpus.size() / kPieces);
  std::vector<std::int32_t> sample;
  for (std::int64_t first = 0; first < corpus.size(); first += stride) {
    const std::int64_t count = std::min(kPieceTokens, corpus.size() - first);
    sample.resize(sample.size() + count);
    corpus.read(first, std::span(sample).last(count), std::numeric_limits<int>::max());
  }
  return sample;
}

void open_stride_task(Job& job) {
  const int vocabulary = job.config.model.vocabulary;
  require(!job.data.is_text, "--data is missing, and a model of text cannot learn the stride task");
  require(vocabulary >= io::StrideTask::kSymbols,
          "the stride task needs a vocabulary of at least {}, not {}; raise it, or give --data",
          io::StrideTask::kSymbols, vocabulary);
  job.data.tokens = 0;
  job.data.digest.clear();
  job.data_description = "the stride task";
  job.training = std::make_shared<io::StrideTask>(job.config.length, job.config.seed);
}

// The parts to train on and to hold out.
std::pair<io::Corpus, io::Corpus> split(const Files& files, const Files& validation, int length) {
  const auto join = [](const Files& parts) {
    return io::Corpus(
        std::vector<std::shared_ptr<const io::TokenFile>>(parts.begin(), parts.end()));
  };
  const io::Corpus whole = join(files);
  if (!validation.empty()) {
    const io::Corpus held_out = join(validation);
    require(held_out.is_text() == whole.is_text(), "{} holds {} but {} holds {}; give one kind",
            held_out.name(), held_out.encoding(), whole.name(), whole.encoding());
    return {whole, held_out};
  }
  const std::int64_t kept = whole.size() * 9 / 10;
  require(whole.size() - kept > length,
          "{} is too short: it has {} tokens, and holding out a tenth with --seq {} takes {}",
          whole.name(), whole.size(), length, 10 * length + 1);
  return {whole.slice(0, kept), whole.slice(kept, whole.size() - kept)};
}

void open_corpus(Job& job, const Files& files, const Files& validation) {
  const int length = job.config.length, vocabulary = job.config.model.vocabulary;
  const std::string encoding(files.front()->encoding());
  if (job.data.tokenizer || job.initial) {
    const infer::Vocabulary spelling(vocabulary, job.data.is_text, job.data.tokenizer);
    for (const Files& part : {files, validation}) {
      for (const auto& file : part) spelling.adapt(*file);
    }
  }
  const auto [training, held_out] = split(files, validation, length);
  job.data.is_text = training.is_text() || job.data.tokenizer;
  job.data.tokens = training.size();
  job.data_description = fmt::format("{} {}", training.size(),
                                     training.is_text()   ? "bytes of text"
                                     : encoding == "text" ? "tokens of text"
                                                          : encoding + " tokens");
  job.training =
      std::make_shared<io::ShuffledWindows>(training, length, vocabulary, job.config.seed);
  job.held_out = std::make_shared<io::SequentialWindows>(held_out, length, vocabulary);
  training.check(vocabulary);
  held_out.check(vocabulary);
  job.data.digest = digest_of(sample_of(training));
}

void divide_into_documents(Job& job) {
  RunConfig& config = job.config;
  config.document_ends =
      config.document_end >= 0 ? std::vector{config.document_end} : job.data.end_tokens;
  require(!config.document_ends.empty(),
          "--documents needs to know where one ends, and this model has no end token; give "
          "--document-end ID");
  require(config.document_end < config.model.vocabulary,
          "--document-end {} is out of range for a vocabulary of {}", config.document_end,
          config.model.vocabulary);
  job.training = std::make_shared<io::DocumentWindows>(job.training, 0, config.document_ends);
  job.held_out = std::make_shared<io::DocumentWindows>(job.held_out, job.held_out->size(),
                                                       config.document_ends);
}

// The two are tokenised apart, as they are when the model is given the prompt alone.
io::Example encode_example(const DataSummary& data, const std::string& prompt,
                           const std::string& completion, const std::string& source) {
  io::Example example{.source = source};
  std::vector<std::int32_t>& tokens = example.tokens;
  if (!data.tokenizer) {
    for (const unsigned char byte : prompt + completion) tokens.push_back(byte);
    example.prompt_length = std::ssize(prompt);
    return example;
  }
  tokens = data.tokenizer->tokenizer().encode(prompt, source);
  example.prompt_length = std::ssize(tokens);
  data.tokenizer->tokenizer().append(completion, source, tokens);

  // Of several end tokens, the tokenizer's own is the one that ends an answer.
  const std::vector<std::int32_t>& ends = data.end_tokens;
  if (ends.empty() || (!completion.empty() && std::ranges::count(ends, tokens.back()) > 0)) {
    return example;
  }
  const auto own = std::ranges::find(ends, data.tokenizer->end_token().value_or(-1));
  tokens.push_back(own != ends.end() ? *own : ends.front());
  return example;
}

std::vector<io::Example> read_all(const Job& job, const Files& files,
                                  std::set<std::string>& unused_keys) {
  const auto encode = [&](const auto& prompt, const auto& completion, const auto& source) {
    io::Example example = encode_example(job.data, prompt, completion, source);
    const auto is_known = [&](int id) { return id < job.config.model.vocabulary; };
    require(std::ranges::all_of(example.tokens, is_known),
            "{} has a token that is out of range for a vocabulary of {}", source,
            job.config.model.vocabulary);
    require(example.tokens.size() <= job.config.model.positions + 1,
            "{} has {} tokens, and the model's context holds {}", source, example.tokens.size(),
            job.config.model.positions);
    return example;
  };
  std::vector<io::Example> all;
  for (const auto& file : files) {
    require(
        io::holds_examples(*file),
        "'{}' is not JSON Lines of prompts and completions, as the other data is; give one kind",
        file->path());
    std::ranges::move(io::read_examples(*file, encode, unused_keys), std::back_inserter(all));
  }
  return all;
}

void open_examples(Job& job, const Files& files, const Files& validation, bool may_fit_length) {
  require(job.data.is_text, "prompts and completions need a tokenizer, and this model has none");
  std::set<std::string> unused_keys;
  std::vector<io::Example> training = read_all(job, files, unused_keys);
  std::vector<io::Example> held_out = read_all(job, validation, unused_keys);
  if (validation.empty()) {
    require(training.size() > 1, "holding out an example takes at least two; or give --val-data");
    const auto kept = training.begin() + std::ssize(training) * 9 / 10;
    held_out.assign(kept, training.end());
    training.erase(kept, training.end());
  }
  if (!unused_keys.empty()) {
    job.notices.push_back(
        fmt::format("the data's other keys are not used: {}", fmt::join(unused_keys, ", ")));
  }

  int longest = 0;
  job.data.tokens = 0;
  for (const auto* part : {&training, &held_out}) {
    for (const io::Example& example : *part) {
      longest = std::max<int>(longest, example.tokens.size() - 1);
      if (part == &training) job.data.tokens += std::ssize(example.tokens);
    }
  }
  std::string digests;
  for (const io::Example& example : training) digests += digest_of(example.tokens);
  job.data.digest = autotune::digest(digests);
  RunConfig& config = job.config;
  if (may_fit_length) config.length = longest;
  config.options.masked_targets = true;
  job.data_description = fmt::format("{} prompts and completions", training.size());
  job.training = std::make_shared<io::Shuffled>(
      std::make_shared<io::ExampleWindows>(std::move(training), config.length), config.seed);
  job.held_out = std::make_shared<io::ExampleWindows>(std::move(held_out), config.length);
}

}  // namespace

void open_data(Job& job, const OpenSettings& open) {
  if (job.config.data.empty()) return open_stride_task(job);
  const Files files = open_files(job.config.data);
  const Files validation = open_files(job.config.validation_data);

  DataSummary& data = job.data;
  int& vocabulary = job.config.model.vocabulary;
  if (open.vocabulary && files.front()->is_text()) vocabulary = io::kByteVocabulary;
  if (open.vocabulary && data.tokenizer) vocabulary = data.tokenizer->tokenizer().size();

  const auto holds_examples = [](const auto& file) { return io::holds_examples(*file); };
  const bool has_examples =
      std::ranges::any_of(files, holds_examples) || std::ranges::any_of(validation, holds_examples);
  data.are_examples = has_examples && (data.are_examples || data.tokenizer || job.initial);
  require(
      !data.are_examples || !job.config.documents,
      "--documents is for text and token ids; each prompt and completion is a sequence already");
  if (data.are_examples) return open_examples(job, files, validation, open.length);
  if (has_examples) {
    job.notices.emplace_back(
        "with neither --init nor --tokenizer, JSON Lines are read as plain text");
  }
  open_corpus(job, files, validation);
  if (job.config.documents) divide_into_documents(job);
}

}  // namespace octile::train
