#pragma once

#include <variant>

#include "cli/command.h"
#include "octile/runtime/io/corpus.h"
#include "octile/runtime/io/examples.h"
#include "octile/runtime/models/stored_model.h"

namespace octile::cli {

void declare_bad_records(Flags& flags, io::BadRecords& policy);

// The data that a stored model is measured on.
struct DataFlags {
  std::vector<std::string> paths;
  bool raw_text = false;
  io::BadRecords bad_records = io::BadRecords::refuse;

  void declare(Flags& flags);
  // At most its first `most` tokens. Examples are made to fit sequences of `length`.
  [[nodiscard]] std::variant<io::Corpus, io::Examples> open(const models::StoredModel& model,
                                                            std::int64_t most, int length) const;
};

// The ids of such data, end to end. They are only a sample, so bad records are skipped.
std::vector<std::int32_t> sample_tokens(const models::StoredModel& model,
                                        const std::vector<std::string>& paths, std::int64_t most);

}  // namespace octile::cli
