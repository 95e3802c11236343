#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "octile/autotune/problem.h"
#include "octile/ops/plan.h"
#include "octile/runtime/device/device.h"
#include "octile/runtime/tensor/allocator.h"
#include "octile/runtime/tensor/tensor.h"

namespace octile {

// An op's argument. An undefined tensor counts as not given.
struct Named {
  Named(std::string_view name, const Tensor& tensor) : argument{name, tensor.view()} {}
  Named(std::string_view name, std::integral auto value)
      : argument{name, static_cast<std::int64_t>(value)} {}
  Named(std::string_view name, std::floating_point auto value)
      : argument{name, static_cast<float>(value)} {}
  explicit Named(const ir::Argument& argument) : argument(argument) {}

  ir::Argument argument;
};

// Where one thread's work runs, which functions on tensors take first. The caller owns the parts.
class Context {
 public:
  Context(Device& device, Stream& stream, Allocator& allocator);

  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] Stream& stream() const { return *stream_; }
  [[nodiscard]] Allocator& allocator() const { return *allocator_; }
  [[nodiscard]] const Target& target() const { return device_->target(); }

  // Each row is padded to a multiple of 16 bytes, as TMA and vector accesses need.
  [[nodiscard]] Tensor empty(DType element, const std::vector<std::int64_t>& extents) const;
  [[nodiscard]] Tensor zeros(DType element, const std::vector<std::int64_t>& extents) const;

  // The host side is dense, in the tensor's own element type.
  void upload(const Tensor& to, std::span<const std::byte> from) const;
  void download(std::span<std::byte> to, const Tensor& from) const;
  // The same, converting between floats and any float type, or between i32s.
  void write(const Tensor& to, const std::vector<float>& values) const;
  void write(const Tensor& to, const std::vector<std::int32_t>& values) const;
  [[nodiscard]] std::vector<float> read_floats(const Tensor& from) const;
  [[nodiscard]] std::vector<std::int32_t> read_integers(const Tensor& from) const;

  // Picks a candidate, compiles it if need be, allocates its workspaces and launches it.
  template <ops::Problem P>
  void run(const P& problem, const std::vector<Named>& arguments) const {
    const std::string key = autotune::lookup_key(problem);
    const std::shared_ptr<const Routine> known = device_->find_routine(key);
    run(*(known ? known : choose(key, problem, arguments)), arguments);
  }

  // Runs one particular plan, or a kernel of the caller's own.
  void run(const ops::Plan& plan, const std::vector<Named>& arguments) const;
  void run(const ir::Kernel& kernel, const std::vector<Named>& arguments) const;
  void run(const Routine& routine, const std::vector<Named>& arguments) const;

 private:
  [[nodiscard]] std::shared_ptr<const Routine> choose(const std::string& key,
                                                      const autotune::AnyProblem& problem,
                                                      const std::vector<Named>& arguments) const;

  Device* device_;
  Stream* stream_;
  Allocator* allocator_;
};

}  // namespace octile
