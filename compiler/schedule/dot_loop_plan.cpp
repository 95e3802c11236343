#include "octile/compiler/schedule/dot_loop_plan.h"

#include <algorithm>

#include "octile/compiler/layout/register_layout.h"
#include "octile/compiler/layout/shared_layout.h"
#include "octile/compiler/schedule/lookahead.h"

namespace octile::schedule {

using namespace ir;

namespace {

using Kind = Staged::Kind;

constexpr int kMmaSide = 16;  // of the tensor cores' tile in one warp

class Planner {
 public:
  Planner(const PlanContext& context, const For& loop)
      : context_(context), kernel_(context.kernel), loop_(loop), lookahead_(loop) {
    for (const Operation& operation : loop.body) inside_.insert(operation.result);
  }

  std::optional<DotLoopPlan> run() {
    for (const Operation& operation : loop_.body) {
      const auto* dot = operation.as<Dot>();
      if (dot == nullptr) continue;
      stream_loads_behind(dot->a);
      stream_loads_behind(dot->b);
      if (suits_mma(*dot, type(dot->a), type(dot->b).shape.columns, kernel_.warps))
        add_product(operation);
    }
    plan_.stages = std::min(
        {loop_.stages > 0 ? loop_.stages : kernel_.stages, kMaxPending + 2, stages_that_fit()});
    plan_.uses_tma =
        context_.target.has(Feature::wgmma) &&
        std::ranges::all_of(plan_.staged, [&](const Staged& staged) { return suits_tma(staged); });
    return plan_.stages > 0 ? std::optional(plan_) : std::nullopt;
  }

 private:
  const Type& type(ValueId id) const { return kernel_.values[id]; }
  const Operation& definition(ValueId id) const { return context_.facts.definition(id); }

  // ---- Operands ----

  // Whether the copy of a load must be transposed, if there can be one.
  std::optional<bool> copy_order(ValueId id) const {
    const auto* load = definition(id).as<Load>();
    if (load == nullptr ||
        std::min(type(id).shape.rows, type(id).shape.columns) < layout::kSwizzleRows)
      return {};
    for (const int axis : {1, 0}) {
      if (moves_whole_vectors(load->access, type(id), axis)) return axis == 0;
    }
    return {};
  }

  bool moves_whole_vectors(const Access& access, const Type& tile, int axis) const {
    const int vector = layout::widest_vector(tile.element);
    if (tile.shape[axis] % vector != 0) return false;
    if (has_tile_of_pointers(kernel_, access)) {
      return axis == context_.contiguity.memory_axis(access) &&
             context_.contiguity.vector_length(access, axis) == vector;
    }
    const auto picks_rows = [&](ValueId id) { return id == kNone || type(id).shape.columns == 1; };
    const ValueId column = access.indices.back();
    return axis == 1 && kernel_.parameters[access.tensor].alignment >= kVectorBytes &&
           picks_rows(access.mask) && std::ranges::all_of(access.indices, picks_rows) &&
           type(column) == Type{i32} && context_.contiguity.divisor(column) >= vector;
  }

  // TMA would not see this kernel's own earlier stores, so the tensor must be an input.
  bool suits_tma(const Staged& staged) const {
    if (staged.kind != Kind::streamed) return true;
    const Access& access = definition(staged.value).as<Load>()->access;
    const Type& tile = type(staged.value);
    return kernel_.parameters[access.tensor].kind == Parameter::Kind::input &&
           access.mask == kNone &&
           std::ranges::all_of(access.indices, [&](ValueId id) { return type(id) == Type{i32}; }) &&
           tile.shape.rows <= layout::kLargestBox &&
           layout::SharedLayout::of_buffer(tile).swizzle_bytes() != 0;
  }

  int stage(const Staged& wanted) {
    const auto same = std::ranges::find_if(plan_.staged, [&](const Staged& other) {
      return other.value == wanted.value && other.is_transposed == wanted.is_transposed;
    });
    if (same != plan_.staged.end()) return static_cast<int>(same - plan_.staged.begin());
    plan_.staged.push_back(wanted);
    return static_cast<int>(plan_.staged.size()) - 1;
  }

  // A load is worth copying ahead even if it is converted on its way to the product.
  void stream_loads_behind(ValueId id) {
    if (!inside_.contains(id) || !visited_.insert(id).second) return;
    const Operation& operation = definition(id);
    if (operation.as<Elementwise>() || operation.as<Transpose>()) {
      for (const ValueId operand : operands_of(operation)) stream_loads_behind(operand);
    } else if (const auto order = copy_order(id); order && lookahead_.knows(id)) {
      stage({id, Kind::streamed, *order});
    }
  }

