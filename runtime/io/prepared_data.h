#pragma once

#include "octile/runtime/io/example_encoding.h"
#include "octile/runtime/io/json.h"

// The folder that `octile prepare` writes. docs/data.md has its format.
namespace octile::io {

inline constexpr std::string_view kPreparedFile = "prepared.json";

bool is_prepared(const std::string& folder);
// True too if it records none.
bool has_its_checksum(const std::string& folder);

// Completes a folder that has its shard and index. `summary` has "files" and "notices".
void write_prepared_summary(const std::string& folder, Json summary,
                            const TokenizerFolder& tokenizer);

// Adds its examples, which stay on disk. Rejects those of another tokenizer.
void read_prepared(const std::string& folder, const TokenizerFolder& tokenizer, Examples& examples,
                   std::vector<std::string>& notices);

}  // namespace octile::io
