#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "octile/autotune/fingerprint.h"
#include "octile/ops/checksum.h"
#include "octile/runtime/tensor/context.h"

namespace octile {

// Stand-ins for a call's arguments, with the same shapes and strides. Floats are random, but a lone
// one is 1; integers are typical. Where one copy of them all would stay in the L2 cache, there are
// enough copies to defeat it.
class Scratch {
 public:
  // Dense contents for i32 tensors, by name, in place of autotune::typical_integers.
  using Integers = std::map<std::string, std::vector<std::int32_t>>;

  Scratch(const Context& context, const autotune::Call& call, const Integers& integers = {});

  [[nodiscard]] int copies() const { return copies_; }
  // `run` is taken modulo the number of copies.
  [[nodiscard]] std::vector<Named> arguments(int run) const;
  [[nodiscard]] Tensor tensor(std::string_view name, int run = 0) const;

  // Gives the tensors that `plan` writes their first contents again, in the first copy.
  void restore(const ops::Plan& plan) const;
  // Restores them, calls `work` and takes their checksums.
  [[nodiscard]] autotune::Fingerprint result(const ops::Plan& plan,
                                             const std::function<void()>& work) const;

 private:
  struct Buffer {
    std::string name;
    ir::TensorView layout;
    ops::FillNoise noise;
    int seed;
    std::vector<std::int32_t> integers;
    Tensor memory;  // the copies one after another, each a whole number of rows

    [[nodiscard]] Tensor rows_of(int copy, int copies) const;
  };

  void fill(const Buffer& buffer, int copies) const;
  [[nodiscard]] autotune::Checksum checksum(const Buffer& buffer) const;

  Context context_;
  int copies_;
  std::vector<Buffer> buffers_;
  std::vector<autotune::Call::Argument> scalars_;
};

// Whether one of the plan's kernels may write to the tensor called `name`.
bool writes(const ops::Plan& plan, std::string_view name);

// The bytes that the plan must move for this argument: twice its size if it is read and written.
std::size_t traffic_bytes(const ops::Plan& plan, const ir::Argument& argument);

// What the elements of the tensor arguments take, padding aside.
std::size_t tensor_bytes(const autotune::Call& call);

// The problems that a Scratch for `call` runs, so that they can be compiled along with others.
std::vector<autotune::AnyProblem> scratch_problems(const autotune::Call& call);

}  // namespace octile
