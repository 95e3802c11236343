#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "octile/compiler/interpreter/checker/cluster.h"
#include "octile/compiler/interpreter/checker/store_owners.h"

namespace octile::interpreter {

// An Evaluator that is held to the rules of operations.h before each of its steps.
class CheckedThread {
 public:
  CheckedThread(const Script& script, const ir::Launch& launch, const Seat& seat, int timeline,
                Workspace& workspace, Cluster& cluster, StoreOwners& owners);
  CheckedThread(const CheckedThread&) = delete;
  CheckedThread& operator=(const CheckedThread&) = delete;

  [[nodiscard]] const Evaluator& evaluator() const { return evaluator_; }
  [[nodiscard]] bool is_at_wait() const;
  [[nodiscard]] bool can_step() const;
  void step();

  // For a thread that is blocked: where, and on what.
  [[nodiscard]] std::string explain_wait() const;

 private:
  using Use = std::shared_ptr<SharedUse>;
  // Asynchronous work that a wait ends in order, a group at a time.
  using Groups = std::deque<std::vector<Use>>;

  struct VariableState {
    bool is_defined = false;
    Use last_mma;
  };

  void check(const ir::Declare& declare);
  void check(const ir::Read& read);
  void check(const ir::While& loop);
  void check(const ir::Write& write);
  void check(const ir::SharedLoad& load);
  void check(const ir::SharedStore& store);
  void check(const ir::Sync& sync);
  void check(const ir::FenceAsync& fence);
  void check(const ir::AsyncLoad& load);
  void check(const ir::AsyncCommit& commit);
  void check(const ir::AsyncWait& wait);
  void check(const ir::BulkLoad& load);
  void check(const ir::BulkStore& store);
  void check(const ir::BulkStoreWait& wait);
  void check(const ir::Arrive& arrive);
  void check(const ir::Wait& wait);
  void check(const ir::Mma& mma);
  void check(const ir::MmaWait& wait);
  static void check(const auto& /*unconstrained*/) {}
  void check_exit() const;
  void check_idle(ir::VariableId variable) const;
  void check_defined(ir::VariableId variable) const;

  [[nodiscard]] int rank() const { return evaluator_.seat().rank; }
  [[nodiscard]] Barrier& barrier(const ir::BarrierSlot& slot, int rank) const;
  [[nodiscard]] Use begin(SharedUse::Kind kind) const;
  void touch(const Use& use, const ir::SharedView& view, int rank, bool needs_fence = false);
  void end(const Use& use);
  void end_all_but(int pending, Groups& groups);

  const ir::Kernel& kernel_;
  Evaluator evaluator_;
  Cluster& cluster_;
  StoreOwners& owners_;
  Moment now_;
  // What every warp comes after. That includes this thread's own past only up to its last Sync.
  Clock clock_;
  std::vector<VariableState> variables_;
  std::vector<Use> uncommitted_, unfenced_;
  Groups async_loads_, bulk_stores_, mmas_;
};

}  // namespace octile::interpreter
