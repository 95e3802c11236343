#include <fmt/format.h>

#include <deque>
#include <random>

#include "octile/compiler/interpreter/checker/checked_thread.h"
#include "octile/compiler/interpreter/interpreter.h"

namespace octile::interpreter {
namespace {

// The seats of one program's logical threads.
std::vector<Seat> seats_of(const ir::Kernel& kernel) {
  std::vector<Seat> seats;
  for (const ir::Role* role : ir::roles_of(kernel)) {
    for (int copy = 0; copy < role->copies; ++copy) seats.push_back({.role = role, .copy = copy});
  }
  if (seats.empty()) seats.emplace_back();
  return seats;
}

// Runs a launch's clusters one after another, interleaving the threads and copies of each.
class Scheduler {
 public:
  Scheduler(const ir::Kernel& kernel, const ir::Launch& launch, std::uint64_t seed)
      : script_(kernel),
        launch_(launch),
        seats_(seats_of(kernel)),
        owners_(kernel, launch),
        workspaces_(seats_.size() * kernel.cluster),
        shared_memory_(kernel.cluster),
        random_(seed) {
    for (TileMemory& memory : shared_memory_) {
      shared_.push_back(memory.reserve(script_.shared_bytes));
    }
  }

  void run_cluster(std::int64_t first_program) {
    Cluster cluster(script_.kernel, workspaces_.size());
    for (int rank = 0; rank < script_.kernel.cluster; ++rank) {
      for (Seat seat : seats_) {
        seat.program = program_at(launch_, first_program + rank);
        seat.shared = shared_;
        seat.rank = rank;
        const int timeline = threads_.size();
        threads_.emplace_back(script_, launch_, seat, timeline, workspaces_[timeline], cluster,
                              owners_);
      }
    }
    while (advance(cluster)) wake_waiters();
    check_all_finished();
    threads_.clear();
  }

 private:
  // Copies mostly land when nothing else can happen.
  static constexpr int kTurnsPerEarlyLanding = 8;

  int pick(std::size_t choices) { return random_() % choices; }

  bool advance(Cluster& cluster) {
    std::vector<CheckedThread*> ready;
    for (CheckedThread& thread : threads_) {
      if (thread.can_step()) ready.push_back(&thread);
    }
    if (!cluster.copies.empty() && (ready.empty() || pick(kTurnsPerEarlyLanding) == 0)) {
      const auto copy = cluster.copies.begin() + pick(cluster.copies.size());
      copy->use->ended = copy->barrier->credit(copy->started_after, copy->bytes);
      cluster.copies.erase(copy);
      return true;
    }
    if (!ready.empty()) take_turn(*ready[pick(ready.size())]);
    return !ready.empty();
  }

  // A turn ends with an arrival, since nothing else lets another thread go on.
  static void take_turn(CheckedThread& thread) {
    for (bool arrived = false; !arrived && thread.can_step(); thread.step()) {
      arrived = thread.evaluator().operation().as<ir::Arrive>() != nullptr;
    }
  }

  // A waiter that slept through two phases would turn a lapped barrier into a puzzling deadlock.
  void wake_waiters() {
    for (CheckedThread& thread : threads_) {
      if (thread.is_at_wait() && thread.can_step()) thread.step();
    }
  }

  void check_all_finished() const {
    const CheckedThread* first = nullptr;
    std::vector<std::string> waits;
    for (const CheckedThread& thread : threads_) {
      if (thread.evaluator().has_finished()) continue;
      if (first == nullptr) first = &thread;
      waits.push_back(thread.explain_wait());
    }
    if (first == nullptr) return;
    first->evaluator().fault(fmt::format("deadlock: {}", fmt::join(waits, "; ")));
  }

  const Script script_;
  const ir::Launch& launch_;
  const std::vector<Seat> seats_;
  StoreOwners owners_;
  std::vector<Workspace> workspaces_;
  std::vector<TileMemory> shared_memory_;
  std::vector<std::byte*> shared_;
  std::deque<CheckedThread> threads_;
  std::mt19937_64 random_;
};

}  // namespace

void run_checked(const ir::Kernel& kernel, const ir::Launch& launch, CheckOptions options) {
  Scheduler scheduler(kernel, launch, options.seed);
  for (std::int64_t first = 0; first < count_programs(launch); first += kernel.cluster) {
    scheduler.run_cluster(first);
  }
}

}  // namespace octile::interpreter
