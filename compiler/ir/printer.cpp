#include "octile/compiler/ir/printer.h"

#include <fmt/format.h>

#include <iterator>

#include "octile/compiler/ir/keywords.h"

namespace octile::ir {
namespace {

std::string text(ValueId id) { return fmt::format("%{}", id); }

std::string text(const std::vector<ValueId>& ids) {
  return fmt::format("%{}", fmt::join(ids, ", %"));
}

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel) {}

  std::string run() {
    line(
        kernel_.where,
        fmt::format(
            "kernel {} warps={} cluster={} occupancy={}{}{} {{", kernel_.name, kernel_.warps,
            kernel_.cluster, kernel_.occupancy, kernel_.block_scaled_mma ? " block_scaled_mma" : "",
            kernel_.stages == kDefaultStages ? "" : fmt::format(" stages={}", kernel_.stages)));
    ++depth_;
    for (const Parameter& parameter : kernel_.parameters) declare(parameter);
    for (const SharedBuffer& buffer : kernel_.buffers) {
      line(buffer.where, fmt::format("shared {}: {} x {}{}", buffer.name, buffer.stages,
                                     to_string(buffer.tile), buffer.is_scoped ? " scoped" : ""));
    }
    for (const BarrierArray& array : kernel_.barriers) {
      line(array.where,
           fmt::format("barriers {}: {} of {} arrivals", array.name, array.count, array.arrivals));
    }
    for (const Operation& operation : kernel_.body) print(operation);
    if (kernel_.grid[0] != kNone) line("grid " + text({kernel_.grid.begin(), kernel_.grid.end()}));
    --depth_;
    line("}");
    return std::move(out_);
  }

 private:
  void line(std::string_view content) {
    fmt::format_to(std::back_inserter(out_), "{:{}}{}\n", "", 2 * depth_, content);
  }

  void line(const Location& where, std::string_view content) {
    constexpr int kCommentColumn = 70;
    line(fmt::format("{:{}} // {}", content, std::max(1, kCommentColumn - 2 * depth_),
                     to_string(where)));
  }

  void declare(const Parameter& parameter) {
    std::string content = fmt::format("{} {}: {}", kKindNames[static_cast<int>(parameter.kind)],
                                      parameter.name, name_of(parameter.element));
    if (parameter.is_tensor()) {
      std::vector<std::string> extents;
      extents.reserve(parameter.extents.size());
      for (const std::int64_t extent : parameter.extents) {
        extents.push_back(extent >= 0 ? std::to_string(extent) : (extent == dynamic ? "?" : "*"));
      }
      content += fmt::format("[{}] align={}", fmt::join(extents, ", "), parameter.alignment);
    }
    line(parameter.where, content);
  }

  void print(const Operation& operation) {
    result_ = operation.result;
    std::string content =
        std::visit([&](const auto& op) { return describe(op); }, operation.instruction);
    if (operation.result != kNone) {
      content = fmt::format("%{}: {} = {}", operation.result,
                            to_string(kernel_.values[operation.result]), content);
    }
    const std::vector<const Region*> regions = regions_of(operation);
    line(operation.where, regions.empty() ? content : content + " {");
    for (const Region* region : regions) {
      if (region != regions.front() && !region->empty()) line("} else {");
      ++depth_;
      for (const Operation& inner : *region) print(inner);
      --depth_;
    }
    if (!regions.empty()) line("}");
  }

  std::string place(const Access& access) const {
    return fmt::format("{}[{}]{}{}{}{}", kernel_.parameters[access.tensor].name,
                       text(access.indices), access.mask == kNone ? "" : " if " + text(access.mask),
                       access.in_bounds ? " in_bounds" : "",
                       access.is_invariant ? " invariant" : "",
                       access.evict_first ? " evict_first" : "");
  }
  std::string place(const SharedView& view) const {
    return fmt::format("{}[%{}]({} at %{}, %{}){}", kernel_.buffers[view.buffer].name, view.stage,
                       to_string(view.stored), view.row, view.column, view.transposed ? ".T" : "");
  }
  std::string place(const BarrierSlot& slot) const {
    return fmt::format("{}[%{}]", kernel_.barriers[slot.barriers].name, slot.index);
  }
  static std::string place(ValueId id) { return text(id); }

