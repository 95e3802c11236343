#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"

namespace octile::ir {

// The start of a sound kernel, for a test to break.
struct Draft {
  explicit Draft(KernelOptions options = {}) : k("draft", options) {}

  Value tile(DType element, int rows, int columns) { return k.full({element, {rows, columns}}, 0); }
  SharedTile stage(DType element, int rows, int columns) {
    return k.shared("s" + std::to_string(buffers++), {element, {rows, columns}})[0];
  }
  Variable sums(int rows, int columns) { return k.undefined_variable({f32, {rows, columns}}); }
  void role(RoleOptions options, const std::function<void()>& body = [] {}) {
    k.role("worker", options, [&](Value) { body(); });
  }

  Builder k;
  Global x = k.input("x", f32, {dynamic, dynamic});
  Global y = k.output("y", f32, {dynamic, dynamic});
  BarrierSlot barrier() { return k.barriers("b", 1, 1)[0]; }
  int buffers = 0;
};

struct BrokenKernel {
  std::string message;
  std::function<void(Draft&)> write;
  KernelOptions options = {};
};

// Each must be rejected, by `use` or before, with its message and a line of the tests.
inline void expect_rejected(
    const std::vector<BrokenKernel>& kernels,
    const std::function<void(const Kernel&)>& use = [](const Kernel&) {}) {
  for (const BrokenKernel& broken : kernels) {
    const auto attempt = [&] {
      Draft draft(broken.options);
      broken.write(draft);
      use(draft.k.finish());
    };
    EXPECT_THAT(attempt,
                testing::ThrowsMessage<InputError>(testing::AllOf(
                    testing::ContainsRegex("^([a-z_]+_test.cpp|broken_kernels.h):[0-9]+: "),
                    testing::HasSubstr(broken.message))));
  }
}

}  // namespace octile::ir
