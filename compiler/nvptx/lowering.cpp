#include "octile/compiler/nvptx/lowering.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "octile/compiler/ir/type_rules.h"
#include "octile/compiler/nvptx/butterfly.h"
#include "octile/compiler/nvptx/collectives.h"
#include "octile/compiler/nvptx/elementwise.h"
#include "octile/compiler/nvptx/products.h"
#include "octile/compiler/support/error.h"

namespace octile::nvptx {

using namespace ir;

namespace {

bool needs_earlier_kernels(const Operation& operation) {
  if (const Access* access = access_of(operation))
    return !access->is_invariant && !operation.as<Prefetch>() && !operation.as<BulkPrefetch>();
  return std::ranges::any_of(regions_of(operation), [](const Region* region) {
    return std::ranges::any_of(*region, needs_earlier_kernels);
  });
}

}  // namespace

Lowering::Lowering(const ProgramScope& program, const Role* role, Threads& threads, Reg copy)
    : program_(program),
      kernel_(program.kernel),
      role_(role),
      threads_(threads),
      e_(threads.emitter()),
      copy_(copy),
      layouts_(kernel_, program.facts, program.contiguity,
               role != nullptr ? role->body : kernel_.body, threads.warps(), threads.target()),
      values_(kernel_, program.facts, program.contiguity, threads),
      hazards_(kernel_, role != nullptr ? role->body : kernel_.body,
               [this](const Operation& operation) { return owners_of(operation); }) {
  walk(kernel_.body, [&](const Operation& operation) {
    const Access* access = access_of(operation);
    waits_in_loops_ |= access != nullptr && access->is_invariant;
  });
  if (!threads.target().has(Feature::wgmma)) return;
  walk(kernel_.body, [&](const Operation& operation) {
    const auto* mma = operation.as<Mma>();
    if (mma == nullptr) return;
    accumulators_.insert(mma->accumulator);
    if (!program.facts.constant(mma->accumulate)) maybe_overwritten_.insert(mma->accumulator);
  });
}

void Lowering::run() {
  in_region(kernel_.body, [&] { lower_outermost(kernel_.body); });
  wait_for_earlier_kernels();
}

// On Hopper a kernel may start before the last one ends, and waits as late as it can.
void Lowering::lower_outermost(const Region& region) {
  for (const Operation& operation : region) {
    if (!operation.as<Role>()) {
      zero_undefined_accumulators(operation);
      const bool waits_inside = waits_in_loops_ && operation.as<For>();
      if (!waits_inside && needs_earlier_kernels(operation)) wait_for_earlier_kernels();
    }
    lower(operation);
  }
}

// The wait holds only inside the loop, which may never run.
void Lowering::lower_with_wait(const Region& body) {
  in_region(body, [&] {
    for (const Operation& operation : body) {
      if (needs_earlier_kernels(operation)) wait_for_earlier_kernels();
      lower(operation);
    }
  });
  has_waited_ = false;
}

// Assemblers up to 12.8 wait after every wgmma if one may read a register that nothing has written.
// Any value will do, so it is written once, outside all loops, and later passes find the last sum.
void Lowering::zero_undefined_accumulators(const Operation& outermost) {
  const auto zero = [&](const Operation& operation) {
    const auto* op = operation.as<Declare>();
    if (op == nullptr || op->initial != kNone || !maybe_overwritten_.contains(op->variable)) return;
    const Reg nothing = identity(e_, Combiner::add, kernel_.variables[op->variable].element);
    write_variable(op->variable, pin(Regs(allocate(op->variable), nothing)));
  };
  zero(outermost);
  for (const Region* region : regions_of(outermost)) walk(*region, zero);
}

void Lowering::wait_for_earlier_kernels() {
  if (threads_.target().has(Feature::dependent_launch) && !std::exchange(has_waited_, true)) {
    e_.execute("griddepcontrol.wait;");
  }
}

void Lowering::in_region(const Region& region, const Emitter::Body& body) {
  const auto& reserved = program_.resources.reserved_scratch;
  threads_.reserving_scratch(reserved.contains(&region) ? reserved.at(&region) : 0,
                             [&] { values_.in_scope(body); });
}

void Lowering::lower(const Region& region) {
  in_region(region, [&] {
    for (const Operation& operation : region) lower(operation);
  });
}

void Lowering::lower(const Operation& operation) {
  operation_ = &operation;
  const bool is_deferred = operation.result != kNone && !result_type().shape.is_scalar() &&
                           program_.facts.is_positional(operation.result);
  if (is_deferred) return;
  e_.locate(operation.where);
  if (hazards_.needs_sync_before(operation)) threads_.sync();
  if (!operation.as<Role>()) {
    for (const Region* region : regions_of(operation)) hoist_addresses(*region);
  }
  std::visit([&](const auto& op) { emit(op); }, operation.instruction);
}

void Lowering::hoist_addresses(const Region& region) {
  walk(region, [&](const Operation& operation) {
    const auto* copy = operation.as<AsyncLoad>();
    if (copy == nullptr) return;
    const Shape shape = copy->destination.stored;
    if (has_tile_of_pointers(kernel_, copy->source)) through_pointers(copy->source).hoist(shape);
    // A tile that is not positional is computed whole, and not a vector at a time.
    for (const ValueId id : operands_of(operation)) {
      if (!program_.facts.is_positional(id)) values_.hoist(id, layouts_.of_value(id));
    }
  });
}

const Type& Lowering::result_type() const { return kernel_.values[operation_->result]; }

const LayoutPointer& Lowering::result_layout() const {
  return result_type().shape.is_scalar() ? values_.scalar_layout()
                                         : layouts_.of_value(operation_->result);
}

void Lowering::yield(const Tile& tile) {
  values_.define(operation_->result, relayout(threads_, tile, result_layout()));
}

void Lowering::yield(Reg scalar) { values_.define(operation_->result, scalar); }

// ---- Values ----

void Lowering::emit(const Constant& op) {
  const DType type = result_type().element;
  yield(type == f32 ? e_.real(op.real) : e_.integer(kind_of(type), op.integer));
}

void Lowering::emit(const Query& op) {
  switch (op.kind) {
    case Query::Kind::program_id:
      return yield(e_.special_register(fmt::format("ctaid.{}", "xyz"[op.axis])));
    case Query::Kind::program_count:
      return yield(e_.special_register(fmt::format("nctaid.{}", "xyz"[op.axis])));
    case Query::Kind::role_copy: return yield(copy_);
    case Query::Kind::cluster_rank:
      return yield(e_.special_register("ctaid.x") & (kernel_.cluster - 1));
  }
}

void Lowering::emit(const ScalarArgument& op) {
  const Reg given = program_.tensors[op.parameter].address;
  yield(result_type().element == boolean ? ~equal(given, 0) : given);
}

void Lowering::emit(const Extent& op) { yield(program_.tensors[op.tensor].extents[op.axis]); }

// Any longer iota is positional.
void Lowering::emit(const Iota&) { yield(e_.word(0)); }

void Lowering::emit(const Elementwise&) {
  has_overlapped_work_ |= !result_type().shape.is_scalar();
  yield(values_.evaluate(operation_->result, result_layout()));
}

void Lowering::emit(const Reduce& op) {
  yield(reduce(threads_, op.combiner, values_.anywhere(op.input), result_layout()));
}

void Lowering::emit(const Scan& op) {
  const Tile terms = values_.in(op.input, result_layout());
  yield((has_pointers(kernel_) ? butterfly_scan : scan)(threads_, terms, op.axis));
}

void Lowering::emit(const Dot& op) {
  const Tile a = values_.anywhere(op.a);
  yield(lower_dot(threads_, a, values_.anywhere(op.b), op.is_fast));
}

void Lowering::emit(const Transpose& op) { yield(values_.anywhere(op.input).transposed()); }

void Lowering::emit(const Slice& op) {
  yield(relayout(threads_, values_.anywhere(op.input), result_layout(), {op.row, op.column}));
}

void Lowering::emit(const Reshape& op) {
  const int run = has_pointers(kernel_) ? AxisInfo::kEndless : 1;
  yield(reshape(threads_, values_.anywhere(op.input), result_layout(), run));
}

void Lowering::emit(const Gather& op) {
  if (const auto distance = butterfly_distance(kernel_, program_.facts, op)) {
    return yield(butterfly(threads_, values_.in(op.input, result_layout()), *distance));
  }
  const Tile places = values_.in(op.places, result_layout());
  const int run = program_.contiguity.along(op.places, 1).aligned();
  yield(gather(threads_, values_.anywhere(op.input), places, run));
}

// ---- Global memory ----

TileAccess Lowering::resolve(const Access& access, const LayoutPointer& layout) {
  TileAccess resolved{program_.tensors[access.tensor], layout, {}, {}, access.in_bounds, 16};
  for (const ValueId index : access.indices) resolved.indices.push_back(values_.in(index, layout));
  if (access.mask != kNone) resolved.mask = values_.in(access.mask, layout);
  while (!program_.facts.is_multiple(access.indices.back(), resolved.column_multiple)) {
    resolved.column_multiple /= 2;
  }
  return resolved;
}

PointerAccess Lowering::through_pointers(const Access& access) {
  return {threads_, values_, access, program_.tensors[access.tensor].address};
}

std::optional<Owners> Lowering::owners_of(const Operation& operation) {
  const Access& access = *access_of(operation);
  if (!has_tile_of_pointers(kernel_, access) || operation.as<Atomic>()) return {};
  const auto* store = operation.as<Store>();
  return through_pointers(access).owners(store != nullptr ? *store_layout(*store)
                                                          : *layouts_.of_value(operation.result));
}

LayoutPointer Lowering::store_layout(const Store& op) {
  return through_pointers(op.access).layout_to_store(kernel_.values[op.value].shape,
                                                     layouts_.of_value(op.value));
}

void Lowering::emit(const Load& op) {
  if (has_tile_of_pointers(kernel_, op.access)) {
    return yield(through_pointers(op.access).load(result_layout()));
  }
  yield(load_global(threads_, resolve(op.access, result_layout())));
}

void Lowering::emit(const Prefetch& op) {
  const Type tile{kernel_.parameters[op.access.tensor].element, op.shape};
  prefetch_global(threads_, resolve(op.access, values_.blocked(tile)));
}

void Lowering::emit(const Store& op) {
  if (has_tile_of_pointers(kernel_, op.access)) {
    return through_pointers(op.access).store(values_.in(op.value, store_layout(op)));
  }
  Tile tile = values_.anywhere(op.value);
  if (!is_coalesced(*tile.layout, tile.type, layout::widest_vector(tile.type))) {
    tile = values_.in(op.value, values_.blocked(kernel_.values[op.value]));
  }
  store_global(threads_, resolve(op.access, tile.layout), tile);
}

void Lowering::emit(const Atomic& op) {
  const Type& type = kernel_.values[op.value];
  if (adds_vectors(kernel_, *operation_, threads_.target())) {
    PointerAccess access = through_pointers(op.access);
    const LayoutPointer layout = access.layout_to_store(type.shape, layouts_.of_value(op.value));
    return access.add(values_.in(op.value, layout));
  }
  const AtomicForm form{op.combiner, type.element, operation_->result != kNone};
  // In a blocked layout no thread holds a copy, which would miss the old value.
  const Tile tile =
      form.returns_old ? values_.in(op.value, values_.blocked(type)) : values_.anywhere(op.value);
  std::optional<Tile> expected;
  if (op.expected != kNone) expected = values_.in(op.expected, tile.layout);
  const Regs old = update_global(threads_, resolve(op.access, tile.layout), form, tile, expected);
  if (!form.returns_old) return;
  if (type.shape.is_scalar()) return yield(spread_from_first(threads_, type.element, old[0]));
  yield(make_tile(type.element, tile.layout, old));
}

// A fence orders one thread's accesses, and those that a barrier has shown it.
void Lowering::emit(const Fence&) {
  threads_.sync();
  e_.execute("fence.acq_rel.gpu;");
  threads_.sync();
}

// ---- Variables and control ----

Regs Lowering::read_variable(VariableId id) {
  Regs registers;
  for (const Slot slot : variables_.at(id)) registers.push_back(e_.load(slot));
  return registers;
}

void Lowering::write_variable(VariableId id, const Regs& registers) {
  for (std::size_t i = 0; i < registers.size(); ++i) e_.store(variables_.at(id)[i], registers[i]);
}

void Lowering::assign(VariableId id, ValueId value) {
  const Tile tile = values_.in(value, layouts_.of_variable(id));
  const Regs storage = to_storage(tile.type, tile.elements);
  write_variable(id, accumulators_.contains(id) ? pin(storage) : storage);
}

int Lowering::allocate(VariableId id) {
  const DType type = kernel_.variables[id].element;
  const int count = storage_size(type, layouts_.of_variable(id)->size());
  for (int i = 0; i < count; ++i) variables_[id].push_back(e_.slot(kind_of(type)));
  return count;
}

void Lowering::emit(const Declare& op) {
  const bool was_zeroed = variables_.contains(op.variable);
  if (was_zeroed) return;
  const int count = allocate(op.variable);
  if (op.initial != kNone) return assign(op.variable, op.initial);
  // Otherwise the old contents would stay live around an enclosing loop.
  const Kind kind = kind_of(kernel_.variables[op.variable].element);
  write_variable(op.variable, Regs(count, e_.undefined(kind)));
}

void Lowering::emit(const Read& op) {
  Regs storage = read_variable(op.variable);
  if (accumulators_.contains(op.variable)) {
    storage = pin(storage);
    write_variable(op.variable, storage);
  }
  const DType type = result_type().element;
  const LayoutPointer& layout = layouts_.of_variable(op.variable);
  yield({type, layout, from_storage(type, storage, layout->size())});
}

void Lowering::emit(const Write& op) { assign(op.variable, op.value); }

void Lowering::emit(const For& op) {
  e_.loop(values_.scalar(op.begin), values_.scalar(op.end), values_.scalar(op.step),
          [&](Reg index) {
            values_.define(op.index, index);
            if (has_waited_ || !waits_in_loops_) return lower(op.body);
            lower_with_wait(op.body);
          });
}

void Lowering::emit(const While& op) {
  e_.loop_while(variables_.at(op.condition)[0], [&] { lower(op.body); });
}

void Lowering::emit(const If& op) {
  e_.when(values_.scalar(op.condition), [&] { lower(op.then); }, [&] { lower(op.otherwise); });
}

void Lowering::emit(const Print& op) {
  const Tile tile = values_.anywhere(op.value);
  std::string format;
  for (const char c : op.label) format += c == '%' ? "%%" : std::string(1, c);
  format += is_float(tile.type) ? "[%d, %d] = %g\n" : "[%d, %d] = %lld\n";
  const Position position = threads_.position(*tile.layout);
  for (int i = 0; i < tile.layout->size(); ++i) {
    const Coordinate offset = tile.layout->registers()[i];
    e_.when(threads_.owns(*tile.layout) & threads_.holds(*tile.layout, offset), [&] {
      const Reg number = widen(tile.type, tile.elements[i]);
      e_.print(
          format,
          {position.row + offset.row, position.column + offset.column,
           is_float(tile.type) ? number : e_.convert(number, Kind::wide, is_signed(tile.type))});
    });
  }
  threads_.sync();
}

void Lowering::emit(const Assert& op) {
  const Tile tile = values_.anywhere(op.condition);
  Reg fails = e_.truth(false);
  for (int i = 0; i < tile.layout->size(); ++i) {
    fails =
        fails | (threads_.holds(*tile.layout, tile.layout->registers()[i]) & ~tile.elements[i].reg);
  }
  e_.when(fails & threads_.owns(*tile.layout), [&] { e_.fail(op.message, operation_->where); });
}

// ---- The scheduled level ----

// Each role computes the kernel's leading scalars for itself, within its own register budget.
void Lowering::emit(const Role& op) {
  if (&op == role_) lower_outermost(op.body);
}

Window Lowering::resolve(const SharedView& view) const {
  const auto& [layout, offset] = program_.resources.buffers[view.buffer];
  const Reg byte = values_.scalar(view.column) * size_of(layout.element());
  const unsigned swizzle = layout.swizzle_bytes();
  const Reg across =
      swizzle == 0 ? byte : (byte >> std::countr_zero(swizzle)) * layout.panel_bytes();
  const Reg inset = swizzle == 0 ? e_.word(0) : byte & (swizzle - 1);
  // The stage is what changes most often, so it is added last.
  const Reg buffer = program_.shared_memory + offset,
            down = values_.scalar(view.row) * layout.pitch();
  const Reg first = buffer + down + across, stage = values_.scalar(view.stage);
  const auto in_descriptor = [](Reg address) { return (address & kDescriptorAddressMask) >> 4; };
  // Views at constant places in one buffer then differ by one addition.
  const Reg within = down + across + inset;
  const Reg descriptor =
      within.constant() ? in_descriptor(buffer) + (within >> 4) : in_descriptor(first + inset);
  return {layout,       first + stage * layout.bytes(),
          view.shape(), view.transposed,
          inset,        descriptor + stage * (layout.bytes() >> 4)};
}

Reg Lowering::resolve(const BarrierSlot& slot) const {
  return program_.shared_memory + values_.scalar(slot.index) * kBarrierBytes +
         program_.resources.barriers[slot.barriers].offset;
}

BulkTile Lowering::resolve(const Access& access, const SharedView& view) const {
  BulkTile tile{
      program_.tensor_maps[program_.resources.tensor_map(access, view)], {}, access.evict_first};
  for (const ValueId index : access.indices) tile.indices.push_back(values_.scalar(index));
  return tile;
}

void Lowering::emit(const SharedLoad& op) {
  yield(load_shared(threads_, resolve(op.view), result_layout()));
}

void Lowering::emit(const SharedStore& op) {
  store_shared(threads_, resolve(op.view), values_.anywhere(op.value));
}

void Lowering::emit(const Sync&) { threads_.sync(); }

void Lowering::emit(const FenceAsync&) {
  if (threads_.target().has(Feature::tma)) e_.execute("fence.proxy.async.shared::cta;");
}

void Lowering::emit(const AsyncLoad& op) {
  const Window window = resolve(op.destination);
  if (has_tile_of_pointers(kernel_, op.source)) return through_pointers(op.source).copy_to(window);
  copy_to_shared(threads_, resolve(op.source, values_.blocked({window.type(), window.shape})),
                 window);
}

void Lowering::emit(const AsyncCommit&) {
  if (threads_.target().has_async_copy()) e_.execute("cp.async.commit_group;");
}

void Lowering::emit(const AsyncWait& op) {
  if (!threads_.target().has_async_copy()) return;
  e_.execute(fmt::format("cp.async.wait_group {};", op.pending));
  // wgmma may read what has landed.
  emit(FenceAsync{});
}

void Lowering::emit(const BulkLoad& op) {
  bulk_load(threads_, resolve(op.source, op.destination), resolve(op.destination),
            resolve(op.barrier), op.multicast ? kernel_.cluster : 1);
}

void Lowering::emit(const BulkPrefetch& op) {
  bulk_prefetch(threads_, resolve(op.source, op.like), resolve(op.like));
}

void Lowering::emit(const BulkStore& op) {
  bulk_store(threads_, resolve(op.source), resolve(op.destination, op.source), op.add);
}

void Lowering::emit(const BulkStoreWait& op) {
  if (threads_.target().has(Feature::tma)) wait_bulk_stores(threads_, op.pending);
}

void Lowering::emit(const Arrive& op) {
  arrive(threads_, resolve(op.barrier), op.bytes, op.whole_cluster ? kernel_.cluster : 1);
}

void Lowering::emit(const Wait& op) {
  wait_for_phase(resolve(op.barrier), values_.scalar(op.parity));
}

void Lowering::emit(const Mma& op) {
  const auto* value = std::get_if<ValueId>(&op.a);
  const LeftOperand a =
      value != nullptr
          ? LeftOperand(
                values_.in(*value, share(operand_layout(kernel_.values[*value], threads_.warps()))))
          : LeftOperand(resolve(std::get<SharedView>(op.a)));
  const Window b = resolve(op.b);
  const Reg accumulate = values_.scalar(op.accumulate);
  Tile sum = make_tile(sum_type(b.type()), layouts_.of_variable(op.accumulator),
                       read_variable(op.accumulator));
  const Sparsity sparsity =
      op.positions ? Sparsity(threads_, resolve(*op.positions), b.type()) : Sparsity();
  if (allows_tensor_cores(a, op.is_fast) && suits_wgmma(threads_, a, b, sum.shape())) {
    has_overlapped_work_ = false;
    return write_variable(op.accumulator, issue_wgmma(threads_, a, sparsity, b, sum, accumulate));
  }
  // The groups that a later wait counts must stay in order with this product.
  emit(MmaWait{0});
  for (Element& element : sum.elements)
    element.reg = e_.select(accumulate, element.reg, identity(e_, Combiner::add, sum.type));
  write_variable(op.accumulator, multiply_now(threads_, a, sparsity, b, sum, op.is_fast));
}

void Lowering::emit(const MmaWait& op) {
  const int warps = threads_.warps();
  const bool may_use_wgmma = warps == kWarpgroup || (warps > kWarpgroup && !accumulators_.empty());
  if (!threads_.target().has(Feature::wgmma) || !may_use_wgmma) return;
  wait_wgmma(e_, op.pending, std::exchange(has_overlapped_work_, false));
}

}  // namespace octile::nvptx
