#pragma once

#include <variant>

#include "octile/compiler/nvptx/sparsity.h"

// Hopper's asynchronous products.
namespace octile::nvptx {

// In a cluster, the higher bits of a shared address name the program.
inline constexpr int kDescriptorAddressMask = 0x3ffff;

// [M, K], in shared memory or in the registers of `operand_layout`.
using LeftOperand = std::variant<Window, Tile>;

DType type_of(const LeftOperand& a);
// They cut f32 to TF32, so a product of those must be fast, and read `a` from shared memory.
bool allows_tensor_cores(const LeftOperand& a, bool is_fast);
// The end of a tensor-core instruction's name, as in "f32.bf16.bf16".
std::string product_types(DType a, DType b);
RegisterLayout operand_layout(const ir::Type& a, int warps);
// The four words of a register operand for the 16 rows by 32 bytes at `block`.
Regs operand_fragment(const Tile& a, Coordinate block);

bool suits_wgmma(const Threads& threads, const LeftOperand& a, const Window& b, ir::Shape result);

// Starts one group of products, into registers of the accumulator's layout.
Regs issue_wgmma(const Threads& threads, const LeftOperand& a, const Sparsity& sparsity,
                 const Window& b, const Tile& sum, Reg accumulate);
// With `after_work`, the arithmetic that comes before the wait is sure to run before it.
void wait_wgmma(Emitter& e, int pending, bool after_work);

// Stops LLVM from moving the registers' definitions down past a fence, or their uses up past a
// wait.
Regs pin(const Regs& registers);

// The 64-bit descriptor of an operand seen as [M or N, K], less its address.
std::uint64_t descriptor_bits(const SharedLayout& layout, bool is_transposed);

// Gives the instruction a basic block of its own, which the assembler schedules nothing across.
void execute_in_own_block(Emitter& e, const std::string& ptx);

}  // namespace octile::nvptx