  // `k_axis` is the operand's K dimension. Only a left operand of narrow floats may stay in
  // registers.
  std::optional<Product::Factor> place(ValueId id, int k_axis) {
    const bool is_left = k_axis == 1;
    bool is_transposed = false;
    while (const auto* op = definition(id).as<Transpose>()) {
      id = op->input;
      is_transposed = !is_transposed;
    }
    // Only 16-bit operands may have K down the buffer's rows.
    const bool k_is_down = (k_axis == 0) != is_transposed;
    const bool is_free = size_of(type(id).element) == 2;
    const bool varies = inside_.contains(id);
    const bool can_copy = varies ? lookahead_.knows(id) : context_.current_loads.contains(id);
    if (const auto order = copy_order(id); order && can_copy && (is_free || *order == k_is_down)) {
      return {{stage({id, varies ? Kind::streamed : Kind::copied_once, *order}), is_transposed}};
    }
    if (varies && is_left && !is_transposed && (is_free || is_fp8(type(id).element))) return {};
    return {{stage({id, varies ? Kind::stored : Kind::stored_once, k_is_down && !is_free}),
             is_transposed}};
  }

  int stages_that_fit() const {
    int each_stage = 0, once = 0;
    for (const Staged& staged : plan_.staged) {
      (staged.kind == Kind::streamed ? each_stage : once) +=
          type(staged.value).shape.size() * size_of(type(staged.value).element);
    }
    const int budget = context_.target.shared_bytes / std::max(kernel_.occupancy, 1);
    return each_stage == 0 ? 0 : (budget - once) / each_stage;
  }

  // ---- Products ----

  void add_product(const Operation& operation) {
    const Dot& dot = *operation.as<Dot>();
    Product product{&operation, place(dot.a, 1), *place(dot.b, 0), &operation};
    // Hopper sums FP8 products in fewer bits than f32 has.
    if (dot.is_fast || !is_fp8(type(dot.a).element)) absorb_sum(product);
    plan_.products.push_back(product);
  }

  // The operation at the body's top level that alone reads a value, if there is one.
  const Operation* only_reader(ValueId id) const {
    if (context_.uses[id] != 1) return nullptr;
    const auto reader = std::ranges::find_if(loop_.body, [&](const Operation& operation) {
      return std::ranges::count(operands_of(operation), id) != 0;
    });
    return reader == loop_.body.end() ? nullptr : &*reader;
  }

  int accesses_to(VariableId id) const {
    int count = 0;
    walk(loop_.body, [&](const Operation& operation) {
      std::visit(
          [&](const auto& op) {
            if constexpr (requires { op.variable; }) count += op.variable == id ? 1 : 0;
          },
          operation.instruction);
    });
    return count;
  }

  void absorb_sum(Product& product) const {
    const ValueId result = product.dot->result;
    const Operation* sum = only_reader(result);
    const auto* add = sum != nullptr ? sum->as<Elementwise>() : nullptr;
    if (add == nullptr || add->function != Function::add ||
        std::ranges::count(plan_.products, sum, &Product::last) != 0) {
      return;
    }
    const ValueId addend = add->operands[add->operands[0] == result ? 1 : 0];
    if (type(addend) != type(result)) return;
    product.last = sum;
    product.addend = addend;

    const auto* read = definition(addend).as<Read>();
    const Operation* next = only_reader(sum->result);
    const auto* write = next != nullptr ? next->as<Write>() : nullptr;
    if (read != nullptr && write != nullptr && read->variable == write->variable &&
        inside_.contains(addend) && context_.uses[addend] == 1 &&
        accesses_to(read->variable) == 2) {
      product.running_sum = next;
    }
  }

  const PlanContext& context_;
  const Kernel& kernel_;
  const For& loop_;
  const Lookahead lookahead_;
  std::set<ValueId> inside_, visited_;
  DotLoopPlan plan_{};
};

}  // namespace

bool writes_global_memory(const Operation& operation) {
  // After a fence, the writes of other programs may show.
  if (operation.as<Store>() || operation.as<Atomic>() || operation.as<Fence>()) return true;
  return std::ranges::any_of(regions_of(operation), [](const Region* region) {
    return std::ranges::any_of(*region, writes_global_memory);
  });
}

bool is_dot_loop(const Operation& operation) {
  const auto* loop = operation.as<For>();
  const auto is_dot = [](const Operation& inner) { return inner.as<Dot>() != nullptr; };
  if (loop == nullptr || std::ranges::none_of(loop->body, is_dot) ||
      writes_global_memory(operation))
    return false;
  bool is_innermost = true;
  walk(loop->body, [&](const Operation& inner) { is_innermost &= !is_dot_loop(inner); });
  return is_innermost;
}

bool suits_mma(const Dot& dot, const Type& a, int columns, int warps) {
  return (a.element != f32 || dot.is_fast) && a.shape.rows % (kMmaSide * warps) == 0 &&
         columns % kMmaSide == 0 &&
         a.shape.columns * size_of(a.element) % layout::kMmaDepthBytes == 0;
}

std::optional<DotLoopPlan> plan_dot_loop(const PlanContext& context, const For& loop) {
  return Planner(context, loop).run();
}

}  // namespace octile::schedule
