// The C interface that Python opens with ctypes. It links neither Python nor PyTorch, so one build
// serves every version of both.
#include <algorithm>
#include <map>
#include <string>

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/foreign_stream.h"
#include "octile/runtime/device/open.h"
#include "python/native/arguments.h"

namespace octile::python {
namespace {

struct Host {
  std::unique_ptr<Device> device;
  Torch torch;
};

Function find_function(std::string_view name) {
  static const auto functions = [] {
    std::map<std::string_view, Function> all;
    for (const Functions& some : {layer_functions(), op_functions(), permutation_functions()}) {
      all.insert(some.begin(), some.end());
    }
    return all;
  }();
  return functions.at(name);
}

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

// The two that can fail then return zero, and octile_failure() says why.
extern "C" {

// Devices stay open until the process ends.
Host* octile_open(const char* name, const Torch* torch) {
  return guarded([&] { return new Host{open_device({.device = name, .quiet = true}), *torch}; });
}

bool octile_has_fp8(const Host* host) { return host->device->target().has_fp8(); }

// Returns how many words it has written to `results`.
std::size_t octile_call(const Host* host, void* stream, bool is_capturing, const char* function,
                        const char* names, const std::int64_t* words, std::size_t count,
                        std::int64_t* results, std::size_t capacity) {
  return guarded([&] {
    const std::unique_ptr<Stream> borrowed = borrow_stream(*host->device, {stream, is_capturing});
    TorchAllocator allocator(host->torch);
    Reply reply(allocator);
    find_function(function)(Context(*host->device, *borrowed, allocator),
                            Arguments(names, {words, count}), reply);
    invariant(reply.words().size() <= capacity, "a function has too many results for Python");
    std::ranges::copy(reply.words(), results);
    return reply.words().size();
  });
}

void octile_release(Object* object) { delete object; }

const char* octile_failure(int* cause) {
  *cause = static_cast<int>(last_failure.cause);
  return last_failure.message.c_str();
}

}  // extern "C"
}  // namespace octile::python
