#include "octile/compiler/nvptx/target_rules.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/ir/verifier.h"
#include "octile/compiler/layout/shared_layout.h"
#include "octile/compiler/nvptx/resources.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"

namespace octile::nvptx {
namespace {

using namespace ir;
using layout::kLargestBox;
using layout::SharedLayout;

constexpr int kMostElementsPerThread = 1024;

class Rules {
 public:
  Rules(const Kernel& kernel, const Facts& facts, const Target& target)
      : kernel_(kernel), facts_(facts), target_(target), where_(kernel.where) {
    require(!target.is_cpu(), "{}: the CPU interprets tile IR, and has no PTX", kernel.name);
    expect((kernel.cluster == 1 || target.has(Feature::clusters)) &&
               (kernel.barriers.empty() || target.has(Feature::tma)),
           "clusters and barriers need sm_90a, not {}; use schedule::Pipeline, which suits each "
           "target",
           target.name());
    expect(!kernel.block_scaled_mma || target.has(Feature::block_scaled_mma),
           "block-scaled products need sm_120a or sm_121a, not {}", target.name());
  }

  void check(const Region& body, int warps) {
    for (const Operation& operation : body) {
      where_ = operation.where;
      if (operation.result != kNone) check_size(kernel_.values[operation.result], warps);
      if (const auto* op = operation.as<Declare>())
        check_size(kernel_.variables[op->variable], warps);
      for (const SharedView* view : views_of(operation)) check_view(*view);
      if (uses_tensor_map(operation))
        check_bulk_copy(*access_of(operation), *views_of(operation)[0]);
      if (const auto* op = operation.as<Mma>()) check_mma(*op, warps);
      if (const auto* op = operation.as<For>()) check_loop(*op);
      if (const auto* op = operation.as<Atomic>()) check_atomic(*op);
      check_fp8(operation);

      const auto* role = operation.as<Role>();
      for (const Region* inner : regions_of(operation)) {
        check(*inner, role != nullptr ? role->warps : warps);
      }
    }
  }

 private:
  template <class... Args>
  void expect(bool condition, fmt::format_string<Args...> rule, Args&&... args) const {
    if (!condition) reject_at(kernel_, where_, fmt::format(rule, std::forward<Args>(args)...));
  }

  SharedLayout layout_of(const SharedView& view) const {
    return SharedLayout::of_buffer(kernel_.buffers[view.buffer].tile);
  }

  void check_size(const Type& tile, int warps) const {
    expect(tile.shape.size() <= kMostElementsPerThread * kWarpSize * warps,
           "a {}x{} tile is over {} elements for each thread of {} warps; loop over smaller tiles",
           tile.shape.rows, tile.shape.columns, kMostElementsPerThread, warps);
  }

  // The interpreter finds this as it runs, but a GPU would hang.
  void check_loop(const For& loop) const {
    const std::int64_t step = facts_.constant(loop.step).value_or(1);
    expect(step > 0, "a loop's step must be positive, but is {}", step);
  }

  void check_atomic(const Atomic& op) const {
    expect(kernel_.values[op.value].element != bf16 || target_.has(Feature::bf16_atomics),
           "an atomic addition of bf16 needs sm_90a, not {}; add in f32", target_.name());
  }

  void check_fp8(const Operation& operation) const {
    const auto* elementwise = operation.as<Elementwise>();
    const bool computes = operation.as<Dot>() || operation.as<Mma>() || operation.as<Print>() ||
                          (elementwise != nullptr && elementwise->function == Function::cast);
    if (!computes || target_.has_fp8()) return;
    bool uses_fp8 = operation.result != kNone && is_fp8(kernel_.values[operation.result].element);
    for (const ValueId id : operands_of(operation)) uses_fp8 |= is_fp8(kernel_.values[id].element);
    for (const SharedView* view : views_of(operation))
      uses_fp8 |= is_fp8(layout_of(*view).element());
    expect(!uses_fp8, "FP8 needs sm_89 or later, not {}; use bf16", target_.name());
  }

