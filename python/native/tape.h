#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "octile/runtime/tensor/context.h"

namespace octile::python {

// A position in a buffer that has no memory yet, which can pass for a pointer.
struct Address {
  static constexpr int kOffsetBits = 44;

  // Buffers count from 1 in a pointer, so that none is null.
  static Address of(const void* pointer);
  [[nodiscard]] void* pointer() const;

  int buffer = 0;
  std::size_t offset = 0;
};

// A stream's work on such buffers. Unlike a CUDA graph, each replay may find them somewhere else.
struct Tape {
  struct Run {
    std::shared_ptr<const Routine> routine;
    std::vector<ir::Argument> arguments;
  };
  struct Zero {
    void* to;
    std::size_t bytes;
  };
  struct Copy {
    void *to, *from;
    std::size_t bytes;
  };
  struct Upload {
    void* to;
    std::string bytes;
  };
  using Command = std::variant<Run, Zero, Copy, Upload>;

  // The one buffer that a replay allocates for itself.
  static constexpr int kScratch = 1 << 18;

  // `buffers` has the real address of each of the others.
  void replay(const Context& context, const std::int64_t* buffers) const;

  std::vector<Command> commands;
  std::vector<Tensor> results;
  std::size_t scratch_bytes = 0;
};

// Calls `visit` with a reference to each pointer in the command.
void for_each_pointer(Tape::Command& command, const auto& visit) {
  if (auto* run = std::get_if<Tape::Run>(&command)) {
    for (ir::Argument& argument : run->arguments) {
      if (auto* tensor = std::get_if<ir::TensorView>(&argument.value)) visit(tensor->data);
    }
  }
  if (auto* zero = std::get_if<Tape::Zero>(&command)) visit(zero->to);
  if (auto* copy = std::get_if<Tape::Copy>(&command)) visit(copy->to), visit(copy->from);
  if (auto* upload = std::get_if<Tape::Upload>(&command)) visit(upload->to);
}

}  // namespace octile::python
