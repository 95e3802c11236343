// Devices, streams, tensors, errors and permutations: docs/cpp.md and docs/experts.md.
#include "octile/runtime/tensor/runtime.h"

#include <thread>

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/device.h"
#include "octile/runtime/device/open.h"
#include "octile/runtime/device/stream.h"
#include "octile/runtime/tensor/allocator.h"
#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/permutation.h"
#include "octile/runtime/tensor/tensor.h"
#include "pins.h"

namespace release {
namespace {

using namespace octile;

class CountingAllocator : public Allocator {
 public:
  explicit CountingAllocator(Device& device) : device_(device) {}

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    ++calls;
    return {device_.allocate(bytes), [this](void* memory) { device_.free(memory); }};
  }

  int calls = 0;

 private:
  Device& device_;
};

void use_a_device() {
  const std::unique_ptr<Device> device = open_device(DeviceOptions{"cpu", "sm_80", false, true});
  const DeviceInfo& info = device->info();
  pin("device", numbers(info.is_gpu(), info.capability, info.can_launch, info.target.capability,
                        device->target().capability, info.driver.empty(), info.path.empty(),
                        info.memory_bytes > info.l2_bytes, device->available_bytes() > 0,
                        device->name() == info.name, device->counters().timed.load()));
  device->forget_routines();

  const std::unique_ptr<Stream> stream = device->create_stream();
  CountingAllocator allocator(*device);
  const Context context(*device, *stream, allocator);
  device->reset_peak();
  const Tensor from = noise(context, f32, {8}, 1), to = context.zeros(f32, {8});
  pin("own allocator", numbers(allocator.calls, Allocator::kAlignment, device->peak_bytes() >= 64,
                               &context.allocator() == &allocator, &context.device() == &*device));

  const std::unique_ptr<Event> start = stream->mark();
  const std::unique_ptr<Graph> graph = context.stream().capture([&] {
    expect("a stream knows that it captures", stream->is_capturing());
    stream->copy(to.data(), from.data(), from.span_bytes());
    stream->zero(to.data(), 8);
  });
  pin("before a replay", context, to);
  expect("a replay is timed", stream->time([&] { graph->replay(); }) >= 0);
  stream->synchronize();
  pin("after a replay", context, to);
  expect("events are in order", stream->mark()->milliseconds_since(*start) >= 0);
  expect("the CPU has no CUstream", stream->native_handle() == nullptr);

  const float sent = 3;
  float received = 0;
  stream->upload(to.data(), &sent, sizeof sent);
  stream->download(&received, to.data(), sizeof received);
  expect("a download gives what was uploaded", received == sent);

  std::jthread([&] {
    Runtime runtime(*device);
    pin("another thread", runtime.context(), from);
    runtime.stream().synchronize();
    runtime.pool().trim();
    expect("threads share a device", &runtime.device() == &*device);
  }).join();
}

void use_tensors(const Context& context) {
  const Tensor x = noise(context, bf16, {3, 5}, 2);
  pin("tensor", numbers(bool(x), bool(Tensor()), x.rank(), x.extent(1), x.extents()[0], x.stride(0),
                        x.size(), x.element() == bf16, x.view().data == x.data()));
  pin("slice", context, x.slice(1, 1, 2));
  pin("row", context, x[2]);
  pin("strided", context, x.strided({2, 2}, {16, 1}, 1));
  pin("borrowed", context, Tensor(x.view(), nullptr));

  std::vector<std::byte> bytes(30);
  context.download(bytes, x);
  const Tensor copy = context.empty(bf16, {3, 5});
  context.upload(copy, bytes);
  expect("bytes come back", context.read_floats(copy) == context.read_floats(x));
}

void use_errors() {
  expect("reject", throws<InputError>([] { reject("{} is bad", 1); }));
  expect("require", throws<Error>([] { require(false, "{} is bad", 1); }));
  expect("invariant", throws<InternalError>([] { invariant(false, "broken"); }));
  expect("internal_error", throws<std::runtime_error>([] { internal_error("broken"); }));
  expect("a bad device", throws<InputError>([] { open_device({.device = "abacus"}); }));
}

void pin_permutation(const std::string& name, const Context& context, const Permutation& p) {
  pin(name, numbers(p.tokens(), p.choices(), p.size()));
  pin(name + " rows", context, p.rows);
  pin(name + " sources", context, p.sources);
  pin(name + " counts", context, p.counts);
  pin(name + " ends", context, p.group_ends);
}

void use_permutations(const Context& context) {
  const Tensor ids = integers(context, {4, 2}, {2, 0, 1, -1, 0, 2, 2, 1});
  const Tensor mask = integers(context, {3, 2}, {1, 0, 1, 1, 0, 1});
  const Tensor sizes = integers(context, {3}, {1, 2, 1}), order = integers(context, {3}, {2, 0, 1});
  const Permutation p = route_by_index(context, ids, 3, {.alignment = 4});
  pin_permutation("by index", context, p);
  pin_permutation("by mask", context, route_by_mask(context, mask, {.size = 5, .check = false}));
  pin_permutation("chunks", context, sort_chunks(context, 4, sizes, order));
  pin_permutation("padded", context, sort_chunks(context, 4, sizes, {}, {2, 8, true}));
  expect("a bad id", throws<InputError>([&] { route_by_index(context, ids, 2); }));

  const Tensor x = noise(context, f32, {4, 16}, 3), weights = noise(context, f32, {4, 2}, 4);
  const Tensor rows = permute(context, p, x);
  pin("permute", context, rows, kF32);
  pin("permute, weighted", context, permute(context, p, x, weights), kF32);
  pin("unpermute", context, unpermute(context, p, rows), kF32);
  pin("unpermute, weighted", context, unpermute(context, p, rows, weights, x), kF32);
  pin("probability_gradient", context, probability_gradient(context, p, x, rows), kF32);
  const Tensor by_row = permute_probabilities(context, p, weights);
  pin("permute_probabilities", context, by_row, kF32);
  pin("unpermute_probabilities", context, unpermute_probabilities(context, p, by_row), kF32);

  const Destination fp8{
      .tensor = {.data = context.empty(e4m3, {p.size(), 16}),
                 .inverse_scale = context.empty(f32, {1})},
      .cast = {context.empty(f32, {1}), context.zeros(f32, {1}), context.zeros(i32, {1})}};
  context.write(fp8.cast.scale, std::vector{64.0F});
  permute(context, p, x, fp8);
  pin("permute into FP8", context, fp8.tensor.data, kF32);
  pin("its amax", context, fp8.cast.amax, kF32);
  pin("unpermute of FP8", context, unpermute(context, p, fp8.tensor, f32, weights), kF32);
  const QuantizedTensor moved = permute(
      context, p, QuantizedTensor{noise(context, e4m3, {4, 16}, 5), {}, fp8.tensor.inverse_scale});
  pin("permute of FP8", context, moved.data, kF32);
  pin("its form", numbers(moved.rows(), moved.columns(), moved.element() == e4m3));
}

}  // namespace

void use_runtime(const Context& context) {
  use_a_device();
  use_tensors(context);
  use_errors();
  use_permutations(context);
}

}  // namespace release
