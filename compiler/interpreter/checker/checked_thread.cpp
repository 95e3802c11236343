#include "octile/compiler/interpreter/checker/checked_thread.h"

#include <fmt/core.h>

#include <utility>

namespace octile::interpreter {

using Kind = SharedUse::Kind;

CheckedThread::CheckedThread(const Script& script, const ir::Launch& launch, const Seat& seat,
                             int timeline, Workspace& workspace, Cluster& cluster,
                             StoreOwners& owners)
    : kernel_(script.kernel),
      evaluator_(script, launch, workspace),
      cluster_(cluster),
      owners_(owners),
      now_{timeline, 0},
      variables_(kernel_.variables.size()) {
  evaluator_.start(seat);
}

bool CheckedThread::is_at_wait() const {
  return !evaluator_.has_finished() && evaluator_.operation().as<ir::Wait>() != nullptr;
}

bool CheckedThread::can_step() const {
  if (!is_at_wait()) return !evaluator_.has_finished();
  const ir::Wait& wait = *evaluator_.operation().as<ir::Wait>();
  return !barrier(wait.barrier, rank()).blocks(evaluator_.integer(wait.parity));
}

std::string CheckedThread::explain_wait() const {
  const ir::Operation& operation = evaluator_.operation();
  return fmt::format("{} waits at {} for {}", evaluator_.name(), ir::to_string(operation.where),
                     barrier(operation.as<ir::Wait>()->barrier, rank()).explain_wait(clock_));
}

void CheckedThread::step() {
  ++now_.time;
  const ir::Operation& operation = evaluator_.operation();
  std::visit([this](const auto& instruction) { this->check(instruction); }, operation.instruction);

  if (const auto* store = operation.as<ir::Store>()) {
    owners_.store(evaluator_, store->access, kernel_.values[store->value].shape);
  } else if (const auto* bulk = operation.as<ir::BulkStore>(); bulk != nullptr && !bulk->add) {
    owners_.store(evaluator_, bulk->destination, bulk->source.shape());
  } else {
    evaluator_.step();
  }
  if (evaluator_.has_finished()) check_exit();
}

void CheckedThread::check_exit() const {
  const auto expect_none = [&](const Groups& groups, std::string_view name) {
    if (groups.empty()) return;
    evaluator_.fault(
        groups.back().front()->where,
        fmt::format("missing wait: this {0} is unfinished at exit; end with {0}_wait(0)", name));
  };
  expect_none(bulk_stores_, "bulk_store");
  expect_none(mmas_, "mma");
}

// ---- Variables ----

void CheckedThread::check_idle(ir::VariableId variable) const {
  const Use& mma = variables_[variable].last_mma;
  if (mma == nullptr || mma->ended) return;
  evaluator_.fault(fmt::format(
      "missing wait: the mma at {} may still be writing this variable; mma_wait must come first",
      ir::to_string(mma->where)));
}

void CheckedThread::check_defined(ir::VariableId variable) const {
  if (variables_[variable].is_defined) return;
  evaluator_.fault("undefined variable: it is read before anything is written to it");
}

void CheckedThread::check(const ir::Declare& declare) {
  check_idle(declare.variable);
  variables_[declare.variable].is_defined = declare.initial != ir::kNone;
}

void CheckedThread::check(const ir::Read& read) {
  check_idle(read.variable);
  check_defined(read.variable);
}

void CheckedThread::check(const ir::While& loop) { check_defined(loop.condition); }

void CheckedThread::check(const ir::Write& write) {
  check_idle(write.variable);
  variables_[write.variable].is_defined = true;
}

// ---- Shared memory ----

CheckedThread::Use CheckedThread::begin(Kind kind) const {
  return std::make_shared<SharedUse>(SharedUse{kind, &evaluator_, evaluator_.operation().where});
}

void CheckedThread::touch(const Use& use, const ir::SharedView& view, int rank, bool needs_fence) {
  evaluator_.check_bounds(view);
  const int row = evaluator_.integer(view.row);
  const int column = evaluator_.integer(view.column);
  const Rectangle area{row, column, row + view.stored.rows, column + view.stored.columns};
  StageHistory& stage = cluster_.stages[rank][view.buffer][evaluator_.integer(view.stage)];
  stage.add(use, area, clock_, needs_fence);
}

void CheckedThread::end(const Use& use) {
  use->ended = now_;
  if (use->kind == Kind::store || use->kind == Kind::async_load) unfenced_.push_back(use);
}

void CheckedThread::end_all_but(int pending, Groups& groups) {
  for (; groups.size() > pending; groups.pop_front()) {
    for (const Use& use : groups.front()) end(use);
  }
}

void CheckedThread::check(const ir::SharedLoad& load) {
  const Use use = begin(Kind::load);
  touch(use, load.view, rank());
  end(use);
}

void CheckedThread::check(const ir::SharedStore& store) {
  const Use use = begin(Kind::store);
  touch(use, store.view, rank());
  end(use);
}

void CheckedThread::check(const ir::Sync& /*sync*/) { clock_.pass(now_); }

void CheckedThread::check(const ir::FenceAsync& /*fence*/) {
  for (const Use& use : std::exchange(unfenced_, {})) use->fenced = now_;
}

// ---- Copies and products ----

void CheckedThread::check(const ir::AsyncLoad& load) {
  uncommitted_.push_back(begin(Kind::async_load));
  touch(uncommitted_.back(), load.destination, rank());
}

void CheckedThread::check(const ir::AsyncCommit& /*commit*/) {
  async_loads_.push_back(std::exchange(uncommitted_, {}));
}

void CheckedThread::check(const ir::AsyncWait& wait) {
  end_all_but(wait.pending, async_loads_);
  check(ir::FenceAsync{});  // as the lowering does
}

void CheckedThread::check(const ir::BulkLoad& load) {
  const ir::SharedView& view = load.destination;
  const int bytes = view.stored.size() * size_of(kernel_.buffers[view.buffer].tile.element);
  for (int receiver = 0; receiver < kernel_.cluster; ++receiver) {
    if (!load.multicast && receiver != rank()) continue;
    const Use use = begin(Kind::bulk_load);
    touch(use, view, receiver);
    cluster_.copies.push_back({use, &barrier(load.barrier, receiver), bytes, clock_});
  }
}

void CheckedThread::check(const ir::BulkStore& store) {
  const Use use = begin(Kind::bulk_store);
  touch(use, store.source, rank(), true);
  bulk_stores_.push_back({use});
}

void CheckedThread::check(const ir::BulkStoreWait& wait) {
  end_all_but(wait.pending, bulk_stores_);
}

void CheckedThread::check(const ir::Mma& mma) {
  // A kernel names no target, but only those for Hopper have barriers.
  const bool needs_fence = !kernel_.barriers.empty();
  const Use use = begin(Kind::mma);
  if (const auto* a = std::get_if<ir::SharedView>(&mma.a)) touch(use, *a, rank(), needs_fence);
  touch(use, mma.b, rank(), needs_fence);
  if (mma.positions) touch(use, *mma.positions, rank(), false);
  if (evaluator_.integer(mma.accumulate) != 0) check_defined(mma.accumulator);
  variables_[mma.accumulator] = {.is_defined = true, .last_mma = use};
  mmas_.push_back({use});
}

void CheckedThread::check(const ir::MmaWait& wait) { end_all_but(wait.pending, mmas_); }

// ---- Barriers ----

Barrier& CheckedThread::barrier(const ir::BarrierSlot& slot, int rank) const {
  const ir::BarrierArray& array = kernel_.barriers[slot.barriers];
  const int index = evaluator_.integer(slot.index);
  if (index < 0 || index >= array.count) {
    evaluator_.fault(fmt::format("stray access: barrier {} of '{}', which has {}", index,
                                 array.name, array.count));
  }
  return cluster_.barriers[rank][slot.barriers][index];
}

void CheckedThread::check(const ir::Arrive& arrive) {
  Clock released = clock_;
  released.pass(now_);
  for (int receiver = 0; receiver < kernel_.cluster; ++receiver) {
    if (!arrive.whole_cluster && receiver != rank()) continue;
    barrier(arrive.barrier, receiver).arrive(evaluator_, released, arrive.bytes);
  }
}

void CheckedThread::check(const ir::Wait& wait) {
  const int parity = evaluator_.integer(wait.parity);
  if (parity != 0 && parity != 1) {
    evaluator_.fault(fmt::format("a parity is 0 or 1, but this is {}", parity));
  }
  clock_.pass(barrier(wait.barrier, rank()).pass(evaluator_, now_));
}

}  // namespace octile::interpreter
