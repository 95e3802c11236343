#include "python/native/tape.h"

#include <bit>

namespace octile::python {
namespace {

struct Player {
  void operator()(const Tape::Run& run) const { stream.run(*run.routine, run.arguments); }
  void operator()(const Tape::Zero& zero) const { stream.zero(zero.to, zero.bytes); }
  void operator()(const Tape::Copy& copy) const { stream.copy(copy.to, copy.from, copy.bytes); }
  void operator()(const Tape::Upload& upload) const {
    stream.upload(upload.to, upload.bytes.data(), upload.bytes.size());
  }

  Stream& stream;
};

}  // namespace

Address Address::of(const void* pointer) {
  const auto bits = std::bit_cast<std::size_t>(pointer);
  return {static_cast<int>(bits >> kOffsetBits) - 1, bits % (std::size_t{1} << kOffsetBits)};
}

void* Address::pointer() const {
  return std::bit_cast<void*>((static_cast<std::size_t>(buffer + 1) << kOffsetBits) + offset);
}

void Tape::replay(const Context& context, const std::int64_t* buffers) const {
  const std::shared_ptr<void> scratch =
      scratch_bytes == 0 ? nullptr : context.allocator().allocate(scratch_bytes);
  for (Command command : commands) {
    for_each_pointer(command, [&](void*& pointer) {
      const auto [buffer, offset] = Address::of(pointer);
      void* start = buffer == kScratch ? scratch.get() : std::bit_cast<void*>(buffers[buffer]);
      pointer = static_cast<std::byte*>(start) + offset;
    });
    std::visit(Player{context.stream()}, command);
  }
}

}  // namespace octile::python
