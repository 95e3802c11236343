#include "octile/compiler/ir/verifier.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <mutex>
#include <set>

#include "octile/compiler/ir/launch.h"
#include "octile/compiler/ir/printer.h"
#include "octile/compiler/ir/type_rules.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"

namespace octile::ir {
namespace {

constexpr int kMaxWarps = 32;
constexpr int kMaxCluster = 8;
constexpr int kMaxTileElements = 1 << 22;

bool is_identifier(std::string_view name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const std::size_t first = name.find_first_not_of('_');
  return first != std::string_view::npos &&
         std::isalpha(static_cast<unsigned char>(name[first])) != 0 &&
         std::ranges::all_of(name, is_word);
}

bool is_power_of_two_up_to(int value, int limit) {
  return value >= 1 && value <= limit && std::has_single_bit(static_cast<unsigned>(value));
}

bool broadcasts_to(Shape from, Shape to) {
  return (from.rows == 1 || from.rows == to.rows) &&
         (from.columns == 1 || from.columns == to.columns);
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel)
      : kernel_(kernel),
        has_roles_(!roles_of(kernel).empty()),
        live_values_(kernel.values.size()),
        live_variables_(kernel.variables.size()) {}

  void run() {
    check_declarations();
    check_region(kernel_.body);
    where_ = kernel_.where;
    for (const ValueId id : kernel_.grid) {
      if (id != kNone) expect_scalar(id, i32, "a grid size");
    }
    const Signature computable_grid(kernel_);
  }

 private:
  template <class... Args>
  void expect(bool condition, fmt::format_string<Args...> rule, Args&&... args) const {
    if (!condition) reject_at(kernel_, where_, fmt::format(rule, std::forward<Args>(args)...));
  }

  const Type& type(ValueId id) const { return kernel_.values[id]; }
  DType element(const SharedView& view) const { return kernel_.buffers[view.buffer].tile.element; }

  void expect_scalar(ValueId id, DType wanted, std::string_view what) const {
    if (type(id) == Type{wanted}) return;
    expect(false, "{} must be one {}, but this is {}", what, name_of(wanted), to_string(type(id)));
  }

  void expect_same(const Type& given, const Type& wanted, std::string_view holder) const {
    if (given == wanted) return;
    expect(false, "{} holds {}, but the value is {}; cast it or change its shape", holder,
           to_string(wanted), to_string(given));
  }

  // A Builder derives each result's type, but the text form states it.
  void expect_result(const Type& wanted) const {
    if (result_ == wanted) return;
    expect(false, "this gives {}, not {}", to_string(wanted), to_string(result_));
  }

  void expect_sound(Shape shape) const {
    expect(shape.rows >= 1 && shape.columns >= 1 &&
               std::int64_t{shape.rows} * shape.columns <= kMaxTileElements,
           "a tile has 1 to {} elements, but this is {}x{}; loop over smaller tiles",
           kMaxTileElements, shape.rows, shape.columns);
  }

  void check_declarations() {
    where_ = kernel_.where;
    expect(is_identifier(kernel_.name),
           "a kernel's name is a letter, then letters, digits or '_', and '_' may lead");
    expect(is_power_of_two_up_to(kernel_.warps, kMaxWarps),
           "warps must be a power of two up to {}, not {}", kMaxWarps, kernel_.warps);
    expect(is_power_of_two_up_to(kernel_.cluster, kMaxCluster),
           "a cluster must be a power of two up to {}, not {}", kMaxCluster, kernel_.cluster);
    expect(kernel_.occupancy >= 0, "occupancy cannot be {}", kernel_.occupancy);
    expect(kernel_.stages >= 1, "a kernel needs a stage or more, not {}", kernel_.stages);

    std::set<std::string_view> names;
    const auto claim = [&](const std::string& name, const Location& where) {
      where_ = where;
      expect(names.insert(name).second, "'{}' is declared twice; rename one", name);
    };
    for (const Parameter& parameter : kernel_.parameters) {
      claim(parameter.name, parameter.where);
      check_parameter(parameter);
    }
    for (const SharedBuffer& buffer : kernel_.buffers) {
      claim(buffer.name, buffer.where);
      expect_sound(buffer.tile.shape);
      expect(buffer.stages >= 1, "'{}' needs a stage or more, not {}", buffer.name, buffer.stages);
      expect(!buffer.is_scoped || !has_roles_, "'{}' is scoped, which suits no kernel with roles",
             buffer.name);
    }
    for (const BarrierArray& array : kernel_.barriers) {
      claim(array.name, array.where);
      expect(array.count >= 1 && array.arrivals >= 1,
             "'{}' has {} barriers of {} arrivals; both must be positive", array.name, array.count,
             array.arrivals);
    }
  }

