#include "octile/runtime/train/job_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "octile/autotune/digest.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/infer/vocabulary.h"
#include "octile/runtime/io/data_files.h"
#include "octile/runtime/io/documents.h"
#include "octile/runtime/io/id_widths.h"
#include "octile/runtime/train/job_examples.h"

namespace octile::train {
namespace {

using Files = std::vector<std::shared_ptr<io::TokenFile>>;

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

// "uint16 tokens", or "uint16 and int64 tokens". The files are not tokenised yet.
std::string kinds_of_tokens(const Files& files) {
  std::vector<std::string_view> kinds;
  for (const auto& file : files) {
    if (std::ranges::count(kinds, file->encoding()) == 0) kinds.push_back(file->encoding());
  }
  if (kinds.size() == 1 && files.front()->is_text()) return "tokens of text";
  return fmt::format("{} tokens", fmt::join(kinds, " and "));
}

void note_id_widths(Job& job, const Files& files) {
  std::string widths = io::describe_id_widths({files.begin(), files.end()});
  if (!widths.empty()) job.notices.push_back(std::move(widths));
}

// Returns the part to train on.
io::Corpus open_corpus(Job& job, const Files& files, const Files& validation) {
  const int length = job.config.length, vocabulary = job.config.model.vocabulary;
  const std::string kinds = kinds_of_tokens(files);
  note_id_widths(job, files);
  note_id_widths(job, validation);
  if (job.data.tokenizer || job.initial) {
    const infer::Vocabulary spelling(vocabulary, job.data.is_text, job.data.tokenizer);
    for (const Files& part : {files, validation}) {
      for (const auto& file : part) spelling.adapt(*file);
    }
  }
  const auto [training, held_out] = split(files, validation, length);
  job.data.is_text = training.is_text() || job.data.tokenizer;
  job.data.tokens = training.size();
  job.data_description =
      fmt::format("{} {}", training.size(), training.is_text() ? "bytes of text" : kinds);
  job.training =
      std::make_shared<io::ShuffledWindows>(training, length, vocabulary, job.config.seed);
  job.windows_per_epoch = std::max<std::int64_t>(1, training.size() / length - 1);
  job.held_out = std::make_shared<io::SequentialWindows>(held_out, length, vocabulary);
  training.check(vocabulary);
  held_out.check(vocabulary);
  job.data.digest = digest_of(sample_of(training));
  return training;
}

// Of a huge corpus, only the start is searched.
bool holds_any(const io::Corpus& corpus, const std::vector<std::int32_t>& tokens) {
  constexpr std::int64_t kChunk = 1 << 16, kMostSearched = 1 << 28;
  std::vector<std::int32_t> chunk;
  for (std::int64_t first = 0; first < std::min(corpus.size(), kMostSearched); first += kChunk) {
    chunk.resize(std::min(kChunk, corpus.size() - first));
    corpus.read(first, chunk, std::numeric_limits<int>::max());
    if (std::ranges::find_first_of(chunk, tokens) != chunk.end()) return true;
  }
  return false;
}

void note_document_ends(Job& job, const io::Corpus& training) {
  std::vector<std::string> names;
  for (const std::int32_t& id : job.config.document_ends) {
    const std::string text =
        job.data.tokenizer ? job.data.tokenizer->tokenizer().decode({&id, 1}) : "";
    names.push_back(text.empty() ? fmt::format("id {}", id)
                                 : fmt::format("'{}' (id {})", text, id));
  }
  std::string line = fmt::format("a document ends with {}", fmt::join(names, " or "));
  if (!holds_any(training, job.config.document_ends)) {
    line += fmt::format(
        ", which was not found in {}, so --documents has no effect; give --document-end ID",
        training.name());
  }
  job.notices.push_back(std::move(line));
}

void divide_into_documents(Job& job, const io::Corpus& training) {
  RunConfig& config = job.config;
  config.document_ends =
      config.document_end >= 0 ? std::vector{config.document_end} : job.data.end_tokens;
  require(!config.document_ends.empty(),
          "--documents needs to know where one ends, and this model has no end token; give "
          "--document-end ID");
  require(config.document_end < config.model.vocabulary,
          "--document-end {} is out of range for a vocabulary of {}", config.document_end,
          config.model.vocabulary);
  note_document_ends(job, training);
  job.training = std::make_shared<io::DocumentWindows>(job.training, 0, config.document_ends);
  job.held_out = std::make_shared<io::DocumentWindows>(job.held_out, job.held_out->size(),
                                                       config.document_ends);
}

// A run of release 0.1 read most records as plain text, and goes on as it began.
bool resumes_raw_text(const Job& job) {
  return job.resumed && !job.data.are_examples && job.config.data == job.resumed->config().data &&
         job.config.validation_data == job.resumed->config().validation_data;
}

}  // namespace

void open_data(Job& job, const Request& request, const OpenSettings& open) {
  RunConfig& config = job.config;
  if (config.data.empty()) return open_stride_task(job);
  const bool is_raw = config.raw_text || resumes_raw_text(job);
  const io::DataFiles training(config.data, is_raw), held_out(config.validation_data, is_raw);

  DataSummary& data = job.data;
  const std::string& examples =
      (training.first_of_examples().empty() ? held_out : training).first_of_examples();
  require(examples.empty() || data.are_examples || data.tokenizer || job.initial,
          "'{}' holds records, which need --init or --tokenizer; to learn its syntax as plain "
          "text, give --raw-text",
          examples);
  data.are_examples = !examples.empty();

  if (open.vocabulary && data.tokenizer) {
    config.model.vocabulary = data.tokenizer->tokenizer().size();
  } else if (open.vocabulary && (data.are_examples || training.files().front()->is_text())) {
    config.model.vocabulary = io::kByteVocabulary;
  }
  if (data.are_examples) return open_examples(job, request, training, held_out, open.length);
  const io::Corpus corpus = open_corpus(job, training.files(), held_out.files());
  if (config.documents) divide_into_documents(job, corpus);
}

}  // namespace octile::train
