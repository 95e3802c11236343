#pragma once

#include <map>

#include "octile/compiler/layout/assignment.h"
#include "octile/compiler/nvptx/bulk_copy.h"
#include "octile/compiler/nvptx/global_memory.h"
#include "octile/compiler/nvptx/hazards.h"
#include "octile/compiler/nvptx/pointer_access.h"
#include "octile/compiler/nvptx/resources.h"
#include "octile/compiler/nvptx/values.h"

namespace octile::nvptx {

// What all the logical threads of a program have in common.
struct ProgramScope {
  const ir::Kernel& kernel;
  const ir::Facts& facts;
  const ir::Contiguity& contiguity;
  const Resources& resources;
  std::vector<TensorArgument> tensors;  // by parameter; a scalar's value is its `address`
  Regs tensor_maps;
  Reg shared_memory;
};

// Turns one logical thread's operations into each hardware thread's code.
class Lowering {
 public:
  // `role` is null in a kernel without roles.
  Lowering(const ProgramScope& program, const ir::Role* role, Threads& threads, Reg copy);

  void run();

 private:
  void lower_outermost(const ir::Region& region);
  void lower_with_wait(const ir::Region& body);
  void zero_undefined_accumulators(const ir::Operation& outermost);
  void wait_for_earlier_kernels();
  void in_region(const ir::Region& region, const Emitter::Body& body);
  void lower(const ir::Region& region);
  void lower(const ir::Operation& operation);
  void hoist_addresses(const ir::Region& region);

  void emit(const ir::Constant& op);
  void emit(const ir::Query& op);
  void emit(const ir::ScalarArgument& op);
  void emit(const ir::Extent& op);
  void emit(const ir::Iota& op);
  void emit(const ir::Elementwise& op);
  void emit(const ir::Reduce& op);
  void emit(const ir::Scan& op);
  void emit(const ir::Dot& op);
  void emit(const ir::Transpose& op);
  void emit(const ir::Slice& op);
  void emit(const ir::Reshape& op);
  void emit(const ir::Gather& op);
  void emit(const ir::Load& op);
  void emit(const ir::Prefetch& op);
  void emit(const ir::Store& op);
  void emit(const ir::Atomic& op);
  void emit(const ir::Fence& op);
  void emit(const ir::Declare& op);
  void emit(const ir::Read& op);
  void emit(const ir::Write& op);
  void emit(const ir::For& op);
  void emit(const ir::While& op);
  void emit(const ir::If& op);
  void emit(const ir::Print& op);
  void emit(const ir::Assert& op);
  void emit(const ir::Role& op);
  void emit(const ir::SharedLoad& op);
  void emit(const ir::SharedStore& op);
  void emit(const ir::Sync& op);
  void emit(const ir::FenceAsync& op);
  void emit(const ir::AsyncLoad& op);
  void emit(const ir::AsyncCommit& op);
  void emit(const ir::AsyncWait& op);
  void emit(const ir::BulkLoad& op);
  void emit(const ir::BulkPrefetch& op);
  void emit(const ir::BulkStore& op);
  void emit(const ir::BulkStoreWait& op);
  void emit(const ir::Arrive& op);
  void emit(const ir::Wait& op);
  void emit(const ir::Mma& op);
  void emit(const ir::MmaWait& op);

  // Of the operation in hand.
  [[nodiscard]] const ir::Type& result_type() const;
  [[nodiscard]] const LayoutPointer& result_layout() const;
  void yield(const Tile& tile);
  void yield(Reg scalar);

  TileAccess resolve(const ir::Access& access, const LayoutPointer& layout);
  PointerAccess through_pointers(const ir::Access& access);
  LayoutPointer store_layout(const ir::Store& op);  // through pointers
  std::optional<Owners> owners_of(const ir::Operation& operation);
  Window resolve(const ir::SharedView& view) const;
  Reg resolve(const ir::BarrierSlot& slot) const;
  BulkTile resolve(const ir::Access& access, const ir::SharedView& view) const;

  int allocate(ir::VariableId id);  // returns the number of registers
  Regs read_variable(ir::VariableId id);
  void write_variable(ir::VariableId id, const Regs& registers);
  void assign(ir::VariableId id, ir::ValueId value);

  const ProgramScope& program_;
  const ir::Kernel& kernel_;
  const ir::Role* role_;
  Threads& threads_;
  Emitter& e_;
  Reg copy_;
  layout::Assignment layouts_;
  Values values_;
  Hazards hazards_;
  std::map<ir::VariableId, std::vector<Slot>> variables_;
  std::set<ir::VariableId> accumulators_;       // those that wgmma may write
  std::set<ir::VariableId> maybe_overwritten_;  // of those, where `accumulate` is not constant
  // A kernel with invariant loads is tuned for latency, so it also does a loop's index arithmetic
  // before it waits for earlier kernels.
  bool waits_in_loops_ = false;
  bool has_waited_ = false;           // for earlier kernels
  bool has_overlapped_work_ = false;  // tile arithmetic since the last Mma or MmaWait
  const ir::Operation* operation_ = nullptr;
};

}  // namespace octile::nvptx
