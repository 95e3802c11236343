#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

// Data whose records are separate sequences: chats, prompts and completions, or documents.
namespace octile::io {

class FileWatch;

// A view of what Examples holds.
struct Example {
  std::span<const std::int32_t> tokens;  // one that is not scored is given as ~id
  const std::string* file = nullptr;
  std::int64_t line = 0;
  bool is_row = false;               // its file has rows, and not lines
  bool is_document = false;          // plain text, which may be divided
  const FileWatch* watch = nullptr;  // if the tokens are still on disk

  // "line 3 of 'a.jsonl'"
  [[nodiscard]] std::string source() const;
  [[nodiscard]] bool has_target() const;
};

struct Examples {
  std::vector<Example> list;
  std::vector<std::shared_ptr<const void>> storage;

  // Takes over what an example is to refer to.
  template <class T>
  const T& keep(T value) {
    const auto kept = std::make_shared<const T>(std::move(value));
    storage.push_back(kept);
    return *kept;
  }
  [[nodiscard]] std::int64_t size() const { return std::ssize(list); }
  [[nodiscard]] std::int64_t count_tokens() const;
  [[nodiscard]] std::int64_t count_scored_tokens() const;
};

// `truncate` cuts the records that are too long, and skips those that are bad in other ways.
enum class BadRecords : std::uint8_t { refuse, skip, truncate };
inline std::vector<std::string> bad_records_names() { return {"refuse", "skip", "truncate"}; }

// Afterwards, each example is a sequence of at most `length` inputs. Documents are divided so that
// each of their tokens is still predicted once. Counts in `notices` what is skipped or cut.
void fit_examples(Examples& examples, int length, int context, BadRecords policy,
                  std::vector<std::string>& notices);

// Counts the records that met one fate, and remembers the first.
class RecordTally {
 public:
  void add(const std::string& reason) {
    if (count_++ == 0) first_ = reason;
  }
  // As in "skipped 2 bad records; the first: ...", unless there are none.
  void report(std::string_view verb, std::string_view kind,
              std::vector<std::string>& notices) const;

 private:
  std::int64_t count_ = 0;
  std::string first_;
};

}  // namespace octile::io
