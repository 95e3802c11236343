#include "octile/compiler/nvptx/wgmma.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace octile::nvptx {
namespace {

constexpr int kRows = 64;  // of one warpgroup
constexpr int kWidest = 256;

// For a window seen as [M or N, K]. Only 16-bit operands may have K down their stored rows.
bool is_readable(const Window& window) {
  const bool is_whole_panels = window.shape.rows % window.layout.panel_columns() == 0;
  return window.layout.swizzle_bytes() != 0 &&
         (!window.is_transposed || (size_of(window.type()) == 2 && is_whole_panels));
}

// The rows that the warpgroups multiply side by side.
int band_of(const Threads& threads) { return threads.warps() / kWarpgroup * kRows; }

// `a` from this warpgroup's first row on.
Window own_rows(const Threads& threads, Window a) {
  if (threads.warps() == kWarpgroup) return a;
  const Reg warpgroup = threads.warp() >> std::countr_zero<unsigned>(kWarpgroup);
  a.descriptor_address = a.descriptor_address + warpgroup * (a.linear_offset({kRows, 0}) >> 4);
  return a;
}

// Only the low word ever changes, so the assembler can keep it in a uniform register.
class Descriptor {
 public:
  explicit Descriptor(const Window& window)
      : window_(window), bits_(descriptor_bits(window.layout, window.is_transposed)) {}

  [[nodiscard]] Reg low_word(Coordinate at) const {
    return window_.descriptor_address +
           (static_cast<std::uint32_t>(bits_) + (window_.linear_offset(at) >> 4));
  }
  [[nodiscard]] std::string define(char name, int operand) const {
    return fmt::format(".reg .b64 {0}; mov.b64 {0}, {{${1}, {2:#x}}}; ", name, operand,
                       bits_ >> 32);
  }

 private:
  Window window_;
  std::uint64_t bits_;
};

}  // namespace

DType type_of(const LeftOperand& a) {
  const auto* window = std::get_if<Window>(&a);
  return window != nullptr ? window->type() : std::get<Tile>(a).type;
}

bool allows_tensor_cores(const LeftOperand& a, bool is_fast) {
  return type_of(a) != f32 || (is_fast && std::holds_alternative<Window>(a));
}

std::string product_types(DType a, DType b) {
  if (a == i8) return "s32.s8.s8";
  return a == f32 ? "f32.tf32.tf32" : fmt::format("f32.{}.{}", name_of(a), name_of(b));
}

RegisterLayout operand_layout(const ir::Type& a, int warps) {
  return size_of(a.element) == 1 ? RegisterLayout::byte_operand(a.shape, warps)
                                 : RegisterLayout::accumulator(a.shape, warps);
}

Regs operand_fragment(const Tile& a, Coordinate block) {
  return to_words(a.type,
                  std::span(a.elements).subspan(a.layout->find(block), 16 / size_of(a.type)));
}

std::uint64_t descriptor_bits(const SharedLayout& layout, bool is_transposed) {
  const int swizzle = layout.swizzle_bytes();
  const std::uint64_t mode = swizzle == 128 ? 1 : (swizzle == 64 ? 2 : 3);
  const std::uint64_t to_next_panel = is_transposed ? layout.panel_bytes() : 16;
  const std::uint64_t to_next_rows = layout::kSwizzleRows * swizzle;
  return to_next_panel >> 4 << 16 | to_next_rows >> 4 << 32 | mode << 62;
}

bool suits_wgmma(const Threads& threads, const LeftOperand& a, const Window& b, ir::Shape result) {
  const auto* window = std::get_if<Window>(&a);
  return threads.target().has(Feature::wgmma) && threads.warps() >= kWarpgroup &&
         (b.type() != i8 || result.columns % 16 == 0) && result.rows % band_of(threads) == 0 &&
         result.columns <= kWidest &&
         b.shape.rows * size_of(b.type()) % layout::kMmaDepthBytes == 0 &&
         is_readable(b.transposed()) && (window == nullptr || is_readable(*window));
}

Regs issue_wgmma(const Threads& threads, const LeftOperand& a, const Sparsity& sparsity,
                 const Window& b, const Tile& sum, Reg accumulate) {
  Emitter& e = threads.emitter();
  const auto [rows, columns] = sum.shape();
  const int depth = layout::kMmaDepthBytes / size_of(b.type()) * sparsity.ratio();
  const int count = columns / 2;  // registers that one instruction updates
  const int inputs = 2 * count;   // where the other operands start
  const auto* shared_a = std::get_if<Window>(&a);
  const Descriptor b_descriptor(b.transposed());
  std::optional<Descriptor> a_descriptor;
  if (shared_a != nullptr) a_descriptor.emplace(own_rows(threads, *shared_a));

  std::string modifiers =
      b.type() == i8 ? "" : ", 1, 1";  // the operands' signs, and then their transposes
  if (size_of(b.type()) == 2) {
    if (shared_a != nullptr) modifiers += fmt::format(", {:d}", shared_a->is_transposed);
    modifiers += fmt::format(", {:d}", !b.is_transposed);
  }
  const std::string instruction =
      fmt::format("{{ {}{}wgmma.mma_async{}.sync.aligned.m64n{}k{}.{} {}, {}, b, {}${}{}; }}",
                  b_descriptor.define('b', inputs + 1),
                  a_descriptor ? a_descriptor->define('a', inputs + 2) : "", sparsity ? ".sp" : "",
                  columns, depth, product_types(type_of(a), b.type()), operand_list(0, count),
                  a_descriptor ? "a" : operand_list(inputs + 2, 4),
                  sparsity ? fmt::format("${}, 0, ", inputs + 3) : "", inputs, modifiers);

  std::vector<Regs> operands;
  for (int term = 0; term < b.shape.rows; term += depth) {
    for (int row = 0; row < rows; row += band_of(threads)) {
      const Coordinate at = {row, term / sparsity.ratio()};
      const Regs left = a_descriptor ? Regs{a_descriptor->low_word(at)}
                                     : pin(operand_fragment(std::get<Tile>(a), at));
      Regs& each = operands.emplace_back(
          Regs{term == 0 ? accumulate : e.truth(true), b_descriptor.low_word({0, term})});
      each.insert(each.end(), left.begin(), left.end());
      if (sparsity) each.push_back(pin({sparsity.metadata({row, term})})[0]);
    }
  }

  Regs sums = registers_of(sum);
  e.execute("wgmma.fence.sync.aligned;");
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const auto first = sums.begin() + i % (rows / band_of(threads)) * count;
    std::ranges::copy(e.update(instruction, Regs(first, first + count), operands[i]), first);
  }
  e.execute("wgmma.commit_group.sync.aligned;");
  return sums;
}

// A loop that never repeats, since no grid is that tall.
void execute_in_own_block(Emitter& e, const std::string& ptx) {
  e.execute(
      "{ .reg .pred never; .reg .b32 height; mov.u32 height, %nctaid.y; "
      "setp.eq.u32 never, height, 65536; again: " +
      ptx + " @never bra.uni again; }");
}

void wait_wgmma(Emitter& e, int pending, bool after_work) {
  const std::string wait = fmt::format("wgmma.wait_group.sync.aligned {};", pending);
  // Within a basic block the assembler moves a wait above the arithmetic that was meant to overlap
  // the products.
  if (after_work) return execute_in_own_block(e, wait);
  e.execute(wait);
}

Regs pin(const Regs& registers) { return registers.front().emitter().update("", registers); }

}  // namespace octile::nvptx
