#pragma once

#include <limits>

#include "octile/runtime/io/example_encoding.h"
#include "octile/runtime/io/token_file.h"

namespace octile::io {

// Whether a file has the name of JSON, CSV, Parquet or Arrow, compressed or not.
bool is_named_as_records(const std::string& path);

// Whether it is a folder, or a file of records in any form but the one that read_pairs() takes.
bool needs_preparing(const std::string& path);

// What a user gives as data: text and token ids, or else examples.
class DataFiles {
 public:
  // With `is_raw`, no file is taken for records. `wanted` is as for a TokenFile.
  DataFiles(const std::vector<std::string>& paths, bool is_raw,
            std::int64_t wanted = std::numeric_limits<std::int64_t>::max());

  // The first path that holds examples, or an empty one.
  [[nodiscard]] const std::string& first_of_examples() const { return first_of_examples_; }
  // If there is none such, these are all the files.
  [[nodiscard]] const std::vector<std::shared_ptr<TokenFile>>& files() const { return files_; }

  // Rejects a file of another kind, and an id that is not below `vocabulary`.
  [[nodiscard]] Examples read_examples(const ExampleEncoding& encoding, int vocabulary,
                                       const Preparer& prepare,
                                       std::vector<std::string>& notices) const;

 private:
  std::vector<std::string> paths_;
  std::vector<std::shared_ptr<TokenFile>> files_;  // null for those that need preparing
  std::string first_of_examples_;
};

}  // namespace octile::io
