#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "octile/compiler/interpreter/tile.h"
#include "octile/compiler/ir/launch.h"

namespace octile::interpreter {

// How an operation combines its values with a tensor's, if it does.
std::optional<ir::Combiner> combiner_of(const ir::Operation& operation);
// Whether it is an atomic through which programs can learn each other's progress.
bool returns_old_value(const ir::Operation& operation);

// An ir::Access whose operands have their values.
struct Addressing {
  const ir::TensorView& tensor;
  ir::Shape shape;
  std::array<Window, ir::kMaxRank> indices;
  std::optional<Window> mask;
};

// An ir::Atomic whose operands have their values.
struct Update {
  ir::Combiner combiner;
  Window terms;
  std::optional<Window> expected;
  std::optional<Window> old;  // where its result goes
};

// Float additions that wait their turn, because their order decides their rounding.
class AdditionLog {
 public:
  void record(const float* terms, std::span<float> sums);
  // Makes the additions, oldest first, and forgets them.
  void apply();

 private:
  std::vector<std::span<float>> targets_;
  std::vector<float> terms_;
};

// The tensor elements that one access touches. It is reused, so that accesses allocate nothing.
class Footprint {
 public:
  using Coordinates = std::array<std::int64_t, ir::kMaxRank>;

  // Neighbours in a row of the tile that are neighbours in the tensor too.
  struct Run {
    int row, column, count;
    std::int64_t offset;  // in elements
  };

  // A rectangle on the tensor's last two axes.
  struct Block {
    Coordinates corner;
    ir::Shape size;
  };

  void trace(const Addressing& addressing);

  [[nodiscard]] std::span<const Run> runs() const { return runs_; }
  [[nodiscard]] std::byte* address(const Run& run) const {
    return static_cast<std::byte*>(tensor_->data) + run.offset * size_of(tensor_->element);
  }
  [[nodiscard]] DType element() const { return tensor_->element; }
  // The first block that passes the mask but leaves the tensor.
  [[nodiscard]] const std::optional<Block>& overhang() const { return overhang_; }

  void load(const Window& to) const;
  void store(const Window& from) const;
  // Safe among threads, if each has a `log` to take its f32 additions.
  void combine(const Update& update, AdditionLog* log) const;

 private:
  void trace_masked(const Addressing& addressing, int row, int column, int count);
  void trace_block(const Addressing& addressing, int row, int column, ir::Shape size);
  template <class Visit>
  void for_each_run(Visit visit) const;

  const ir::TensorView* tensor_ = nullptr;
  std::vector<Run> runs_;
  int touched_ = 0;
  std::optional<Block> overhang_;
};

}  // namespace octile::interpreter
