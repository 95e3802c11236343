#include "octile/runtime/device/stream.h"

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/routine.h"

namespace octile {

void Stream::run(const Routine& routine, std::span<const ir::Argument> arguments) {
  for (const auto& module : routine.modules()) launch(*module, module->signature().bind(arguments));
}

// For a stream that passes its work on to another. A graph starts with no overlap anyway.
void Stream::end_overlap() {
  if (!is_capturing()) mark();
}

double Stream::time(const std::function<void()>& work) {
  const std::unique_ptr<Event> start = mark();
  work();
  return mark()->milliseconds_since(*start);
}

void Stream::require_not_capturing(std::string_view action) const {
  require(!is_capturing(), "cannot {} while the stream is being captured into a graph", action);
}

}  // namespace octile
