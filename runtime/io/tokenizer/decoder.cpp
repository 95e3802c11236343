#include "octile/runtime/io/tokenizer/decoder.h"

#include <charconv>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

#include "octile/runtime/io/tokenizer/byte_level.h"
#include "octile/runtime/io/tokenizer/stages.h"
#include "octile/runtime/io/tokenizer/utf8.h"

namespace octile::io {
namespace {

using Stage = Decoder::Stage;
using Pieces = std::vector<std::string>;

// What `tokenizers` does when a file names no decoder.
Stage join_with_spaces() {
  return [is_first = true](Pieces& pieces, bool) mutable {
    for (std::string& piece : pieces) {
      if (!std::exchange(is_first, false)) piece.insert(0, " ");
    }
  };
}

Stage byte_level() {
  return [bytes = std::string()](Pieces& pieces, bool is_last) mutable {
    for (const std::string& piece : pieces) bytes += from_byte_level(piece).value_or(piece);
    pieces = {take_lossy_utf8(bytes, is_last)};
  };
}

// Of a token such as "<0x0A>".
std::optional<char> byte_of(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  std::uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return byte;
}

// One bad byte turns a whole run of them into U+FFFD, so a run waits for its end.
Stage byte_fallback() {
  return [run = std::string()](Pieces& pieces, bool is_last) mutable {
    Pieces result;
    const auto end_run = [&] {
      if (!is_utf8(run)) {
        result.insert(result.end(), run.size(), std::string(kReplacementCharacter));
      } else if (!run.empty()) {
        result.push_back(run);
      }
      run.clear();
    };
    for (std::string& piece : pieces) {
      if (const std::optional<char> byte = byte_of(piece)) {
        run += *byte;
      } else {
        end_run();
        result.push_back(std::move(piece));
      }
    }
    if (is_last) end_run();
    pieces = std::move(result);
  };
}

Stage read_replace(const JsonView& stage, bool is_fused) {
  const Replace replace(stage);
  if (is_fused) read_character(stage["pattern"]["String"]);  // a longer one could span two pieces
  return [replace](Pieces& pieces, bool) {
    for (std::string& piece : pieces) piece = replace_all(piece, replace.from, replace.to);
  };
}

Stage read_metaspace(const JsonView& stage) {
  const Metaspace options(stage);
  return [mark = options.replacement, strips = options.prepend != Metaspace::Prepend::never](
             Pieces& pieces, bool) mutable {
    for (std::string& piece : pieces) {
      piece = replace_all(piece, mark, std::exchange(strips, false) ? "" : " ");
    }
  };
}

// Strips the start of each token, or of the whole text once the tokens are fused.
Stage read_strip(const JsonView& stage, bool is_fused) {
  stage.require_keys_among({"type", "content", "start", "stop"});
  stage["stop"].require_one_of({"0"});
  const std::string content = read_character(stage["content"]);
  const int most = stage["start"].integer(0, std::numeric_limits<int>::max());
  return [content, most, is_fused, left = most](Pieces& pieces, bool) mutable {
    for (std::string& piece : pieces) {
      if (!is_fused) left = most;
      for (; left > 0 && piece.starts_with(content); --left) piece.erase(0, content.size());
      if (!piece.empty()) left = 0;
    }
  };
}

}  // namespace

Decoder::Decoder(const JsonView& section) {
  if (section.is_null()) stages_.push_back(join_with_spaces());
  bool is_fused = false;  // the pieces are now parts of one string
  for (const JsonView& stage : stages_of(section, "decoders")) {
    stage["type"].require_one_of({R"("ByteFallback")", R"("ByteLevel")", R"("Fuse")",
                                  R"("Metaspace")", R"("Replace")", R"("Strip")"});
    const std::string type = stage["type"].text();
    if (type == "Replace") {
      stages_.push_back(read_replace(stage, is_fused));
    } else if (type == "Strip") {
      stages_.push_back(read_strip(stage, is_fused));
    } else if (type == "Fuse") {
      is_fused = true;
    } else if (is_fused) {
      stage.reject("is " + type + ", which Octile supports only before Fuse and ByteLevel");
    } else if (type == "ByteLevel") {
      stages_.push_back(byte_level());
      is_fused = true;
    } else {
      stages_.push_back(type == "Metaspace" ? read_metaspace(stage) : byte_fallback());
    }
  }
}

std::string Decoder::run(Pieces pieces, bool is_last) {
  for (Stage& stage : stages_) stage(pieces, is_last);
  std::string text;
  for (const std::string& piece : pieces) text += piece;
  return text;
}

}  // namespace octile::io
