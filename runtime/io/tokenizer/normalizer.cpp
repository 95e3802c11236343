#include "octile/runtime/io/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/tokenizer/stages.h"
#include "octile/runtime/io/tokenizer/utf8.h"

namespace octile::io {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

void decompose(char32_t code, utf8proc_option_t form, CodePoints& to) {
  std::array<utf8proc_int32_t, 32> parts{};  // U+FDFA has the most, 18
  const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), form, nullptr);
  invariant(count >= 0 && count <= std::ssize(parts), "a character does not decompose");
  to.insert(to.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own ordering takes quadratic time in a run of marks.
void order_marks(CodePoints& codes) {
  const auto class_of = [](int code) { return utf8proc_get_property(code)->combining_class; };
  for (auto end = codes.begin(); end != codes.end();) {
    const auto begin = std::find_if(end, codes.end(), class_of);
    end = std::find_if_not(begin, codes.end(), class_of);
    if (std::ranges::is_sorted(begin, end, {}, class_of)) continue;
    std::map<int, CodePoints> by_class;
    for (auto mark = begin; mark != end; ++mark) by_class[class_of(*mark)].push_back(*mark);
    for (auto to = begin; const auto& entry : by_class)
      to = std::ranges::copy(entry.second, to).out;
  }
}

// Nothing composes with or moves past an ASCII character that follows it, so the text is taken in
// stretches that end before one. U+11A7 is as inert, and utf8proc 2.8 would swallow it.
std::string normal_form(std::string_view text, utf8proc_option_t form) {
  const auto is_ascii = [](char byte) { return (byte & 0x80) == 0; };
  std::string result;
  result.reserve(text.size());
  CodePoints codes;
  while (!text.empty()) {
    const std::size_t plain = std::ranges::find_if_not(text, is_ascii) - text.begin();
    if (plain == text.size()) break;
    if (plain > 1) {
      result += text.substr(0, plain - 1);
      text.remove_prefix(plain - 1);
    }
    codes.clear();
    do {
      const std::string_view character = first_character(text);
      decompose(code_point(character), form, codes);
      text.remove_prefix(character.size());
    } while (!text.empty() && !is_ascii(text.front()) && !text.starts_with("\u11A7"));
    order_marks(codes);
    codes.resize(utf8proc_normalize_utf32(codes.data(), codes.size(), form));
    for (const utf8proc_int32_t code : codes) append_utf8(code, result);
  }
  result += text;
  return result;
}

Normalizer::Stage read_normalizer(const JsonView& stage) {
  stage["type"].require_one_of(
      {R"("NFC")", R"("NFD")", R"("NFKC")", R"("NFKD")", R"("Prepend")", R"("Replace")"});
  const std::string type = stage["type"].text();
  if (type == "Replace") {
    return [replace = Replace(stage)](std::string_view text) {
      return replace_all(text, replace.from, replace.to);
    };
  }
  if (type == "Prepend") {
    stage.require_keys_among({"type", "prepend"});
    return [prefix = stage["prepend"].text()](std::string_view text) {
      std::string result = text.empty() ? "" : prefix;
      result += text;
      return result;
    };
  }
  stage.require_keys_among({"type"});
  const auto form = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (type.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (type.starts_with("NFK") ? UTF8PROC_COMPAT : 0));
  return [form](std::string_view text) { return normal_form(text, form); };
}

}  // namespace

Normalizer::Normalizer(const JsonView& section) {
  for (const JsonView& stage : stages_of(section, "normalizers")) {
    stages_.push_back(read_normalizer(stage));
  }
}

std::string_view Normalizer::apply(std::string_view text, std::string& storage) const {
  for (const Stage& stage : stages_) text = storage = stage(text);
  return text;
}

}  // namespace octile::io