  void check_view(const SharedView& view) const {
    const SharedLayout layout = layout_of(view);
    const SharedBuffer& buffer = kernel_.buffers[view.buffer];
    const bool swizzled = layout.swizzle_bytes() != 0;
    const int rows = swizzled ? layout::kSwizzleRows : 1;
    const int vector = power_of_two_factor(layout.pitch(), 16) / size_of(layout.element());
    // A view may start inside a panel only if it ends there too.
    const int width = static_cast<int>(std::bit_ceil<unsigned>(view.stored.columns));
    const int columns = swizzled ? std::clamp(width, vector, layout.panel_columns()) : vector;
    expect(facts_.is_multiple(view.row, rows) && facts_.is_multiple(view.column, columns),
           "a view of '{}' must start at a row that is visibly a multiple of {}, and a column that "
           "is one of {}",
           buffer.name, rows, columns);
    const auto fits = [&](ValueId first, int count, int whole) {
      const std::int64_t known = facts_.constant(first).value_or(0);
      return known >= 0 && known + count <= whole;
    };
    expect(fits(view.row, view.stored.rows, buffer.tile.shape.rows) &&
               fits(view.column, view.stored.columns, buffer.tile.shape.columns) &&
               fits(view.stage, 1, buffer.stages),
           "this view leaves '{}', which has {} stages of {}", buffer.name, buffer.stages,
           to_string(buffer.tile.shape));
  }

  void check_bulk_copy(const Access& access, const SharedView& view) const {
    const Parameter& tensor = kernel_.parameters[access.tensor];
    const SharedLayout layout = layout_of(view);
    const int box = layout.panel_columns();
    const int vector = layout::widest_vector(tensor.element);
    expect(target_.has(Feature::tma),
           "bulk copies need sm_90a, not {}; use async_load or a plain store", target_.name());
    expect(tensor.alignment >= 16 && facts_.is_multiple(access.indices.back(), vector),
           "a bulk copy needs '{}' aligned to 16 bytes, and a first column that is visibly a "
           "multiple of {}",
           tensor.name, vector);
    expect(
        view.stored.rows <= kLargestBox && box <= kLargestBox && box % vector == 0 &&
            view.stored.columns % box == 0,
        "a bulk copy moves whole panels of up to {0} by {0} elements, in rows of 16-byte pieces, "
        "but this view is {1} with panels {2} wide",
        kLargestBox, to_string(view.stored), box);
    expect(facts_.is_multiple(view.row, 128 / power_of_two_factor(layout.pitch(), 128)),
           "a bulk copy's view must start at a multiple of 128 bytes");
  }

  void check_mma(const Mma& op, int warps) const {
    const Shape shape = kernel_.variables[op.accumulator].shape;
    expect(
        shape.rows % (16 * warps) == 0 && shape.columns % 8 == 0,
        "an mma on {} warps needs rows in multiples of {} and columns in multiples of 8, not {}; "
        "dot takes any shape",
        warps, 16 * warps, to_string(shape));
    const auto* a = std::get_if<SharedView>(&op.a);
    expect(
        !is_fp8(layout_of(op.b).element()) || (op.b.transposed && (a == nullptr || !a->transposed)),
        "tensor cores read FP8 only with K along the stored rows; store a as [M, K], and b as "
        "[N, K] to be viewed transposed");
    if (op.positions) check_sparse(op, *a);
  }

  // There is no slower way to fall back on.
  void check_sparse(const Mma& op, const SharedView& a) const {
    const int size = size_of(layout_of(a).element());
    expect(target_.has(Feature::sparse_mma) && size <= 2,
           "a sparse mma needs sm_80 or later and 16-bit or FP8 operands; use a dense one");
    expect(
        !a.transposed && op.b.transposed && layout_of(a).swizzle_bytes() != 0 &&
            layout_of(op.b).swizzle_bytes() >= 64 && op.b.stored.columns * size % 64 == 0 &&
            op.b.stored.rows % 16 == 0,
        "a sparse mma needs a stored [M, K / 2] and b stored [N, K], with N a multiple of 16 and "
        "K one of 64 bytes, in the buffers as in the views");
  }

  const Kernel& kernel_;
  const Facts& facts_;
  const Target& target_;
  Location where_;
};

}  // namespace

void check_target_rules(const Kernel& kernel, const Facts& facts, const Target& target) {
  Rules(kernel, facts, target).check(kernel.body, kernel.warps);
}

}  // namespace octile::nvptx