  void check_parameter(const Parameter& parameter) const {
    if (!parameter.is_tensor()) {
      expect(!is_narrow(parameter.element), "a scalar parameter cannot be {}; pass an {}",
             name_of(parameter.element), name_of(widened(parameter.element)));
      return;
    }
    expect(parameter.rank() >= 1 && parameter.rank() <= kMaxRank,
           "a tensor has 1 to {} axes, but '{}' has {}", kMaxRank, parameter.name,
           parameter.rank());
    for (const std::int64_t extent : parameter.extents) {
      expect(extent == dynamic || parameter.is_pointer() ||
                 (extent >= 0 && std::in_range<std::int32_t>(extent)),
             "an extent is `dynamic` or from 0 to 2^31 - 1, but '{}' has {}", parameter.name,
             extent);
    }
    expect(is_power_of_two_up_to(parameter.alignment, 256) &&
               parameter.alignment >= size_of(parameter.element),
           "the alignment of '{}' must be a power of two from its element's size to 256, not {}",
           parameter.name, parameter.alignment);
  }

  void check_region(const Region& region) {
    ++depth_;
    for (const Operation& operation : region) check_operation(operation);
    --depth_;
    for (const Operation& operation : region) {
      if (operation.result != kNone) live_values_[operation.result] = false;
      if (const auto* declare = operation.as<Declare>()) live_variables_[declare->variable] = false;
    }
  }

  void check_operation(const Operation& operation) {
    where_ = operation.where;
    for (const ValueId id : operands_of(operation)) {
      expect(live_values_[id],
             "a value is used outside the loop, branch or role that made it; carry it out in a "
             "variable");
    }
    if (operation.result != kNone) {
      result_ = type(operation.result);
      expect_sound(result_.shape);
    }
    has_result_ = operation.result != kNone;
    if (has_roles_ && depth_ == 1) check_outside_roles(operation);
    for (const SharedView* view : views_of(operation)) check_view(*view);
    std::visit([&](const auto& op) { check(op); }, operation.instruction);

    const auto* loop = operation.as<For>();
    if (loop != nullptr) live_values_[loop->index] = true;
    for (const Region* region : regions_of(operation)) check_region(*region);
    if (loop != nullptr) live_values_[loop->index] = false;
    if (operation.result != kNone) live_values_[operation.result] = true;
  }

  void check_outside_roles(const Operation& operation) const {
    const bool is_pure_scalar = has_result_ && result_.shape.is_scalar() &&
                                !operation.as<Atomic>() && !operation.as<SharedLoad>();
    expect(is_pure_scalar || operation.as<Role>(),
           "outside its roles a kernel may only compute scalars; move this into a role");
  }

  void check_view(const SharedView& view) const {
    expect_sound(view.stored);
    expect_scalar(view.stage, i32, "a stage");
    expect_scalar(view.row, i32, "a view's first row");
    expect_scalar(view.column, i32, "a view's first column");
  }

  void check_access(const Access& access, const Type& tile, bool reads, bool writes) const {
    const Parameter& tensor = kernel_.parameters[access.tensor];
    const int rank = tensor.rank();
    expect(access.in_bounds || !tensor.is_pointer(),
           "'{}' is a pointer, so each access must be in bounds", tensor.name);
    expect(!reads || tensor.kind != Parameter::Kind::output,
           "'{}' is an output, and cannot be read; declare it inout", tensor.name);
    expect(!writes || tensor.kind != Parameter::Kind::input,
           "'{}' is an input, and cannot be written; declare it output or inout", tensor.name);
    expect(!access.is_invariant || tensor.kind == Parameter::Kind::input,
           "'{}' is written, so it is not invariant", tensor.name);
    expect(access.indices.size() == rank, "'{}' has {} axes, but {} indices are given", tensor.name,
           rank, access.indices.size());
    expect_same(tile, {tensor.element, tile.shape}, "'" + tensor.name + "'");
    for (const ValueId index : access.indices) {
      const DType integer = type(index).element;
      expect((integer == i32 || integer == i64) && broadcasts_to(type(index).shape, tile.shape),
             "an index must be i32 or i64 and broadcast to the {} tile, but this is {}",
             to_string(tile.shape), to_string(type(index)));
    }
    expect(rank > 1 || tile.shape.rows == 1 || !type(access.indices[0]).shape.is_scalar(),
           "'{}' has one axis, so a tile at a scalar index has one row, not {}; transpose it",
           tensor.name, tile.shape.rows);
    if (access.mask == kNone) return;
    expect(
        type(access.mask).element == boolean && broadcasts_to(type(access.mask).shape, tile.shape),
        "a mask must be bool and broadcast to the {} tile, but this is {}", to_string(tile.shape),
        to_string(type(access.mask)));
  }

