// The C interface that Python opens with ctypes. It links neither Python nor PyTorch, so one build
// serves every version of both.
#include <algorithm>
#include <bit>
#include <map>
#include <string>

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/foreign_stream.h"
#include "octile/runtime/device/open.h"
#include "python/native/arguments.h"
#include "python/native/kernels.h"
#include "python/native/recording.h"
#include "python/native/stand_ins.h"
#include "python/native/torch_allocator.h"

namespace octile::python {
namespace {

struct Host {
  std::unique_ptr<Device> device;
  Torch torch;
  std::unique_ptr<StandIns> stand_ins;  // may be null

  [[nodiscard]] std::unique_ptr<Stream> borrow(ForeignStream foreign, Allocator& allocator,
                                               std::int64_t tokens) const {
    std::unique_ptr<Stream> stream = borrow_stream(*device, foreign);
    if (!stand_ins || tokens == 0) return stream;
    return stand_ins->wrap(*device, std::move(stream), allocator, tokens);
  }
};

Function find_function(std::string_view name) {
  static const auto functions = [] {
    std::map<std::string_view, Function> all;
    for (const Functions& some :
         {kernel_functions(), layer_functions(), op_functions(), permutation_functions()}) {
      all.insert(some.begin(), some.end());
    }
    return all;
  }();
  return functions.at(name);
}

// Writes values for Python, in the encoding of the arguments. Their count comes first.
class Writer {
 public:
  Writer(std::int64_t* words, std::size_t capacity) : words_(words, capacity) { put(0); }

  void none() { begin(Tag::none); }
  void integer(std::int64_t value) { begin(Tag::integer), put(value); }
  void integers(const std::ranges::sized_range auto& values) {
    begin(Tag::integers), put(std::ssize(values));
    for (const auto value : values) put(value);
  }
  void object(std::unique_ptr<Object> object) {
    begin(Tag::object), put(std::bit_cast<std::int64_t>(object.release()));
  }
  void tensor(const Tensor& tensor, TorchAllocator::Place place) {
    begin(Tag::tensor), put(std::bit_cast<std::int64_t>(place.bytes)), put(place.offset);
    put(static_cast<std::int64_t>(tensor.element())), put(tensor.rank());
    for (const std::int64_t extent : tensor.extents()) put(extent);
    for (int axis = 0; axis < tensor.rank(); ++axis) put(tensor.stride(axis));
  }

 private:
  void begin(Tag tag) { ++words_.front(), put(static_cast<std::int64_t>(tag)); }
  void put(std::int64_t word) {
    invariant(used_ < words_.size(), "a function has too many results for Python");
    words_[used_++] = word;
  }

  std::span<std::int64_t> words_;
  std::size_t used_ = 0;
};

enum class Cause : std::uint8_t { other, bad_input, out_of_memory };
struct Failure {
  std::string message;
  Cause cause = Cause::other;
};
thread_local Failure last_failure;

// No exception may reach Python's frames.
template <class Work>
auto guarded(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const InputError& error) {
    last_failure = {error.what(), Cause::bad_input};
  } catch (const TorchAllocator::OutOfMemory& error) {
    last_failure = {error.what(), Cause::out_of_memory};
  } catch (const std::exception& error) {
    last_failure = {error.what(), Cause::other};
  }
  return {};
}

}  // namespace

