#include "octile/runtime/io/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <new>
#include <string>

#include "octile/compiler/support/error.h"

namespace octile::io {
namespace {

using Code = std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)>;
using Match = std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)>;
using Limits = std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)>;

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

// `tokenizers` runs Oniguruma. PCRE2's \s also takes U+180E, and the two differ in much else that
// no tokenizer is known to use.
std::string translate(std::string_view expression) {
  for (const std::string_view syntax : {"&&", "[[", "(?m", "(?s"}) {
    require(expression.find(syntax) == std::string_view::npos, "'{}' is not supported", syntax);
  }
  std::string result;
  for (std::size_t at = 0; at < expression.size(); ++at) {
    const std::string_view next = expression.substr(at, expression[at] == '\\' ? 2 : 1);
    const auto letter = static_cast<unsigned char>(next.back());
    const bool is_class = next.size() == 2 && std::isalnum(letter) != 0;
    require(!is_class || std::string_view("sSpPdrnt").find(letter) != std::string_view::npos,
            "'{}' is not supported", next);
    require(std::isdigit(letter) == 0 || !expression.substr(at + 1).starts_with("}+"),
            "'+' after a count is not supported");
    result += next == R"(\s)"   ? R"(\p{White_Space})"
              : next == R"(\S)" ? R"(\P{White_Space})"
                                : next;
    at += next.size() - 1;
  }
  return result;
}

std::string message_of(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

Code compile(std::string_view expression) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Code code(pcre2_compile(units(expression), expression.size(),
                          PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                          &offset, nullptr),
            pcre2_code_free);
  if (code == nullptr) reject("{}", message_of(error));
  // Where this fails, matching is only slower.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return code;
}

Match make_match() {
  Match match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (match == nullptr) throw std::bad_alloc();
  return match;
}

// A sound pattern may back out of a run of white space as long as the text, a character at a time.
Limits limits_for(std::string_view text) {
  constexpr std::size_t kLeastSteps = 10'000'000, kStepsForEachByte = 16;
  Limits limits(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (limits == nullptr) throw std::bad_alloc();
  pcre2_set_match_limit(
      limits.get(),
      std::min<std::size_t>(kLeastSteps + kStepsForEachByte * text.size(), UINT32_MAX));
  return limits;
}

}  // namespace

void require_utf8(std::string_view text, std::string_view source) {
  if (text.empty()) return;
  static const Code kAnything = compile("");
  const Match match = make_match();
  const int status =
      pcre2_match(kAnything.get(), units(text), text.size(), 0, 0, match.get(), nullptr);
  require(status > 0, "{} is not valid UTF-8, at byte {}", source,
          pcre2_get_startchar(match.get()));
}

struct Pattern::Compiled {
  Code code;
};

Pattern::Pattern(std::string_view expression)
    : compiled_(std::make_shared<Compiled>(Compiled{compile(translate(expression))})) {}

Pattern Pattern::literal(std::string_view text) {
  std::string expression;
  for (const char byte : text) {
    const bool is_syntax = std::ispunct(static_cast<unsigned char>(byte)) != 0;
    expression += is_syntax ? std::string{'\\', byte} : std::string{byte};
  }
  return Pattern(expression);
}

bool Pattern::occurs_in(std::string_view text) const {
  bool occurs = false;
  split(text, [&](std::string_view, bool is_match) { occurs |= is_match; });
  return occurs;
}

void Pattern::split(std::string_view text, const Visit& visit) const {
  const Match match = make_match();
  const Limits limits = limits_for(text);
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  for (std::size_t done = 0; done < text.size(); done = bounds[1]) {
    const int status = pcre2_match(compiled_->code.get(), units(text), text.size(), done,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), limits.get());
    if (status == PCRE2_ERROR_NOMATCH) return visit(text.substr(done), false);
    // Zero says only that groups went unrecorded.
    if (status < 0) reject("the tokenizer's pattern fails on this text: {}", message_of(status));
    if (bounds[0] > done) visit(text.substr(done, bounds[0] - done), false);
    visit(text.substr(bounds[0], bounds[1] - bounds[0]), true);
  }
}

}  // namespace octile::io
