#include "octile/runtime/infer/scheduler.h"

#include <algorithm>
#include <numeric>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/paged.h"

namespace octile::infer {
namespace {

std::vector<std::int32_t> counting_down(std::int64_t count) {
  std::vector<std::int32_t> numbers(count);
  std::iota(numbers.rbegin(), numbers.rend(), 0);
  return numbers;
}

std::int32_t pop(std::vector<std::int32_t>& numbers) {
  const std::int32_t last = numbers.back();
  numbers.pop_back();
  return last;
}

std::int64_t missing_pages(const Sequence& sequence) {
  return pages_for(std::ssize(sequence.tokens)) - std::ssize(sequence.pages);
}

}  // namespace

std::int64_t pages_for(std::int64_t tokens) {
  return ceil_div(tokens, std::int64_t{ops::kPageTokens});
}

Scheduler::Scheduler(std::vector<Sequence> sequences, const BatchLimits& limits)
    : step_tokens_(limits.step_tokens),
      waiting_(std::move_iterator(sequences.begin()), std::move_iterator(sequences.end())),
      free_pages_(counting_down(limits.pages)),
      free_slots_(counting_down(limits.sequences)) {}

std::vector<Chunk> Scheduler::plan() {
  grow();
  std::vector<Chunk> chunks;
  std::int64_t room = step_tokens_;
  const auto add = [&](Sequence& sequence) {
    const std::int64_t count = std::min(std::ssize(sequence.tokens) - sequence.cached, room);
    if (count > 0) chunks.push_back({&sequence, count});
    room -= count;
  };
  for (Sequence& sequence : running_) add(sequence);
  while (room > 0 && !waiting_.empty() && can_admit(waiting_.front())) {
    Sequence& sequence = running_.emplace_back(std::move(waiting_.front()));
    waiting_.pop_front();
    sequence.slot = pop(free_slots_);
    take_pages(sequence);
    add(sequence);
  }
  invariant(!chunks.empty() || is_done(), "a sequence does not fit the KV cache");
  return chunks;
}

void Scheduler::finish(const Sequence& sequence) {
  const auto found = std::ranges::find(running_, sequence.index, &Sequence::index);
  release(*found);
  running_.erase(found);
}

void Scheduler::grow() {
  for (auto next = running_.begin(); next != running_.end();) {
    if (missing_pages(*next) <= std::ssize(free_pages_)) {
      take_pages(*next++);
      continue;
    }
    if (&*next == &running_.back()) ++next;
    release(running_.back());
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
    ++preemptions_;
  }
}

// A page is left for each that may still grow, or the newcomer would soon be preempted.
bool Scheduler::can_admit(const Sequence& sequence) const {
  const std::int64_t growing = std::ranges::count_if(running_, [](const Sequence& other) {
    return std::ssize(other.pages) < pages_for(other.longest);
  });
  return !free_slots_.empty() && missing_pages(sequence) + growing <= std::ssize(free_pages_);
}

void Scheduler::take_pages(Sequence& sequence) {
  while (missing_pages(sequence) > 0) sequence.pages.push_back(pop(free_pages_));
}

void Scheduler::release(Sequence& sequence) {
  free_pages_.insert(free_pages_.end(), sequence.pages.begin(), sequence.pages.end());
  free_slots_.push_back(sequence.slot);
  sequence.pages.clear();
  sequence.cached = 0;
}

}  // namespace octile::infer