  std::string describe(const Constant& op) const {
    return is_float(kernel_.values[result_].element) ? fmt::format("{}", op.real)
                                                     : fmt::format("{}", op.integer);
  }
  static std::string describe(const Query& op) {
    return fmt::format("{} {}", kQueryNames[static_cast<int>(op.kind)], op.axis);
  }
  std::string describe(const ScalarArgument& op) const {
    return "argument " + kernel_.parameters[op.parameter].name;
  }
  std::string describe(const Extent& op) const {
    return fmt::format("extent {}, {}", kernel_.parameters[op.tensor].name, op.axis);
  }
  static std::string describe(const Iota&) { return "iota"; }
  static std::string describe(const Elementwise& op) {
    return fmt::format("{} {}", name_of(op.function), text(op.operands));
  }
  static std::string describe(const Reduce& op) {
    return fmt::format("reduce {} %{}", name_of(op.combiner), op.input);
  }
  static std::string describe(const Scan& op) {
    return fmt::format("scan %{} along {}", op.input, op.axis);
  }
  static std::string describe(const Dot& op) {
    return fmt::format("dot %{}, %{}{}", op.a, op.b, op.is_fast ? " fast" : "");
  }
  static std::string describe(const Transpose& op) { return "transpose " + text(op.input); }
  static std::string describe(const Slice& op) {
    return fmt::format("slice %{} at {}, {}", op.input, op.row, op.column);
  }
  static std::string describe(const Reshape& op) { return "reshape " + text(op.input); }
  static std::string describe(const Gather& op) {
    return fmt::format("gather %{} at %{}", op.input, op.places);
  }
  std::string describe(const Load& op) const { return "load " + place(op.access); }
  std::string describe(const Prefetch& op) const {
    return fmt::format("prefetch {} as {}", place(op.access), to_string(op.shape));
  }
  std::string describe(const Store& op) const {
    return fmt::format("store %{} to {}", op.value, place(op.access));
  }
  std::string describe(const Atomic& op) const {
    return fmt::format("atomic {} %{} to {}{}", name_of(op.combiner), op.value, place(op.access),
                       op.expected == kNone ? "" : " expecting " + text(op.expected));
  }
  static std::string describe(const Fence&) { return "fence"; }
  std::string describe(const Declare& op) const {
    return fmt::format("variable ${}: {}{}", op.variable, to_string(kernel_.variables[op.variable]),
                       op.initial == kNone ? "" : " = " + text(op.initial));
  }
  static std::string describe(const Read& op) { return fmt::format("${}", op.variable); }
  static std::string describe(const Write& op) {
    return fmt::format("${} = %{}", op.variable, op.value);
  }
  static std::string describe(const For& op) {
    return fmt::format("for %{} from %{} below %{} by %{}{}", op.index, op.begin, op.end, op.step,
                       op.stages == 0 ? "" : fmt::format(" stages={}", op.stages));
  }
  static std::string describe(const While& op) { return fmt::format("while ${}", op.condition); }
  static std::string describe(const If& op) { return "if " + text(op.condition); }
  static std::string describe(const Print& op) {
    return fmt::format("print {:?}, %{}", op.label, op.value);
  }
  static std::string describe(const Assert& op) {
    return fmt::format("assert %{}, {:?}", op.condition, op.message);
  }
  static std::string describe(const Role& op) {
    return fmt::format("role {} warps={} copies={} registers={}", op.name, op.warps, op.copies,
                       op.registers);
  }
  std::string describe(const SharedLoad& op) const { return "load " + place(op.view); }
  std::string describe(const SharedStore& op) const {
    return fmt::format("store %{} to {}", op.value, place(op.view));
  }
  static std::string describe(const Sync&) { return "sync"; }
  static std::string describe(const FenceAsync&) { return "fence_async"; }
  std::string describe(const AsyncLoad& op) const {
    return fmt::format("async_load {} to {}", place(op.source), place(op.destination));
  }
  static std::string describe(const AsyncCommit&) { return "async_commit"; }
  static std::string describe(const AsyncWait& op) {
    return fmt::format("async_wait {}", op.pending);
  }
  std::string describe(const BulkLoad& op) const {
    return fmt::format("bulk_load {} to {} on {}{}", place(op.source), place(op.destination),
                       place(op.barrier), op.multicast ? " multicast" : "");
  }
  std::string describe(const BulkPrefetch& op) const {
    return fmt::format("bulk_prefetch {} like {}", place(op.source), place(op.like));
  }
  std::string describe(const BulkStore& op) const {
    return fmt::format("bulk_{} {} to {}", op.add ? "add" : "store", place(op.source),
                       place(op.destination));
  }
  static std::string describe(const BulkStoreWait& op) {
    return fmt::format("bulk_store_wait {}", op.pending);
  }
  std::string describe(const Arrive& op) const {
    return fmt::format("arrive {}{}{}", place(op.barrier),
                       op.bytes == 0 ? "" : fmt::format(" expecting {} bytes", op.bytes),
                       op.whole_cluster ? " in cluster" : "");
  }
  std::string describe(const Wait& op) const {
    return fmt::format("wait {} parity %{}", place(op.barrier), op.parity);
  }
  std::string describe(const Mma& op) const {
    return fmt::format("mma ${} = {}{} * {}, accumulate %{}{}", op.accumulator,
                       std::visit([&](const auto& a) { return place(a); }, op.a),
                       op.positions ? " sparse at " + place(*op.positions) : "", place(op.b),
                       op.accumulate, op.is_fast ? " fast" : "");
  }
  static std::string describe(const MmaWait& op) { return fmt::format("mma_wait {}", op.pending); }

  const Kernel& kernel_;
  std::string out_;
  int depth_ = 0;
  ValueId result_ = kNone;
};

}  // namespace

std::string print(const Kernel& kernel) { return Printer(kernel).run(); }

std::string_view name_of(Function function) { return kFunctionNames[static_cast<int>(function)]; }

std::string_view name_of(Combiner combiner) { return kCombinerNames[static_cast<int>(combiner)]; }

}  // namespace octile::ir
