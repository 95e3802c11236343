#include "octile/compiler/interpreter/script.h"

#include <algorithm>
#include <map>
#include <utility>

#include "octile/compiler/interpreter/tile.h"
#include "octile/compiler/support/arithmetic.h"

namespace octile::interpreter {
namespace {

void flatten(const ir::Region& region, std::vector<Step>& steps) {
  const auto here = [&] { return static_cast<int>(steps.size()); };
  for (const ir::Operation& operation : region) {
    const bool sweeps = operation.as<ir::Elementwise>() != nullptr;
    int skipping = here();
    steps.push_back({sweeps ? Step::Kind::sweep : Step::Kind::execute, &operation});
    if (ir::is_loop(operation)) {
      flatten(*ir::regions_of(operation)[0], steps);
      steps.push_back({Step::Kind::repeat, &operation, skipping + 1});
    } else if (const auto* branch = operation.as<ir::If>()) {
      flatten(branch->then, steps);
      steps.push_back({Step::Kind::jump, &operation});
      steps[skipping].target = here();
      skipping = here() - 1;
      flatten(branch->otherwise, steps);
    } else if (const auto* role = operation.as<ir::Role>()) {
      flatten(role->body, steps);
    }
    steps[skipping].target = here();
  }
}

ir::VariableId variable_changed_by(const ir::Operation& operation) {
  if (const auto* declare = operation.as<ir::Declare>()) return declare->variable;
  if (const auto* write = operation.as<ir::Write>()) return write->variable;
  if (const auto* mma = operation.as<ir::Mma>()) return mma->accumulator;
  return ir::kNone;
}

// Gives every value and variable an offset, by the steps through which it lives.
class Placer {
 public:
  Placer(const ir::Kernel& kernel, const std::vector<Step>& steps)
      : kernel_(kernel), steps_(steps), changes_(kernel.variables.size()) {
    for (const ir::Type& type : kernel.values) tiles_.push_back({bytes_for(type)});
    for (const ir::Type& type : kernel.variables) tiles_.push_back({bytes_for(type)});
    for (int at = 0; at < steps.size(); ++at) note_uses(at);
    for (int at = 0; at < steps.size(); ++at) {
      if (steps[at].kind == Step::Kind::repeat) keep_through_loop(steps[at].target, at);
    }
    for (int at = 0; at < steps.size(); ++at) read_in_place(at);
    place();
  }

  [[nodiscard]] std::size_t value_offset(ir::ValueId id) const { return tiles_[home(id)].offset; }
  [[nodiscard]] std::size_t variable_offset(ir::VariableId id) const {
    return tiles_[tile_of_variable(id)].offset;
  }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  struct Tile {
    std::size_t bytes;
    int first = ir::kNone, last = ir::kNone;
    int same_as = ir::kNone;  // the tile whose memory it uses
    std::size_t offset = 0;
  };

  static std::size_t bytes_for(const ir::Type& type) {
    const std::size_t lanes = type.shape.is_scalar() ? 1 : type.shape.size() + kBlockLanes;
    return round_up(lanes * lane_bytes(type.element), TileMemory::kAlignment);
  }

  [[nodiscard]] int tile_of_variable(ir::VariableId id) const { return kernel_.values.size() + id; }

  [[nodiscard]] int home(int tile) const {
    while (tiles_[tile].same_as != ir::kNone) tile = tiles_[tile].same_as;
    return tile;
  }

  void use(int id, int at) {
    Tile& tile = tiles_[home(id)];
    if (tile.first == ir::kNone) tile.first = at;
    tile.last = std::max(tile.last, at);
  }

  void note_uses(int at) {
    if (steps_[at].kind == Step::Kind::jump) return;
    const ir::Operation& operation = *steps_[at].operation;
    if (const auto* elementwise = operation.as<ir::Elementwise>()) {
      const ir::Type from = kernel_.values[elementwise->operands.back()];
      const ir::Type to = kernel_.values[operation.result];
      if (from.shape == to.shape && keeps_lanes(elementwise->function, from.element, to.element)) {
        tiles_[operation.result].same_as = elementwise->operands.back();
      }
    }
    for (const ir::ValueId operand : ir::operands_of(operation)) use(operand, at);
    if (operation.result != ir::kNone) use(operation.result, at);
    if (const auto* loop = operation.as<ir::For>()) use(loop->index, at);
    if (const auto* loop = operation.as<ir::While>()) use(tile_of_variable(loop->condition), at);
    if (const auto* read = operation.as<ir::Read>()) use(tile_of_variable(read->variable), at);
    if (const ir::VariableId changed = variable_changed_by(operation); changed != ir::kNone) {
      use(tile_of_variable(changed), at);
      changes_[changed].push_back(at);
    }
  }