  void check_copy(const Access& access, const SharedView& view, bool loads) const {
    check_access(access, {element(view), view.stored}, loads, !loads);
    expect(!view.transposed, "a copy cannot transpose; transpose the view where it is used");
  }

  void check_bulk_copy(const Access& access, const SharedView& view, bool loads) const {
    check_copy(access, view, loads);
    for (const ValueId index : access.indices) expect_scalar(index, i32, "a bulk copy's index");
    expect(!kernel_.parameters[access.tensor].is_pointer(),
           "a bulk copy takes a tensor, not a pointer");
    expect(access.mask == kNone, "a bulk copy takes no mask; use async_load");
  }

  void check_barrier(const BarrierSlot& slot) const {
    expect_scalar(slot.index, i32, "a barrier's index");
  }

  void check_pending(int pending) const {
    expect(pending >= 0 && pending <= kMaxPending, "a wait leaves 0 to {} pending, not {}",
           kMaxPending, pending);
  }

  void check_product(const Type& a, const Type& b) const {
    expect((is_float(a.element) || a.element == i8) &&
               (a.element == b.element || (is_fp8(a.element) && is_fp8(b.element))),
           "a product takes two FP8 tiles, two of i8 or two of one float type, not {} and {}; cast "
           "one",
           name_of(a.element), name_of(b.element));
    expect(a.shape.columns == b.shape.rows,
           "a product takes [M, K] by [K, N], not {} by {}; transpose one", to_string(a.shape),
           to_string(b.shape));
  }

  const Type& variable(VariableId id) const {
    expect(live_variables_[id],
           "a variable is used outside the loop, branch or role that declared it; declare it "
           "further out");
    return kernel_.variables[id];
  }

  void check(const Constant&) const {
    expect(!is_narrow(result_.element) && result_.shape.is_scalar(),
           "a constant is one number of a type that is not narrow, but this is {}",
           to_string(result_));
  }

  void check(const Query& op) const {
    expect(op.axis >= 0 && op.axis < 3, "the grid has axes 0, 1 and 2, not {}", op.axis);
    expect_result({i32});
  }

  void check(const ScalarArgument& op) const {
    const Parameter& parameter = kernel_.parameters[op.parameter];
    expect(!parameter.is_tensor(), "'{}' is a tensor, not a number", parameter.name);
    expect_result({parameter.element});
  }

  void check(const Extent& op) const {
    const Parameter& tensor = kernel_.parameters[op.tensor];
    expect(!tensor.is_pointer(), "'{}' is a pointer, and has no extent", tensor.name);
    expect(op.axis >= 0 && op.axis < tensor.rank(), "'{}' has {} axes, so none is number {}",
           tensor.name, tensor.rank(), op.axis);
    expect_result({i32});
  }

  void check(const Iota&) const {
    expect_result({i32, {result_.shape.rows, result_.shape.rows == 1 ? result_.shape.columns : 1}});
  }

  void check(const Elementwise& op) const {
    const std::string_view name = name_of(op.function);
    expect(op.operands.size() == arity(op.function), "{} takes {} operands, not {}", name,
           arity(op.function), op.operands.size());
    const bool is_select = op.function == Function::select;
    const DType last = type(op.operands.back()).element;
    Shape whole;
    for (const ValueId id : op.operands) {
      const Shape shape = type(id).shape;
      whole = {std::max(whole.rows, shape.rows), std::max(whole.columns, shape.columns)};
      if (broadcasts_to(shape, result_.shape)) continue;
      expect(false, "{} cannot broadcast {} to {}; each axis must match or be 1", name,
             to_string(shape), to_string(result_.shape));
    }
    for (const ValueId id : std::span(op.operands).subspan(is_select ? 1 : 0)) {
      expect(type(id).element == last, "{} takes operands of one type, not {} and {}; cast one",
             name, name_of(type(id).element), name_of(last));
    }
    expect(accepts(op.function, last), "{} is not defined on {}; cast it first", name,
           name_of(last));
    expect(gives(op.function, last, result_.element), "{} cannot turn {} into {}", name,
           name_of(last), name_of(result_.element));
    expect(!is_select || type(op.operands[0]).element == boolean,
           "select's condition must be bool, not {}; compare it with something",
           name_of(type(op.operands[0]).element));
    if (op.function != Function::broadcast) expect_result({result_.element, whole});
  }

