#include "octile/runtime/io/examples.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/support/error.h"

namespace octile::io {
namespace {

Example part_of(Example example, std::size_t first, std::size_t most) {
  example.tokens = example.tokens.subspan(first, std::min(most, example.tokens.size() - first));
  return example;
}

std::string describe_overlong(const Example& example, int length, int context) {
  const std::int64_t tokens = std::ssize(example.tokens);
  if (tokens - 1 > context) {
    return fmt::format("{} has {} tokens, and the model's context holds {}", example.source(),
                       tokens, context);
  }
  return fmt::format(
      "{} needs a sequence of {} tokens, and the run's have {}; shorten it, or raise --seq",
      example.source(), tokens - 1, length);
}

}  // namespace

std::string Example::source() const {
  return fmt::format("{} {} of '{}'", is_row ? "row" : "line", line, *file);
}

bool Example::has_target() const {
  return tokens.size() > 1 && std::ranges::max(tokens.subspan(1)) >= 0;
}

std::int64_t Examples::count_tokens() const {
  std::int64_t count = 0;
  for (const Example& example : list) count += std::ssize(example.tokens);
  return count;
}

std::int64_t Examples::count_scored_tokens() const {
  std::int64_t count = 0;
  for (const Example& example : list)
    count += std::ranges::count_if(example.tokens.subspan(1), [](auto id) { return id >= 0; });
  return count;
}

void fit_examples(Examples& examples, int length, int context, BadRecords policy,
                  std::vector<std::string>& notices) {
  const std::size_t room = length + 1;
  std::vector<Example> fitting;
  RecordTally skipped, truncated;
  for (const Example& example : examples.list) {
    if (example.tokens.size() <= room) {
      fitting.push_back(example);
    } else if (example.is_document) {
      for (std::size_t first = 0; first + 1 < example.tokens.size(); first += length) {
        fitting.push_back(part_of(example, first, room));
      }
    } else {
      const std::string reason = describe_overlong(example, length, context);
      require(policy != BadRecords::refuse, "{} (or give --bad-records skip or truncate)", reason);
      const Example start = part_of(example, 0, room);
      const bool is_kept = policy == BadRecords::truncate && start.has_target();
      (is_kept ? truncated : skipped).add(reason);
      if (is_kept) fitting.push_back(start);
    }
  }
  require(!fitting.empty(), "no example has a token to predict among its first {}; raise --seq",
          room);
  skipped.report("skipped", "overlong", notices);
  truncated.report("truncated", "overlong", notices);
  examples.list = std::move(fitting);
}

void RecordTally::report(std::string_view verb, std::string_view kind,
                         std::vector<std::string>& notices) const {
  if (count_ == 0) return;
  notices.push_back(fmt::format("{} {} {} {}: {}", verb, count_, kind,
                                count_ == 1 ? "record" : "records; the first", first_));
}

}  // namespace octile::io
