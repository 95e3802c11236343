#include "octile/runtime/io/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <new>

#include "octile/compiler/support/error.h"

namespace octile::io {
namespace {

using Code = std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)>;
using Match = std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)>;

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

Code compile(std::string_view expression) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Code code(pcre2_compile(units(expression), expression.size(), PCRE2_UTF | PCRE2_UCP, &error,
                          &offset, nullptr),
            pcre2_code_free);
  invariant(code != nullptr, "a regular expression does not compile");
  // Where this fails, matching is only slower.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return code;
}

Match make_match() {
  Match match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (match == nullptr) throw std::bad_alloc();
  return match;
}

}  // namespace

void require_utf8(std::string_view text, std::string_view source) {
  if (text.empty()) return;
  const Match match = make_match();
  const int status =
      pcre2_match(compile("^").get(), units(text), text.size(), 0, 0, match.get(), nullptr);
  require(status > 0, "{} is not valid UTF-8, at byte {}", source,
          pcre2_get_startchar(match.get()));
}

struct Pattern::Compiled {
  Code code;
};

Pattern::Pattern(std::string_view expression)
    : compiled_(std::make_shared<Compiled>(Compiled{compile(expression)})) {}

std::vector<std::string_view> Pattern::split(const std::vector<std::string_view>& texts) const {
  const Match match = make_match();
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  std::vector<std::string_view> pieces;
  for (const std::string_view text : texts) {
    for (std::size_t done = 0; done < text.size(); done = bounds[1]) {
      const int status = pcre2_match(compiled_->code.get(), units(text), text.size(), done,
                                     PCRE2_NO_UTF_CHECK, match.get(), nullptr);
      if (status == PCRE2_ERROR_NOMATCH) {
        pieces.push_back(text.substr(done));
        break;
      }
      invariant(status > 0 && bounds[1] > bounds[0], "a regular expression failed to run");
      if (bounds[0] > done) pieces.push_back(text.substr(done, bounds[0] - done));
      pieces.push_back(text.substr(bounds[0], bounds[1] - bounds[0]));
    }
  }
  return pieces;
}

}  // namespace octile::io
