#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <vector>

// Internal: which tokens each step of continuous batching takes, and which pages hold them.
namespace octile::infer {

struct Sequence {
  std::size_t index = 0;             // of its request
  std::vector<std::int32_t> tokens;  // the prompt, and then what has been generated
  std::int64_t longest = 0;          // the most of them that the cache will ever hold

  // While it runs:
  std::int64_t cached = 0;  // how many of its tokens the cache holds
  std::vector<std::int32_t> pages;
  int slot = 0;  // its row of the page table
};

// The next `count` tokens of a sequence, after those that are cached.
struct Chunk {
  Sequence* sequence;
  std::int64_t count;

  // Whether its last token's scores choose a new one.
  [[nodiscard]] bool is_last() const {
    return sequence->cached + count == std::ssize(sequence->tokens);
  }
};

struct BatchLimits {
  std::int64_t sequences, step_tokens, pages;
  std::int64_t pages_each;  // that the longest sequence takes
};

std::int64_t pages_for(std::int64_t tokens);

// First come, first served. A sequence takes pages as it grows. When there is none, the youngest
// gives up all of its own, and waits to compute them again, so the oldest always moves on.
class Scheduler {
 public:
  // Each sequence must fit the cache alone.
  Scheduler(std::vector<Sequence> sequences, const BatchLimits& limits);

  [[nodiscard]] bool is_done() const { return running_.empty() && waiting_.empty(); }
  // The next step's chunks, whose sequences have pages for all their tokens.
  std::vector<Chunk> plan();
  void finish(const Sequence& sequence);

  [[nodiscard]] std::int64_t preemptions() const { return preemptions_; }

 private:
  void grow();
  [[nodiscard]] bool can_admit(const Sequence& sequence) const;
  void take_pages(Sequence& sequence);
  void release(Sequence& sequence);

  std::int64_t step_tokens_;
  std::deque<Sequence> waiting_;
  std::list<Sequence> running_;  // oldest first
  std::vector<std::int32_t> free_pages_, free_slots_;
  std::int64_t preemptions_ = 0;
};

}  // namespace octile::infer
