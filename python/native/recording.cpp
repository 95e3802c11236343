#include "python/native/recording.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/device/routine.h"
#include "octile/runtime/memory/memory_plan.h"

namespace octile::python {
namespace {

constexpr std::size_t kVectorBytes = 16;

Tensor allocated(Allocator& allocator, ir::TensorView view) {
  view.data = allocator.allocate(round_up(span_bytes(view), kVectorBytes)).get();
  return {view, nullptr};
}

// As Python lays a matrix out. The runtime's own padding may be wider.
ir::TensorView with_least_padding(ir::TensorView matrix) {
  const std::int64_t multiple = static_cast<std::int64_t>(kVectorBytes) / size_of(matrix.element);
  matrix.strides[0] = round_up(matrix.extents[1], multiple);
  return matrix;
}

// Makes each allocation a new buffer.
class Buffers final : public Allocator {
 public:
  explicit Buffers(int given) : bytes_(given) {}

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    bytes_.push_back(bytes);
    return {Address{count() - 1}.pointer(), [](void*) {}};
  }
  [[nodiscard]] int count() const { return static_cast<int>(bytes_.size()); }
  [[nodiscard]] std::size_t bytes(int buffer) const { return bytes_.at(buffer); }

 private:
  std::vector<std::size_t> bytes_;
};

class Recorder final : public Stream {
 public:
  Recorder(Tape& tape, std::set<std::string, std::less<>>& names, bool is_capturing)
      : commands_(&tape.commands), names_(&names), is_capturing_(is_capturing) {}

  void run(const Routine& routine, std::span<const ir::Argument> arguments) override {
    Tape::Run run{routine.shared_from_this(), {arguments.begin(), arguments.end()}};
    for (ir::Argument& argument : run.arguments)
      argument.name = *names_->emplace(argument.name).first;
    commands_->emplace_back(std::move(run));
  }
  void zero(void* device, std::size_t bytes) override {
    commands_->emplace_back(Tape::Zero{device, bytes});
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    commands_->emplace_back(Tape::Copy{to, Address::of(from).pointer(), bytes});
  }
  void upload(void* device, const void* host, std::size_t bytes) override {
    commands_->emplace_back(Tape::Upload{device, {static_cast<const char*>(host), bytes}});
  }
  void download(void* host, const void*, std::size_t bytes) override {
    std::memset(host, 0, bytes);
  }
  void synchronize() override {}
  [[nodiscard]] bool is_capturing() const override { return is_capturing_; }

  void launch(const Module&, const ir::Launch&) override { refuse(); }
  std::unique_ptr<Event> mark() override { refuse(); }
  std::unique_ptr<Graph> capture(const std::function<void()>&) override { refuse(); }

 private:
  [[noreturn]] static void refuse() { internal_error("a tape holds only routines and copies"); }

  std::vector<Tape::Command>* commands_;
  std::set<std::string, std::less<>>* names_;
  bool is_capturing_;
};

// Where each buffer of the recorded passes lies among those of a replay.
using Places = std::map<int, Address>;

// From each buffer's first command to its last.
std::map<int, Lifetime> lifetimes_in(Tape& tape, const Buffers& buffers) {
  std::map<int, Lifetime> lifetimes;
  for (std::size_t time = 0; time < tape.commands.size(); ++time) {
    for_each_pointer(tape.commands[time], [&](void* pointer) {
      const int buffer = Address::of(pointer).buffer;
      const Lifetime first{buffers.bytes(buffer), time};
      lifetimes.try_emplace(buffer, first).first->second.end = time + 1;
    });
  }
  return lifetimes;
}

// Gives each result a buffer to itself, numbered from `next` on. One that lies in any but the
// pass's own, which start at `first_own`, or that shares its buffer, is copied.
void place_results(const Context& context, Tape& tape, const Buffers& buffers, int first_own,
                   int next, Places& places) {
  for (Tensor& result : tape.results) {
    const Address place{next++};
    if (!result) continue;
    const auto [buffer, offset] = Address::of(result.data());
    const std::size_t bytes = round_up(result.span_bytes(), kVectorBytes);
    if (buffer < first_own || offset != 0 || places.contains(buffer) ||
        buffers.bytes(buffer) > bytes) {
      const Tensor copy = allocated(context.allocator(), result.view());
      context.stream().copy(copy.data(), result.data(), result.span_bytes());
      result = copy;
    }
    places[Address::of(result.data()).buffer] = place;
  }
}

// Puts whatever has no place yet into the scratch buffer, and rewrites the tape's pointers.
void relocate(Tape& tape, const Buffers& buffers, Places places) {
  std::vector<int> unplaced;
  std::vector<Lifetime> lifetimes;
  for (const auto& [buffer, lifetime] : lifetimes_in(tape, buffers)) {
    if (places.contains(buffer)) continue;
    unplaced.push_back(buffer);
    lifetimes.push_back(lifetime);
  }
  const MemoryPlan plan = plan_memory(lifetimes);
  tape.scratch_bytes = plan.bytes;
  for (std::size_t index = 0; index < unplaced.size(); ++index)
    places[unplaced[index]] = {Tape::kScratch, plan.blocks[index].offset};

  for (Tape::Command& command : tape.commands) {
    for_each_pointer(command, [&](void*& pointer) {
      const auto [buffer, offset] = Address::of(pointer);
      const Address place = places.at(buffer);
      pointer = Address{place.buffer, place.offset + offset}.pointer();
    });
  }
}

}  // namespace

Recording::Recording(Device& device, bool is_capturing, Passes passes, Arguments arguments,
                     int buffers)
    : tokens_(arguments.tokens()) {
  Buffers all(buffers);
  Places places;
  for (int buffer = 0; buffer < buffers; ++buffer) places[buffer] = {buffer};
  const int reserve = buffers;

  std::unique_ptr<Object> pass;
  const auto record = [&](Function function, Tape& tape, int first_result) {
    Recorder stream(tape, names_, is_capturing);
    const Context context(device, stream, all);
    const int first_own = all.count();
    Reply reply;
    function(context, arguments, reply);
    tape.results = std::move(reply.tensors);
    if (reply.pass) pass = std::move(reply.pass);
    place_results(context, tape, all, first_own, first_result, places);
  };

  record(passes.forward, forward_, reserve + 1);
  if (pass) {
    const int gradient = reserve + 1 + static_cast<int>(forward_.results.size());
    const int first_backward = all.count();
    arguments.add("forward", pass.get());
    arguments.add("d_y", allocated(all, with_least_padding(forward_.results.front().view())));
    places[first_backward] = {gradient};
    // A first backward pass may count on what the forward pass cleared, and a replay cannot.
    record(passes.backward, backward_, gradient + 1);
    backward_ = {};
    record(passes.backward, backward_, gradient + 1);

    for (const auto& [buffer, lifetime] : lifetimes_in(backward_, all)) {
      if (buffer >= first_backward) break;
      if (places.try_emplace(buffer, Address{reserve, reserve_bytes_}).second)
        reserve_bytes_ += round_up(lifetime.bytes, Allocator::kAlignment);
      used_by_backward_.insert(places[buffer].buffer);
    }
    relocate(backward_, all, places);
  }
  relocate(forward_, all, places);
}

}  // namespace octile::python
