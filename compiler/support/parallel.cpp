// All use of oneTBB is here. Its library is not instrumented, so ThreadSanitizer cannot see how it
// hands work over. This file is left uninstrumented too, and declares each order that parallel.h
// promises, and no other.
#include "octile/compiler/support/parallel.h"

#include <tbb/parallel_for.h>
#include <tbb/parallel_pipeline.h>
#include <tbb/task_arena.h>

#include <vector>

// Null unless the program has the sanitizer.
[[gnu::weak]] void sanitizer_acquire(void* address) asm("__tsan_acquire");
[[gnu::weak]] void sanitizer_release(void* address) asm("__tsan_release");

namespace octile::parallel {
namespace {

// What a thread did before give() happens before what another does after a later take().
struct Handover {
  void give() {
    if (sanitizer_release != nullptr) sanitizer_release(this);
  }
  void take() {
    if (sanitizer_acquire != nullptr) sanitizer_acquire(this);
  }
};

// Tasks start after the making of this, and end before its end, even if they throw.
class ForkJoin {
 public:
  ForkJoin() { fork_.give(); }
  ~ForkJoin() { join_.take(); }

  void run(const auto& task, auto... arguments) {
    struct Joiner {
      ~Joiner() { join.give(); }
      Handover& join;
    } const joiner{join_};
    fork_.take();
    task(arguments...);
  }

 private:
  Handover fork_, join_;
};

}  // namespace

int thread_count() { return tbb::this_task_arena::max_concurrency(); }

void for_ranges(std::int64_t count, const Range& work) {
  ForkJoin tasks;
  tbb::parallel_for(tbb::blocked_range<std::int64_t>(0, count),
                    [&](const auto& some) { tasks.run(work, some.begin(), some.end()); });
}

void for_each(std::int64_t count, const Item& work) {
  ForkJoin tasks;
  const auto task = [&](std::int64_t index) { tasks.run(work, index); };
  tbb::this_task_arena::isolate(
      [&] { tbb::parallel_for(std::int64_t{0}, count, task, tbb::simple_partitioner()); });
}

void for_each_then_in_order(std::int64_t count, int window, const Item& work, const Item& commit) {
  std::vector<Handover> places(window);
  Handover turn;
  ForkJoin tasks;

  std::int64_t next = 0;
  const auto number = [&](tbb::flow_control& flow) {
    if (next >= count) flow.stop();
    return next++;
  };
  const auto start = [&](std::int64_t index) {
    places[index % window].take();
    tasks.run(work, index);
    places[index % window].give();
    return index;
  };
  const auto finish = [&](std::int64_t index) {
    places[index % window].take();
    turn.take();
    tasks.run(commit, index);
    turn.give();
    places[index % window].give();
  };
  using enum tbb::filter_mode;
  tbb::parallel_pipeline(window, tbb::make_filter<void, std::int64_t>(serial_in_order, number) &
                                     tbb::make_filter<std::int64_t, std::int64_t>(parallel, start) &
                                     tbb::make_filter<std::int64_t, void>(serial_in_order, finish));
}

}  // namespace octile::parallel