  void check(const Reduce& op) const {
    const Type& input = type(op.input);
    expect(is_arithmetic(input.element), "a reduction is not defined on {}; cast it first",
           name_of(input.element));
    expect(reduces(op.combiner, input.element), "no reduction of {} takes {}",
           name_of(input.element), name_of(op.combiner));
    expect(broadcasts_to(result_.shape, input.shape) && result_.shape != input.shape,
           "a reduction cannot turn {} into {}", to_string(input.shape), to_string(result_.shape));
    expect_result({input.element, result_.shape});
  }

  void check(const Scan& op) const {
    expect(op.axis == 0 || op.axis == 1, "a tile has axes 0 and 1, not {}", op.axis);
    expect(is_arithmetic(result_.element), "a scan is not defined on {}; cast it first",
           name_of(result_.element));
    expect_result(type(op.input));
  }

  void check(const Dot& op) const {
    check_product(type(op.a), type(op.b));
    expect_result(
        {sum_type(type(op.a).element), {type(op.a).shape.rows, type(op.b).shape.columns}});
  }

  void check(const Transpose& op) const {
    expect_result({type(op.input).element, type(op.input).shape.transposed()});
  }

  void check(const Slice& op) const {
    const Shape whole = type(op.input).shape;
    expect(op.row >= 0 && op.column >= 0 && op.row <= whole.rows - result_.shape.rows &&
               op.column <= whole.columns - result_.shape.columns,
           "a {} slice at ({}, {}) leaves its {} tile", to_string(result_.shape), op.row, op.column,
           to_string(whole));
    expect_result({type(op.input).element, result_.shape});
  }

  void check(const Reshape& op) const {
    const Type& input = type(op.input);
    expect(input.shape.size() == result_.shape.size(), "a {} tile cannot be reshaped to {}",
           to_string(input.shape), to_string(result_.shape));
    expect_result({input.element, result_.shape});
  }

  void check(const Gather& op) const {
    expect(type(op.places).element == i32, "a gather's places must be i32, not {}",
           name_of(type(op.places).element));
    expect_result({type(op.input).element, type(op.places).shape});
  }

  void check(const Load& op) const { check_access(op.access, result_, true, false); }
  void check(const Prefetch& op) const {
    const Parameter& tensor = kernel_.parameters[op.access.tensor];
    expect_sound(op.shape);
    check_access(op.access, {tensor.element, op.shape}, true, false);
    for (const ValueId index : op.access.indices) expect_scalar(index, i32, "a prefetch's index");
    expect(!tensor.is_pointer() && op.access.mask == kNone,
           "a prefetch takes neither a pointer nor a mask");
  }
  void check(const Store& op) const { check_access(op.access, type(op.value), false, true); }

  void check(const Atomic& op) const {
    const Type& value = type(op.value);
    check_access(op.access, value, false, true);
    expect(is_atomic(op.combiner, value.element), "there is no atomic {} of {}",
           name_of(op.combiner), name_of(value.element));
    if (has_result_) expect_result(value);
    if (op.expected == kNone) return;
    expect(op.combiner == Combiner::exchange, "only an exchange compares first");
    expect_same(type(op.expected), value, "the exchange");
  }

  void check(const Declare& op) {
    expect_sound(kernel_.variables[op.variable].shape);
    live_variables_[op.variable] = true;
    if (op.initial != kNone) check(Write{op.variable, op.initial});
  }

  void check(const Read& op) const { expect_result(variable(op.variable)); }

  void check(const Write& op) const {
    expect_same(type(op.value), variable(op.variable), "the variable");
  }

  void check(const For& op) const {
    for (const ValueId id : {op.begin, op.end, op.step}) expect_scalar(id, i32, "a loop's bound");
    expect(op.stages >= 0, "a loop cannot have {} stages", op.stages);
  }

  void check(const While& op) const {
    expect(variable(op.condition) == Type{boolean},
           "a loop's condition must be one bool, but this is {}",
           to_string(variable(op.condition)));
  }

