#include "cli/data_flags.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/model_flags.h"
#include "cli/preparing.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/io/data_files.h"
#include "octile/runtime/io/documents.h"

namespace octile::cli {
namespace {

void keep_first_tokens(io::Examples& examples, std::int64_t most) {
  std::size_t kept = 0;
  for (; kept < examples.list.size() && most > 0; ++kept) {
    std::span<const std::int32_t>& tokens = examples.list[kept].tokens;
    tokens = tokens.first(std::min(std::ssize(tokens), most));
    most -= std::ssize(tokens);
  }
  examples.list.resize(kept);
}

}  // namespace

void declare_bad_records(Flags& flags, io::BadRecords& policy) {
  const auto take = [&policy](const std::string& given) {
    policy = static_cast<io::BadRecords>(
        index_of_choice("--bad-records", given, io::bad_records_names()));
  };
  flags.custom("--bad-records", fmt::format("{}", fmt::join(io::bad_records_names(), "|")), false,
               take, "What to do with bad or overlong records (refuse)");
}

void DataFlags::declare(Flags& flags) {
  flags.texts("--data", "FILE", paths, "Text, token ids, chats or other examples");
  flags.toggle("--raw-text", raw_text, "Take the syntax of JSON or CSV files as plain text");
  declare_bad_records(flags, bad_records);
}

std::variant<io::Corpus, io::Examples> DataFlags::open(const models::StoredModel& model,
                                                       std::int64_t most, int length) const {
  const io::DataFiles files(paths, raw_text, most);
  if (files.first_of_examples().empty()) return vocabulary_of(model).open(files.files(), most);

  require(model.is_text || model.tokenizer, "examples need a tokenizer, and this model has none");
  std::vector<std::string> notices;
  io::ExampleEncoding encoding{model.tokenizer, model.end_tokens, bad_records};
  if (model.tokenizer) io::reconcile_end_tokens(*model.tokenizer, encoding.end_tokens, notices);
  io::Examples examples =
      files.read_examples(encoding, model.spec.vocabulary, prepare_cached, notices);
  keep_first_tokens(examples, most);
  io::fit_examples(examples, length, model.spec.positions, bad_records, notices);
  keep_first_tokens(examples, most);  // the parts of a document overlap
  for (const std::string& line : notices) notice(line);
  return examples;
}

std::vector<std::int32_t> sample_tokens(const models::StoredModel& model,
                                        const std::vector<std::string>& paths, std::int64_t most) {
  constexpr int kAnyLength = 1 << 30;
  const DataFlags flags{.paths = paths, .bad_records = io::BadRecords::skip};
  const auto data = flags.open(model, most, kAnyLength);
  std::vector<std::int32_t> tokens;
  if (const auto* corpus = std::get_if<io::Corpus>(&data)) {
    tokens.resize(corpus->size());
    corpus->read(0, tokens, model.spec.vocabulary);
    return tokens;
  }
  for (const io::Example& example : std::get<io::Examples>(data).list) {
    std::ranges::transform(example.tokens, std::back_inserter(tokens), io::id_of);
  }
  return tokens;
}

}  // namespace octile::cli
