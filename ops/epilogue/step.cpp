#include "octile/ops/epilogue/step.h"

#include <algorithm>
#include <set>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"

namespace octile::ops {
namespace {

using namespace ir;
using enum SideOperand::Kind;

constexpr Shape kTracedTile = {16, 32};

void validate(const StepDeclaration& step) {
  const auto is_count = [](int parts) { return parts >= 1 && parts <= kMostParts; };
  require(is_count(step.takes) && is_count(step.gives),
          "the step '{}' turns {} columns into {}, but each must be 1 or {}", step.name, step.takes,
          step.gives, kMostParts);
  require(step.instructions >= 0 && step.registers >= 0, "the step '{}' has a negative cost",
          step.name);
  require(!step.pairs || (step.takes == 2 && step.gives == 2 && step.pairs.distance > 0 &&
                          step.pairs.unpaired() >= 0),
          "the step '{}' has pairs, so it must turn 2 columns into 2, at a distance of 1 to half "
          "its period",
          step.name);
  std::set<std::string> names;
  for (const auto* operands : {&step.inputs, &step.outputs}) {
    for (const SideOperand& operand : *operands) {
      const auto check = [&](bool holds, std::string_view rule) {
        require(holds, "'{}' of the step '{}' {}", operand.name, step.name, rule);
      };
      const bool has_columns = operand.kind == matrix || operand.kind == per_column;
      check(names.insert(operand.name).second, "is declared twice");
      check(has_columns || operand.kind == per_row || operands == &step.inputs,
            "must be a matrix, per column or per row");
      check(!step.pairs || !has_columns, "must be per row, per pair or a scalar");
      check(step.pairs || operand.kind != per_pair, "is per pair, but the step has no pairs");
      check(operand.parts == 1 ||
                (has_columns && (operand.parts == step.takes || operand.parts == step.gives)),
            "must have one part, or as many as the step takes or gives");
      check(!operand.element || (operand.kind == matrix && is_float(*operand.element)),
            "may have a type only if it is a matrix of floats");
    }
  }
}

// Stands for every kernel while a step is traced, and holds the step to its declaration.
class TracingSite final : public StepSite {
 public:
  TracingSite(Builder& k, const StepDeclaration& step) : k_(k), step_(step) {
    for (const SideOperand& input : step.inputs) inputs_.push_back(declare(input, false));
    for (const SideOperand& output : step.outputs) outputs_.push_back(declare(output, true));
  }

  [[nodiscard]] Value input(std::string_view name, int part) const override {
    const std::size_t index = find(step_.inputs, "input", name, part);
    const SideOperand::Kind kind = step_.inputs[index].kind;
    const Shape shape = {kind == matrix || kind == per_row ? kTracedTile.rows : 1,
                         kind == scalar || kind == per_row ? 1 : kTracedTile.columns};
    return cast(f32, inputs_[index].load({part, 0, 0}, shape));
  }
  void output(std::string_view name, Value tile, int part) const override {
    const std::size_t index = find(step_.outputs, "output", name, part);
    require(tile.element() == f32, "the step '{}' must write '{}' in f32", step_.name, name);
    require(written_.emplace(index, part).second, "the step '{}' writes '{}' twice", step_.name,
            name);
    outputs_[index].store({part, 0, 0}, cast(outputs_[index].element(), tile));
  }
  [[nodiscard]] Value rows() const override { return k_.row_indices(kTracedTile.rows); }
  [[nodiscard]] Value columns(int part) const override {
    require(part >= 0 && part < std::max(step_.takes, step_.gives), "the step '{}' has no part {}",
            step_.name, part);
    return k_.column_indices(kTracedTile.columns) + part * kTracedTile.columns;
  }

  void require_all_written() const {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      require(written_.contains({i, 0}) && written_.contains({i, step_.outputs[i].parts - 1}),
              "the step '{}' does not write all of '{}'", step_.name, step_.outputs[i].name);
    }
  }

 private:
  // The name holds what the accesses would not show, since the trace is the step's identity.
  Global declare(const SideOperand& operand, bool is_output) const {
    const std::string name = fmt::format("{}_{}{}", operand.name, static_cast<int>(operand.kind),
                                         operand.element ? "_typed" : "");
    const DType element = operand.element.value_or(f32);
    const Builder::Extents extents = {operand.parts, dynamic, dynamic};
    return is_output ? k_.output(name, element, extents) : k_.input(name, element, extents);
  }

  std::size_t find(const std::vector<SideOperand>& operands, std::string_view role,
                   std::string_view name, int part) const {
    const auto found = std::ranges::find(operands, name, &SideOperand::name);
    require(found != operands.end(), "the step '{}' declares no {} '{}'", step_.name, role, name);
    require(part >= 0 && part < found->parts, "'{}' of the step '{}' has no part {}", name,
            step_.name, part);
    return found - operands.begin();
  }

  Builder& k_;
  const StepDeclaration& step_;
  std::vector<Global> inputs_, outputs_;
  mutable std::set<std::pair<std::size_t, int>> written_;
};

Kernel trace(const StepDeclaration& step, const Step::Function& function) {
  std::string name =
      fmt::format("step_{}_{}_{}", step.keeps_zero, step.instructions, step.registers);
  if (step.pairs) name += fmt::format("_{}_{}", step.pairs.period, step.pairs.distance);
  Builder k(name);
  const Global x = k.input("x", f32, {step.takes, dynamic, dynamic});
  const Global y = k.output("y", f32, {step.gives, dynamic, dynamic});
  const TracingSite site(k, step);
  Tiles tiles;
  for (int part = 0; part < step.takes; ++part) tiles.push_back(x.load({part, 0, 0}, kTracedTile));
  tiles = function(tiles, site);
  require(std::ssize(tiles) == step.gives, "the step '{}' must give {} tiles, not {}", step.name,
          step.gives, tiles.size());
  site.require_all_written();
  for (int part = 0; part < step.gives; ++part) {
    require(tiles[part].element() == f32 && tiles[part].shape() == kTracedTile,
            "the step '{}' must give f32 tiles of the shape that it takes", step.name);
    y.store({part, 0, 0}, tiles[part]);
  }
  return k.finish();
}

Step::Function on_one_tile(const StepDeclaration& step, const Step::Map& map) {
  require(step.takes == 1, "the step '{}' takes {} tiles, so its function must take Tiles",
          step.name, step.takes);
  if (!map) return {};
  return [map](const Tiles& x, const StepSite& site) { return Tiles{map(x[0], site)}; };
}

}  // namespace

Step::Step(const StepDeclaration& declaration, const Map& map)
    : Step(declaration, on_one_tile(declaration, map)) {}

Step::Step(StepDeclaration declaration, Function function) {
  validate(declaration);
  require(static_cast<bool>(function), "the step '{}' has no function", declaration.name);
  const FunctionId id = FunctionId::traced(declaration.name, trace(declaration, function));
  definition_ =
      std::make_shared<Definition>(Definition{std::move(declaration), std::move(function), id});
}

Step built_in_step(StepDeclaration declaration, Step::Function function) {
  const FunctionId id = FunctionId::built_in(declaration.name);
  return Step(std::make_shared<Step::Definition>(
      Step::Definition{std::move(declaration), std::move(function), id}));
}

Tiles Step::operator()(const Tiles& x, const StepSite& site) const {
  return definition_->function(x, site);
}

}  // namespace octile::ops
