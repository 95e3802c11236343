#include "octile/runtime/memory/dry_run.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <unordered_set>

#include "octile/compiler/support/arithmetic.h"
#include "octile/runtime/device/routine.h"

namespace octile {

// Hands out addresses that nothing backs, and notes how long each is held.
class DryRun::Ledger final : public Allocator, public std::enable_shared_from_this<Ledger> {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const std::size_t index = lifetimes.size(), taken = round_up(bytes, kAlignment);
    lifetimes.push_back({bytes, clock_++, std::numeric_limits<std::size_t>::max()});
    live_bytes += taken;
    peak_bytes = std::max(peak_bytes, live_bytes);
    void* address = reinterpret_cast<void*>(next_address_);
    next_address_ += taken;
    return {address, [ledger = shared_from_this(), index, taken](void*) {
              ledger->lifetimes[index].end = ledger->clock_++;
              ledger->live_bytes -= taken;
            }};
  }

  std::vector<Lifetime> lifetimes;
  std::size_t live_bytes = 0, peak_bytes = 0;

 private:
  std::size_t clock_ = 0;
  std::uintptr_t next_address_ = std::uintptr_t{1} << 60;  // faults if it is ever touched
};

class DryRun::Listener final : public Stream {
 public:
  void run(const Routine& routine, std::span<const ir::Argument> arguments) override {
    if (!seen_.insert(&routine).second) return;
    routines.push_back(routine.shared_from_this());
    if (!routine.problem()) return;
    // The workspaces come last, and belong to this candidate rather than to the call.
    calls.emplace_back(*routine.problem(),
                       arguments.first(arguments.size() - routine.plan().workspaces.size()));
  }

  void launch(const Module&, const ir::Launch&) override {}
  void zero(void*, std::size_t) override {}
  void copy(void*, const void*, std::size_t) override {}
  void upload(void*, const void*, std::size_t) override {}
  void download(void* host, const void*, std::size_t bytes) override {
    std::memset(host, 0, bytes);
  }
  void synchronize() override {}
  std::unique_ptr<Event> mark() override { return std::make_unique<Instant>(); }
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override {
    work();
    return std::make_unique<EmptyGraph>();
  }
  [[nodiscard]] bool is_capturing() const override { return false; }

  std::vector<std::shared_ptr<const Routine>> routines;
  std::vector<autotune::Call> calls;

 private:
  struct Instant final : Event {
    [[nodiscard]] double milliseconds_since(const Event&) const override { return 0; }
  };
  struct EmptyGraph final : Graph {
    void replay() override {}
  };

  std::unordered_set<const Routine*> seen_;
};

DryRun::DryRun(Device& device)
    : ledger_(std::make_shared<Ledger>()),
      listener_(std::make_unique<Listener>()),
      context_(device, *listener_, *ledger_) {}

DryRun::~DryRun() = default;

MemoryPlan DryRun::plan(const std::function<void()>& work) {
  const std::size_t earlier = ledger_->lifetimes.size();
  work();
  return plan_memory(std::span(ledger_->lifetimes).subspan(earlier));
}

std::size_t DryRun::live_bytes() const { return ledger_->live_bytes; }
std::size_t DryRun::peak_bytes() const { return ledger_->peak_bytes; }
const std::vector<autotune::Call>& DryRun::calls() const { return listener_->calls; }

void DryRun::compile(const autotune::Progress& progress) const {
  const auto& routines = listener_->routines;
  autotune::for_each_in_parallel(
      routines.size(), [&](std::size_t index) { routines[index]->compile(); }, progress);
}

}  // namespace octile
