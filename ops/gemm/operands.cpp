#include "octile/ops/gemm/operands.h"

#include <map>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/gemm/group_axis.h"
#include "octile/ops/mx/packed.h"

namespace octile::ops::gemm {

using namespace ir;
using Source = Operands::Source;

Value Operands::tensor_scale(const Global& scales, Value group) const {
  if (p_.groups == 0) return scales.load({0});
  return scales.load({select(scales.extent(0) == 1, 0, group)});
}

Operands::Operands(Builder& k, const GemmProblem& problem, const Config& config)
    : p_(problem),
      config_(config),
      a_(k.input("a", p_.a, {dynamic, dynamic})),
      b_(k.input("b", p_.b_packed ? u16 : p_.b, with_groups(p_.groups_rows(), 2))),
      parts_(p_.epilogue, b_.extent(n_axis())) {
  if (p_.b_sparse) positions_ = k.input("b_positions", i32, {dynamic, dynamic});
  if (p_.b_packed) b_scales_ = k.input("b_scales", i32, with_groups(p_.groups_rows(), 2));
  if (p_.update_rank > 0) {
    a_update_ = k.input("a_update", bf16, {dynamic, dynamic});
    b_update_ = k.input("b_update", bf16, {dynamic, dynamic});
  }
  if (!p_.block_scaled) return;
  const auto declare = [&](const char* name, BlockShape block) {
    if (block == k1x128) return k.input(name, f32, {dynamic, dynamic});
    return k.input(name, f32, with_groups(block.is_2d() && p_.groups_rows(), block.is_2d() ? 2 : 1),
                   size_of(f32));
  };
  a_scales_ = declare("a_inverse_scale", p_.a_block());
  b_scales_ = declare("b_inverse_scale", p_.b_block());
}

int Operands::n_axis() const {
  return static_cast<int>(p_.groups_rows()) + static_cast<int>(p_.b_transposed);
}

Value Operands::row_of_b(const WorkTile& work, int column) const {
  const int width = config_.part().columns;
  return parts_.in_tensor(work.column + column % width, column / width, config_.parts);
}

Source Operands::in_parts(Source rows) const {
  if (config_.parts == 1) return rows;
  rows.origin = [this, origin = rows.origin](WorkTile work, Value step) {
    work.column = row_of_b(work, 0);
    return origin(work, step);
  };
  rows.half_stride = parts_.width();
  return rows;
}

TileScheduler::Size Operands::size() const {
  const auto [rows, columns] =
      config_.swap(a_.extent(p_.a_transposed ? 1 : 0), b_.extent(n_axis()));
  return {rows, columns, a_.extent(p_.a_transposed ? 0 : 1)};
}

std::vector<Source> Operands::sources() const {
  // One of the product's two axes, and the operand that spans it.
  struct Side {
    int size;
    Value WorkTile::* first;
    bool is_shared;
  };
  const auto [of_a, of_b] = config_.swap(
      Side{config_.tile.rows, &WorkTile::row, config_.multicast == Multicast::a},
      Side{config_.tile.columns, &WorkTile::column, config_.multicast == Multicast::b});
  // Of a tensor that has `tile_k` entries for each step.
  const auto source = [](const Global& tensor, Side side, int tile_k, bool transposed,
                         bool grouped = false) {
    const auto origin = [=](const WorkTile& work, Value step) {
      const Value k = (work.first_step + step) * tile_k;
      return in_group(grouped, work.group,
                      transposed ? Index{k, work.*side.first} : Index{work.*side.first, k});
    };
    return Source{tensor, transposed ? Shape{tile_k, side.size} : Shape{side.size, tile_k}, origin};
  };

  const int tile_k = config_.tile_k;
  Source a = source(a_, of_a, tile_k, p_.a_transposed);
  const int terms_per_entry = p_.b_packed ? kElementsPerWord : (p_.b_sparse ? 2 : 1);
  const auto streamed = [&](const Global& tensor) {
    return p_.b_invariant ? tensor.invariant().evict_first() : tensor;
  };
  Source b =
      source(streamed(b_), of_b, tile_k / terms_per_entry, p_.b_transposed, p_.groups_rows());
  a.multicast = of_a.is_shared, b.multicast = of_b.is_shared;
  a.may_be_one_row = p_.b_invariant && config_.swap.is_needed;
  b.prefetch_distance = config_.prefetch_distance;
  const auto [left, right] = config_.swap(a, in_parts(b));
  std::vector<Source> sources = {left, right};
  if (p_.b_sparse) {
    sources.push_back(source(streamed(*positions_), of_b, tile_k / kTermsPerPositionWord, true));
  } else if (p_.b_packed) {
    const auto words = static_cast<int>(packed_scale_words(p_.b_packed, tile_k));
    sources.push_back(source(streamed(*b_scales_), of_b, words, true, p_.groups_rows()));
  }
  if (p_.b_is_compressed()) sources.back().prefetch_distance = config_.prefetch_distance;
  if (p_.a_block() == k1x128) sources.push_back(source(*a_scales_, of_a, 1, true));
  if (p_.b_block() == k1x128) sources.push_back(source(*b_scales_, of_b, 1, true));
  return sources;
}

std::vector<Source> Operands::update_sources() const {
  if (!a_update_) return {};
  const auto source = [&](const Global& factor, int rows, Value WorkTile::* first) {
    return Source{factor, {rows, update_columns(p_)}, [=](const WorkTile& work, Value) {
                    return Index{work.*first, 0};
                  }};
  };
  return {source(*a_update_, config_.tile.rows, &WorkTile::row),
          in_parts(source(*b_update_, config_.tile.columns, &WorkTile::column))};
}

OperandTiles Operands::tiles(const std::vector<SharedTile>& stage, const WorkTile& work, Value step,
                             Value top) const {
  OperandTiles operands{
      (p_.a_transposed ? stage[0].transposed() : stage[0]).rows(top, config_.share().rows),
      p_.b_transposed ? stage[1] : stage[1].transposed()};
  if (p_.b_sparse) operands.positions = stage[2].transposed().rows(top, config_.share().rows);
  if (p_.b_packed) operands.scales = stage[2].transposed().rows(top, config_.share().rows);
  if (!p_.block_scaled) return operands;
  // Every warp reads all of its columns' scales, so blocks one above the other share them.
  std::map<int, Value> column_scales;
  operands.scaling = [=, this](const Block& block) mutable -> Scaling {
    const Shape shape = block.sum.type().shape;
    const bool swapped = config_.swap.is_needed;
    const auto rows_of_a = [&] {
      return swapped ? stage[2].columns(block.column, shape.columns)
                     : stage[2].columns(top + block.row, shape.rows).transposed();
    };
    const Value of_rows =
        p_.a_block() == kPerTensor ? tensor_scale(*a_scales_, work.group) : rows_of_a().load();
    if (p_.b_block() == k1x128) {
      if (!column_scales.contains(block.column)) {
        column_scales[block.column] = stage.back().columns(block.column, shape.columns).load();
      }
      const Value of_columns = column_scales[block.column];
      // In any other order, the assembler's code is about 15% slower.
      return [=](Value product) { return product * of_rows * of_columns; };
    }
    const auto block_of_b = [&] {
      const Value row = swapped ? work.row + top + block.row : row_of_b(work, block.column);
      return in_group(p_.groups_rows(), work.group, {row / kScaleBlock, work.first_step + step});
    };
    const Value of_block = p_.b_block() == kPerTensor ? tensor_scale(*b_scales_, work.group)
                                                      : b_scales_->load(block_of_b());
    return [=](Value product) { return product * (of_rows * of_block); };
  };
  return operands;
}

}  // namespace octile::ops::gemm
