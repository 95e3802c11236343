#include "octile/ops/epilogue/emitter.h"

#include <algorithm>
#include <span>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"

namespace octile::ops {

using namespace ir;
using enum SideOperand::Kind;

namespace {

// A tensor reads as zero outside itself, but a vector is still inside itself past the other edge.
Overhang after(const StepDeclaration& step, Overhang overhang) {
  const auto reads = [&](SideOperand::Kind kind) {
    return std::ranges::count(step.inputs, kind, &SideOperand::kind) != 0;
  };
  return {overhang.rows || !step.keeps_zero || reads(per_column) || reads(per_pair),
          overhang.columns || !step.keeps_zero || reads(per_row)};
}

}  // namespace

Shape SideTensor::shape(Shape tile) const { return {kind == matrix ? tile.rows : 1, tile.columns}; }

Index SideTensor::origin(Value group, Value row, Value column) const {
  if (kind == matrix) return {row, column};
  return per_group ? Index{group, column} : Index{column};
}

// One run of one step.
class StepEmitter::Site final : public StepSite {
 public:
  struct Run {
    const StepDeclaration& step;
    std::span<const Parameter> parameters;  // from the step's first on
    const StepPlace& place;
    Shape tile;
    Overhang overhang;  // of the step's results
    int first_part, parts;
  };

  explicit Site(const Run& run) : run_(run) {}

  [[nodiscard]] Value input(std::string_view name, int part) const override {
    const Parameter& parameter = run_.parameters[index_of(run_.step.inputs, name)];
    if (const Value* number = std::get_if<Value>(&parameter)) return *number;
    const auto& side = std::get<SideTensor>(parameter);
    if (run_.step.pairs) return shared_input(side);
    if (side.kind == per_row) return row_input(side);
    return cast(f32, run_.place.load(side, run_.first_part + part));
  }

  void output(std::string_view name, Value tile, int part) const override {
    const auto& side = std::get<SideTensor>(
        run_.parameters[run_.step.inputs.size() + index_of(run_.step.outputs, name)]);
    if (tile.shape() != run_.tile) tile = broadcast(tile, run_.tile);
    if (side.kind == per_row) {
      const Value inside = run_.place.without_overhang(tile, {.columns = run_.overhang.columns});
      return side.tensor.atomic(Combiner::add, {rows()}, sum(inside, 1));
    }
    run_.place.write(side, run_.first_part + part,
                     side.kind == matrix ? cast(side.tensor.element(), tile)
                                         : run_.place.without_overhang(tile, run_.overhang));
  }

  [[nodiscard]] Value rows() const override {
    return run_.place.row + run_.place.row.builder().row_indices(run_.tile.rows);
  }
  [[nodiscard]] Value columns(int part) const override {
    return run_.place.column(run_.first_part + part, run_.parts) +
           run_.place.row.builder().column_indices(run_.tile.columns);
  }

 private:
  [[nodiscard]] Value row_input(const SideTensor& side) const {
    return side.tensor.load({rows()}, {run_.tile.rows, 1});
  }

  [[nodiscard]] Value shared_input(const SideTensor& side) const {
    PairPlace& place = *run_.place.pairs;
    const auto [input, is_new] = place.inputs.try_emplace(side.tensor.id());
    if (is_new) {
      input->second = side.kind == per_row
                          ? row_input(side)
                          : side.tensor.load({place.first}, {1, run_.tile.columns});
    }
    return input->second;
  }

  [[nodiscard]] std::size_t index_of(const std::vector<SideOperand>& operands,
                                     std::string_view name) const {
    const auto found = std::ranges::find(operands, name, &SideOperand::name);
    require(found != operands.end(), "the step '{}' does not declare '{}'", run_.step.name, name);
    return found - operands.begin();
  }

  Run run_;
};

StepEmitter::StepEmitter(Builder& k, StepList steps, const Options& options)
    : steps_(std::move(steps)) {
  for (const StepParameter& p : steps_.parameters()) {
    if (p.kind() == scalar) {
      parameters_.emplace_back(k.scalar(p.name, f32));
      continue;
    }
    const bool per_group = options.grouped && p.kind() == per_column;
    Builder::Extents extents;
    if (p.kind() == matrix || p.kind() == per_row || per_group) extents.push_back(dynamic);
    if (p.kind() == per_pair) {
      extents.push_back(steps_.pairs().distance);
    } else if (p.kind() != per_row) {
      extents.push_back(options.columns == dynamic ? dynamic : options.columns * p.parts);
    }
    const DType element = p.element(options.matrices);
    const Global tensor =
        p.is_output ? k.output(p.name, element, extents) : k.input(p.name, element, extents);
    parameters_.emplace_back(SideTensor{tensor, p.kind(), p.is_output, p.parts, per_group});
  }
}

std::vector<SideTensor> StepEmitter::side_tensors() const {
  std::vector<SideTensor> tensors;
  for (const Parameter& parameter : parameters_) {
    const auto* side = std::get_if<SideTensor>(&parameter);
    if (side != nullptr && side->kind != per_row && side->kind != per_pair)
      tensors.push_back(*side);
  }
  return tensors;
}

StepEmitter::Result StepEmitter::apply(Tiles tiles, Overhang overhang,
                                       const StepPlace& place) const {
  std::span parameters(parameters_);
  for (const Step& step : steps_.steps()) {
    const StepDeclaration& declared = step.declaration();
    overhang = after(declared, overhang);
    const int parts = std::max<int>(tiles.size(), declared.gives);
    const auto site = [&](int first_part) {
      const Shape tile = tiles[first_part].shape();
      return Site({declared, parameters, place, tile, overhang, first_part, parts});
    };
    if (step.is_one_to_one()) {
      for (int part = 0; part < parts; ++part) tiles[part] = step({tiles[part]}, site(part))[0];
    } else if (declared.pairs) {
      std::ranges::copy(step({tiles[0], tiles[1]}, site(0)), tiles.begin());
    } else {
      tiles = step(tiles, site(0));
    }
    parameters = parameters.subspan(declared.inputs.size() + declared.outputs.size());
  }
  return {tiles, overhang};
}

}  // namespace octile::ops