// Those that can fail then return zero, and octile_failure() says why.
extern "C" {

// Devices stay open until the process ends.
Host* octile_open(const char* name, const Torch* torch, bool deterministic, bool stand_ins) {
  return guarded([&] {
    DeviceOptions options{.device = name, .quiet = true};
    if (deterministic) {
      // A tuned candidate may sum in another order, and timing decides which one wins.
      options.settings.deterministic = true;
      options.settings.winners = autotune::Winners::none;
      options.settings.tune_on_first_use = false;
    }
    std::unique_ptr<Device> device = open_device(options);
    const bool swaps = stand_ins && !deterministic && !device->settings().tune_on_first_use;
    return new Host{std::move(device), *torch, swaps ? std::make_unique<StandIns>() : nullptr};
  });
}

// The process must not end while a thread is compiling.
void octile_finish(const Host* host) {
  if (host->stand_ins) host->stand_ins->finish();
}

bool octile_has_fp8(const Host* host) { return host->device->target().has_fp8(); }

bool octile_emulates_fp8(const Host* host) { return host->device->info().emulates_fp8(); }

bool octile_call(const Host* host, void* stream, bool is_capturing, const char* function,
                 const char* names, const std::int64_t* words, std::size_t count,
                 std::int64_t* results, std::size_t capacity) {
  return guarded([&] {
    const Arguments arguments(names, {words, count});
    TorchAllocator allocator(host->torch);
    // Nothing is known of the problems of a user's own function.
    const std::int64_t tokens = std::string_view(function) == "foreign" ? 0 : arguments.tokens();
    const auto borrowed = host->borrow({stream, is_capturing}, allocator, tokens);
    Reply reply;
    find_function(function)(Context(*host->device, *borrowed, allocator), arguments, reply);
    Writer writer(results, capacity);
    for (const Tensor& tensor : reply.tensors)
      tensor ? writer.tensor(tensor, allocator.find(tensor)) : writer.none();
    return true;
  });
}

// Gives the Recording, its reserve's bytes, what its backward pass uses, how many results its
// forward pass has, and then each result of both passes: none, or its DType, extents and strides.
bool octile_record(const Host* host, int buffers, bool is_capturing, const char* function,
                   const char* names, const std::int64_t* words, std::size_t count,
                   std::int64_t* results, std::size_t capacity) {
  return guarded([&] {
    auto owner = std::make_unique<Recording>(
        *host->device, is_capturing, Passes{find_function(function), find_function("backward")},
        Arguments(names, {words, count}), buffers);
    const Recording& recording = *owner;
    Writer writer(results, capacity);
    writer.object(std::move(owner));
    writer.integer(static_cast<std::int64_t>(recording.reserve_bytes()));
    writer.integers(recording.used_by_backward());
    writer.integer(std::ssize(recording.forward().results));
    for (const Tape* tape : {&recording.forward(), &recording.backward()}) {
      for (const Tensor& result : tape->results) {
        std::vector form = {static_cast<std::int64_t>(result.element())};
        form.insert(form.end(), result.extents().begin(), result.extents().end());
        for (int axis = 0; axis < result.rank(); ++axis) form.push_back(result.stride(axis));
        result ? writer.integers(form) : writer.none();
      }
    }
    return true;
  });
}

// `request` has the Host, the Recording, whether to replay its backward pass, the stream, whether
// that is capturing, and then the buffers' addresses. One array costs ctypes the least.
bool octile_replay(const std::int64_t* request) {
  return guarded([&] {
    const auto& host = *std::bit_cast<const Host*>(request[0]);
    const auto& recording = static_cast<const Recording&>(*std::bit_cast<Object*>(request[1]));
    TorchAllocator allocator(host.torch);
    const auto borrowed = host.borrow({std::bit_cast<void*>(request[3]), request[4] != 0},
                                      allocator, recording.tokens());
    const Tape& tape = request[2] != 0 ? recording.backward() : recording.forward();
    tape.replay(Context(*host.device, *borrowed, allocator), request + 5);
    return true;
  });
}

// The same for a kernel of octile.jit, with its Module and the count of its arguments' words.
bool octile_launch(const std::int64_t* request) {
  return guarded([&] {
    const auto& host = *std::bit_cast<const Host*>(request[0]);
    launch_kernel(*borrow_stream(*host.device, {std::bit_cast<void*>(request[3]), request[4] != 0}),
                  *std::bit_cast<const Module*>(request[1]),
                  {request + 5, static_cast<std::size_t>(request[2])});
    return true;
  });
}

void octile_release(Object* object) { delete object; }

const char* octile_failure(int* cause) {
  *cause = static_cast<int>(last_failure.cause);
  return last_failure.message.c_str();
}

}  // extern "C"
}  // namespace octile::python