  void keep_through_loop(int first, int last) {
    for (Tile& tile : tiles_) {
      if (tile.first < first && tile.last >= first) tile.last = std::max(tile.last, last);
    }
  }

  // A Read needs no copy if its variable stays as it is for as long as the result lives.
  void read_in_place(int at) {
    const auto* read = steps_[at].operation->as<ir::Read>();
    if (read == nullptr) return;
    Tile& result = tiles_[steps_[at].operation->result];
    const auto intervenes = [&](int change) { return change > at && change <= result.last; };
    if (std::ranges::any_of(changes_[read->variable], intervenes)) return;
    result.same_as = tile_of_variable(read->variable);
    use(result.same_as, result.last);
  }

  void place() {
    std::vector<std::vector<Tile*>> born(steps_.size());
    std::vector<std::vector<Tile*>> dead(steps_.size());
    for (Tile& tile : tiles_) {
      if (tile.first == ir::kNone || tile.same_as != ir::kNone) continue;
      born[tile.first].push_back(&tile);
      dead[tile.last].push_back(&tile);
    }
    // The place freed last is the likeliest to be in the cache.
    std::map<std::size_t, std::vector<std::size_t>> free_by_size;
    for (int at = 0; at < steps_.size(); ++at) {
      for (Tile* tile : born[at]) {
        std::vector<std::size_t>& free = free_by_size[tile->bytes];
        if (free.empty()) free.push_back(std::exchange(bytes_, bytes_ + tile->bytes));
        tile->offset = free.back();
        free.pop_back();
      }
      for (const Tile* tile : dead[at]) free_by_size[tile->bytes].push_back(tile->offset);
    }
  }

  const ir::Kernel& kernel_;
  const std::vector<Step>& steps_;
  std::vector<Tile> tiles_;                // values, then variables
  std::vector<std::vector<int>> changes_;  // for each variable, the steps that change it
  std::size_t bytes_ = 0;
};

// Has no loop if the result shares its operand's memory.
Sweep plan_sweep(const Script& script, const ir::Operation& operation) {
  const auto& [function, operands] = *operation.as<ir::Elementwise>();
  const std::vector<ir::Type>& types = script.kernel.values;
  const ir::Type result = types[operation.result];
  if (script.values[operation.result] == script.values[operands.back()]) return {};

  const bool is_one_row = std::ranges::all_of(operands, [&](ir::ValueId id) {
    return types[id].shape == result.shape || types[id].shape.is_scalar();
  });
  Sweep sweep{.loop = elementwise_loop(function, types[operands.back()].element, result.element),
              .shape = is_one_row ? ir::Shape{1, result.shape.size()} : result.shape,
              .output = script.values[operation.result]};
  for (int i = 0; i < operands.size(); ++i) {
    const ir::Shape shape = types[operands[i]].shape;
    sweep.inputs[i] = {.offset = script.values[operands[i]],
                       .row_step = shape.rows == 1 ? 0 : shape.columns,
                       .repeats = is_one_row ? shape.is_scalar() : shape.columns == 1};
  }
  return sweep;
}

}  // namespace

Script::Script(const ir::Kernel& source) : kernel(source) {
  flatten(kernel.body, steps);

  const Placer placer(kernel, steps);
  private_bytes = placer.bytes();
  for (int id = 0; id < kernel.values.size(); ++id) values.push_back(placer.value_offset(id));
  for (int id = 0; id < kernel.variables.size(); ++id) {
    variables.push_back(placer.variable_offset(id));
  }
  for (Step& step : steps) {
    if (step.kind == Step::Kind::sweep) step.sweep = plan_sweep(*this, *step.operation);
  }

  for (const ir::SharedBuffer& buffer : kernel.buffers) {
    // An odd number of cache lines a row spreads a column over every set of the cache.
    const int pitch = (ceil_div(buffer.tile.shape.columns, kBlockLanes) | 1) * kBlockLanes;
    buffers.push_back({shared_bytes, pitch});
    shared_bytes += static_cast<std::size_t>(buffer.stages) * buffer.tile.shape.rows * pitch *
                    lane_bytes(buffer.tile.element);
  }
}

}  // namespace octile::interpreter
