#include "octile/compiler/interpreter/evaluator.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "octile/compiler/interpreter/interpreter.h"
#include "octile/compiler/interpreter/matmul.h"
#include "octile/compiler/interpreter/reduction.h"

namespace octile::interpreter {
namespace {

template <class T, class... Choices>
concept OneOf = (std::same_as<T, Choices> || ...);

template <class T>
concept ChangesNoData =
    OneOf<T, ir::Prefetch, ir::Sync, ir::Fence, ir::FenceAsync, ir::AsyncCommit, ir::AsyncWait,
          ir::BulkPrefetch, ir::BulkStoreWait, ir::Arrive, ir::Wait, ir::MmaWait>;

}  // namespace

std::array<int, 3> program_at(const ir::Launch& launch, std::int64_t number) {
  const std::int64_t line = number / launch.grid[0];
  return {static_cast<int>(number % launch.grid[0]), static_cast<int>(line % launch.grid[1]),
          static_cast<int>(line / launch.grid[1])};
}

std::int64_t count_programs(const ir::Launch& launch) {
  return std::int64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
}

Evaluator::Evaluator(const Script& script, const ir::Launch& launch, Workspace& workspace,
                     AdditionLog* log)
    : script_(script),
      kernel_(script.kernel),
      launch_(launch),
      memory_(workspace.tiles.reserve(script.private_bytes)),
      footprint_(workspace.footprint),
      log_(log) {}

// ---- Control ----

void Evaluator::start(const Seat& seat) {
  seat_ = seat;
  next_ = 0;
}

void Evaluator::step() {
  const Step& step = script_.steps[next_];
  next_ = jumps(step) ? step.target : next_ + 1;
}

void Evaluator::finish() {
  while (!has_finished()) step();
}

bool Evaluator::jumps(const Step& step) {
  switch (step.kind) {
    case Step::Kind::sweep:
      if (step.sweep.loop != nullptr) step.sweep.loop(step.sweep, memory_);
      return false;
    case Step::Kind::repeat:
      if (const auto* loop = step.operation->as<ir::While>()) return !skips(*loop);
      return repeats(*step.operation->as<ir::For>());
    case Step::Kind::jump: return true;
    case Step::Kind::execute: break;
  }
  return std::visit(
      [this]<class T>(const T& instruction) {
        if constexpr (OneOf<T, ir::For, ir::While, ir::If, ir::Role>) {
          return skips(instruction);
        } else {
          if constexpr (!ChangesNoData<T> && !std::same_as<T, ir::Elementwise>)
            execute(instruction);
          return false;
        }
      },
      step.operation->instruction);
}

bool Evaluator::skips(const ir::For& loop) {
  if (integer(loop.step) <= 0) {
    fault(fmt::format("a loop's step must be positive, but is {}", integer(loop.step)));
  }
  *value(loop.index).at<int>(0) = integer(loop.begin);
  return integer(loop.begin) >= integer(loop.end);
}

bool Evaluator::skips(const ir::While& loop) { return *variable(loop.condition).at<int>(0) == 0; }

bool Evaluator::skips(const ir::If& branch) { return integer(branch.condition) == 0; }

bool Evaluator::skips(const ir::Role& role) { return &role != seat_.role; }

bool Evaluator::repeats(const ir::For& loop) {
  const std::int64_t index = std::int64_t{integer(loop.index)} + integer(loop.step);
  *value(loop.index).at<int>(0) = static_cast<int>(index);
  return index < integer(loop.end);
}

// ---- Values ----

template <class Number>
void Evaluator::set_result(Number number) const {
  const Window scalar = result();
  with_lane(scalar.element,
            [&]<class Lane>(Lane) { *scalar.at<Lane>(0) = static_cast<Lane>(number); });
}

void Evaluator::execute(const ir::Constant& constant) {
  if (result().element == f32) return set_result(constant.real);
  set_result(constant.integer);
}

void Evaluator::execute(const ir::Query& query) {
  switch (query.kind) {
    case ir::Query::Kind::program_id: return set_result(seat_.program[query.axis]);
    case ir::Query::Kind::program_count: return set_result(launch_.grid[query.axis]);
    case ir::Query::Kind::role_copy: return set_result(seat_.copy);
    case ir::Query::Kind::cluster_rank: return set_result(seat_.rank);
  }
}

void Evaluator::execute(const ir::ScalarArgument& argument) {
  const ir::ArgumentValue& given = launch_.arguments[argument.parameter];
  if (const auto* real = std::get_if<float>(&given)) return set_result(*real);
  set_result(std::get<std::int64_t>(given));
}

void Evaluator::execute(const ir::Extent& extent) {
  set_result(tensor(extent.tensor).extents[extent.axis]);
}

void Evaluator::execute(const ir::Iota& /*iota*/) {
  int* lanes = result().at<int>(0);
  std::iota(lanes, lanes + result().shape.size(), 0);
}

void Evaluator::execute(const ir::Reduce& reduction) {
  reduce(reduction.combiner, value(reduction.input), result());
}

void Evaluator::execute(const ir::Scan& sums) { scan(sums.axis, value(sums.input), result()); }

void Evaluator::execute(const ir::Dot& dot) { matmul(value(dot.a), value(dot.b), result(), false); }

void Evaluator::execute(const ir::Transpose& transpose) {
  copy(value(transpose.input).transposed(), result());
}

void Evaluator::execute(const ir::Slice& slice) {
  copy(value(slice.input).part(slice.row, slice.column, result().shape), result());
}

void Evaluator::execute(const ir::Reshape& reshape) {
  const Window to = result();
  copy({value(reshape.input).data, to.element, to.shape, to.row_step}, to);
}

void Evaluator::execute(const ir::Gather& gather) {
  const Window from = value(gather.input);
  const std::span places(value(gather.places).at<std::uint32_t>(0), result().shape.size());
  with_lane(from.element, [&]<class Lane>(Lane) {
    std::ranges::transform(places, result().at<Lane>(0), [&](std::uint32_t place) {
      return place < from.shape.size() ? from.at<Lane>(0)[place] : Lane{};
    });
  });
}

// ---- Global memory ----

const Footprint& Evaluator::trace(const ir::Access& access, ir::Shape shape) {
  Addressing addressing{tensor(access.tensor), shape};
  std::ranges::transform(access.indices, addressing.indices.begin(),
                         [this](ir::ValueId index) { return value(index); });
  if (access.mask != ir::kNone) addressing.mask = value(access.mask);
  footprint_.trace(addressing);

  const ir::Parameter& parameter = kernel_.parameters[access.tensor];
  if (parameter.is_pointer() && footprint_.overhang()) {
    const auto& [corner, size] = *footprint_.overhang();
    const std::int64_t first = -addressing.tensor.preceding, end = addressing.tensor.extents[0];
    fault(fmt::format("stray access: '{}' has memory at offsets {} to {}, but this reaches {}",
                      parameter.name, first, end - 1,
                      corner[0] < first ? corner[0] : std::max(corner[0], end)));
  }
  if (access.in_bounds && footprint_.overhang()) {
    const auto list = [&](const auto& numbers) {
      return fmt::join(numbers.begin(), numbers.begin() + addressing.tensor.rank, ", ");
    };
    fault(
        fmt::format("stray access: '{}' was promised in bounds, but the {} at [{}] leaves its [{}]",
                    parameter.name, to_string(footprint_.overhang()->size),
                    list(footprint_.overhang()->corner), list(addressing.tensor.extents)));
  }
  return footprint_;
}

void Evaluator::execute(const ir::Load& load) { trace(load.access, result().shape).load(result()); }

void Evaluator::execute(const ir::Store& store) {
  const Window stored = value(store.value);
  trace(store.access, stored.shape).store(stored);
}

void Evaluator::execute(const ir::Atomic& atomic) {
  const Window terms = value(atomic.value);
  const Footprint& footprint = trace(atomic.access, terms.shape);
  Update update{atomic.combiner, terms};
  if (atomic.expected != ir::kNone) update.expected = value(atomic.expected);
  if (operation().result != ir::kNone) update.old = result();
  footprint.combine(update, log_);
}

// ---- Variables and debugging ----

void Evaluator::execute(const ir::Declare& declare) {
  if (declare.initial != ir::kNone) execute(ir::Write{declare.variable, declare.initial});
}

void Evaluator::execute(const ir::Read& read) { copy(variable(read.variable), result()); }

void Evaluator::execute(const ir::Write& write) {
  copy(value(write.value), variable(write.variable));
}

void Evaluator::execute(const ir::Print& print) {
  const Window shown = value(print.value);
  std::string text = fmt::format("{}: {} =", name(), print.label);
  with_lane(shown.element, [&]<class Lane>(Lane) {
    for (int row = 0; row < shown.shape.rows; ++row) {
      const std::span lanes(shown.at<Lane>(row), shown.shape.columns);
      text += fmt::format("{}{}", shown.shape.rows > 1 ? "\n  " : " ", fmt::join(lanes, " "));
    }
  });
  fmt::print("{}\n", text);
}

void Evaluator::execute(const ir::Assert& assertion) {
  const Window condition = value(assertion.condition);
  const std::span lanes(condition.at<int>(0), condition.shape.size());
  const auto failed = std::ranges::find(lanes, 0);
  if (failed == lanes.end()) return;
  if (condition.shape.is_scalar()) fault(fmt::format("assertion failed: {}", assertion.message));
  const auto [row, column] = std::div(failed - lanes.begin(), long{condition.shape.columns});
  fault(fmt::format("assertion failed at element ({}, {}): {}", row, column, assertion.message));
}

// ---- Shared memory ----

void Evaluator::check_bounds(const ir::SharedView& view) const {
  const ir::SharedBuffer& buffer = kernel_.buffers[view.buffer];
  const int stage = integer(view.stage);
  if (stage < 0 || stage >= buffer.stages) {
    fault(fmt::format("stray access: stage {} of '{}', which has {}", stage, buffer.name,
                      buffer.stages));
  }
  const int row = integer(view.row);
  const int column = integer(view.column);
  const ir::Shape whole = buffer.tile.shape;
  if (row < 0 || row > whole.rows - view.stored.rows || column < 0 ||
      column > whole.columns - view.stored.columns) {
    fault(fmt::format("stray access: the {} at ({}, {}) leaves the {} of '{}'",
                      to_string(view.stored), row, column, to_string(whole), buffer.name));
  }
}

Window Evaluator::window(const ir::SharedView& view, int rank) const {
  check_bounds(view);
  const ir::Type& type = kernel_.buffers[view.buffer].tile;
  const auto [offset, pitch] = script_.buffers[view.buffer];
  const Window first_stage{seat_.shared[rank] + offset, type.element, type.shape, pitch};
  const Window stored = first_stage.part(integer(view.stage) * type.shape.rows + integer(view.row),
                                         integer(view.column), view.stored);
  return view.transposed ? stored.transposed() : stored;
}

void Evaluator::execute(const ir::SharedLoad& load) { copy(window(load.view), result()); }

void Evaluator::execute(const ir::SharedStore& store) {
  copy(value(store.value), window(store.view));
}

void Evaluator::execute(const ir::AsyncLoad& load) {
  trace(load.source, load.destination.shape()).load(window(load.destination));
}

void Evaluator::execute(const ir::BulkLoad& load) {
  const Footprint& footprint = trace(load.source, load.destination.shape());
  for (int rank = 0; rank < kernel_.cluster; ++rank) {
    if (load.multicast || rank == seat_.rank) footprint.load(window(load.destination, rank));
  }
}

void Evaluator::execute(const ir::BulkStore& store) {
  const Footprint& footprint = trace(store.destination, store.source.shape());
  if (store.add) {
    footprint.combine({ir::Combiner::add, window(store.source)}, log_);
  } else {
    footprint.store(window(store.source));
  }
}

void Evaluator::execute(const ir::Mma& mma) {
  const auto* view = std::get_if<ir::SharedView>(&mma.a);
  Window a = view != nullptr ? window(*view) : value(std::get<ir::ValueId>(mma.a));
  if (mma.positions) a = expand(a, window(*mma.positions));
  matmul(a, window(mma.b), variable(mma.accumulator), integer(mma.accumulate) != 0);
}

Window Evaluator::expand(const Window& kept, const Window& positions) {
  constexpr int kGroupsPerWord = ir::kTermsPerPositionWord / 4;
  const ir::Shape shape{kept.shape.rows, 2 * kept.shape.columns};
  const Window dense{expanded_.reserve(shape.size() * sizeof(float)), f32, shape, shape.columns};
  std::fill_n(dense.at<float>(0), shape.size(), 0.0F);
  for (int row = 0; row < shape.rows; ++row) {
    for (int group = 0; group < shape.columns / 4; ++group) {
      const int word = *positions.at<std::int32_t>(row, group / kGroupsPerWord) ^ ir::kPositionFlip;
      const int places = word >> 4 * (group % kGroupsPerWord);
      const int first = places & 3, second = places >> 2 & 3;
      if (first >= second) {
        fault(fmt::format("a sparse group's places must rise, but are {} and {}", first, second));
      }
      *dense.at<float>(row, 4 * group + first) = *kept.at<float>(row, 2 * group);
      *dense.at<float>(row, 4 * group + second) = *kept.at<float>(row, 2 * group + 1);
    }
  }
  return dense;
}

// ---- Reports ----

std::string Evaluator::name() const {
  std::string program = fmt::format("program ({})", fmt::join(seat_.program, ", "));
  if (seat_.role == nullptr) return program;
  if (seat_.role->copies == 1) return fmt::format("{} of {}", seat_.role->name, program);
  return fmt::format("{} {} of {}", seat_.role->name, seat_.copy, program);
}

void Evaluator::fault(const ir::Location& where, std::string_view problem) const {
  throw KernelFault(
      fmt::format("{}: in kernel {}, {}: {}", ir::to_string(where), kernel_.name, name(), problem));
}

}  // namespace octile::interpreter