  void check(const If& op) const {
    expect(type(op.condition) == Type{boolean},
           "a branch's condition must be one bool, but this is {}; use select or a mask on tiles",
           to_string(type(op.condition)));
  }

  void check(const Assert& op) const {
    expect(type(op.condition).element == boolean, "an assertion takes bool, not {}",
           name_of(type(op.condition).element));
  }

  void check(const Role& op) {
    expect(depth_ == 1, "role '{}' must stand at the kernel's top level", op.name);
    expect(
        is_power_of_two_up_to(op.warps, kMaxWarps) && op.copies >= 1 &&
            op.copies <= kMaxWarps / op.warps,
        "role '{}' has {} copies of {} warps; warps must be a power of two, and {} at most in all",
        op.name, op.copies, op.warps, kMaxWarps);
    expect(
        op.registers == 0 || (op.registers % 8 == 0 && op.registers >= 24 && op.registers <= 256),
        "a role's registers are a multiple of 8 from 24 to 256, not {}", op.registers);
  }

  void check(const SharedLoad& op) const { expect_result({element(op.view), op.view.shape()}); }

  void check(const SharedStore& op) const {
    expect_same(type(op.value), {element(op.view), op.view.shape()}, "the view");
  }

  void check(const AsyncLoad& op) const { check_copy(op.source, op.destination, true); }

  void check(const BulkLoad& op) const {
    check_bulk_copy(op.source, op.destination, true);
    check_barrier(op.barrier);
    expect(!op.multicast || kernel_.cluster > 1, "multicast needs a cluster; set the option");
  }

  void check(const BulkPrefetch& op) const { check_bulk_copy(op.source, op.like, true); }

  void check(const BulkStore& op) const {
    check_bulk_copy(op.destination, op.source, false);
    expect(!op.add || element(op.source) == f32, "a bulk addition takes f32, not {}",
           name_of(element(op.source)));
  }

  void check(const Arrive& op) const {
    check_barrier(op.barrier);
    expect(op.bytes >= 0 && op.bytes < (1 << 20), "an arrival announces under 1 MiB, not {} bytes",
           op.bytes);
  }

  void check(const Wait& op) const {
    check_barrier(op.barrier);
    expect_scalar(op.parity, i32, "a parity");
  }

  void check(const Mma& op) const {
    const auto* view = std::get_if<SharedView>(&op.a);
    Type a = view != nullptr ? Type{element(*view), view->shape()} : type(std::get<ValueId>(op.a));
    if (op.positions) {
      expect(view != nullptr, "a sparse product reads `a` from shared memory");
      expect(is_float(a.element), "a sparse product takes floats, not {}", name_of(a.element));
      a.shape.columns *= 2;
      expect(a.shape.columns % kTermsPerPositionWord == 0,
             "a sparse product takes a multiple of {} terms, not {}", kTermsPerPositionWord,
             a.shape.columns);
      expect_same({i32, {a.shape.rows, a.shape.columns / kTermsPerPositionWord}},
                  {element(*op.positions), op.positions->shape()}, "`positions`");
    }
    check_product(a, {element(op.b), op.b.shape()});
    expect_same({sum_type(a.element), {a.shape.rows, op.b.shape().columns}},
                variable(op.accumulator), "the accumulator");
    expect_scalar(op.accumulate, boolean, "`accumulate`");
  }

  void check(const AsyncWait& op) const { check_pending(op.pending); }
  void check(const BulkStoreWait& op) const { check_pending(op.pending); }
  void check(const MmaWait& op) const { check_pending(op.pending); }

  // The other operations cannot be wrong.
  static void check(const auto&) {}

  const Kernel& kernel_;
  const bool has_roles_;
  std::vector<bool> live_values_, live_variables_;
  int depth_ = 0;
  // Of the operation in hand.
  Location where_;
  Type result_;
  bool has_result_ = false;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).run(); }

void reject_at(const Kernel& kernel, const Location& where, std::string_view problem) {
  reject("{}: in kernel {}: {}", to_string(where), kernel.name, problem);
}

void warn_at(const Kernel& kernel, const Location& where, std::string_view problem) {
  static std::mutex mutex;
  static std::set<std::string> given;
  const std::scoped_lock lock(mutex);
  if (!given.insert(fmt::format("{}:{}: {}", where.file_name(), where.line(), problem)).second)
    return;
  print_notice(fmt::format("{}: in kernel {}: {}", to_string(where), kernel.name, problem));
}

}  // namespace octile::ir
