// The C interface that Python opens with ctypes. It knows nothing of Python's ABI or of PyTorch's,
// so one build serves every version of both.
#include <algorithm>
#include <map>
#include <string>

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/foreign_stream.h"
#include "octile/runtime/device/open.h"
#include "python/native/arguments.h"

namespace octile::python {
namespace {

using Allocate = void* (*)(std::size_t bytes);  // null if it fails
using Free = void (*)(void* block);

// A device whose memory comes from Python.
class Host final : public Allocator {
 public:
  Host(const char* name, Allocate allocate, Free free)
      : device_(open_device({.device = name, .quiet = true})), allocate_(allocate), free_(free) {}

  [[nodiscard]] Device& device() const { return *device_; }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    // Python tells blocks apart by their addresses, so even an empty one needs its own.
    void* block = allocate_(std::max<std::size_t>(bytes, 1));
    if (block == nullptr) throw Error(fmt::format("cannot allocate {} bytes", bytes));
    return {block, free_};
  }

 private:
  std::unique_ptr<Device> device_;
  Allocate allocate_;
  Free free_;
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

struct Failure {
  std::string message;
  bool is_bad_input = false;
};
thread_local Failure last_failure;

// No exception may reach Python's frames.
template <class Work>
auto or_null(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const InputError& error) {
    last_failure = {error.what(), true};
  } catch (const std::exception& error) {
    last_failure = {error.what(), false};
  }
  return nullptr;
}

}  // namespace

// Those that return a pointer return null if they fail, and octile_failure() then says why.
extern "C" {

// Devices stay open, since tensors may use them until the process ends.
Host* octile_open(const char* name, Allocate allocate, Free free) {
  return or_null([&] { return new Host(name, allocate, free); });
}

bool octile_has_fp8(const Host* host) { return host->device().target().has_fp8(); }

// Writes the results to `results`. They are valid until what this returns is released.
Object* octile_call(Host* host, void* stream, bool is_capturing, const char* function,
                    const char* names, const std::int64_t* words, std::size_t count,
                    std::int64_t* results, std::size_t capacity) {
  return or_null([&] {
    const std::unique_ptr<Stream> borrowed = borrow_stream(host->device(), {stream, is_capturing});
    auto reply = std::make_unique<Reply>();
    find_function(function)(Context(host->device(), *borrowed, *host),
                            Arguments(names, {words, count}), *reply);
    invariant(reply->words().size() <= capacity, "a function has too many results for Python");
    std::ranges::copy(reply->words(), results);
    return reply.release();
  });
}

void octile_release(Object* object) { delete object; }

const char* octile_failure(bool* is_bad_input) {
  *is_bad_input = last_failure.is_bad_input;
  return last_failure.message.c_str();
}

}  // extern "C"
}  // namespace octile::python
