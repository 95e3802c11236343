#pragma once

#include "cli/output.h"
#include "octile/runtime/io/example_encoding.h"

namespace octile::cli {

// Fills an empty folder with prepared data, and returns its summary. An empty `text_encoding`
// stands for Unicode.
Json prepare_into(const std::string& folder, const std::vector<std::string>& paths,
                  const io::ExampleEncoding& encoding, const std::string& text_encoding = "");

// An io::Preparer. It starts no Python for data that is in the cache.
std::string prepare_cached(const std::vector<std::string>& paths,
                           const io::ExampleEncoding& encoding);

// Removes what that has cached, and returns its size in bytes.
std::uintmax_t clear_prepared_data(const std::string& cache_directory);

}  // namespace octile::cli
