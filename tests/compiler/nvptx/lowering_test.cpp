// What LLVM must not make of a kernel.
#include <gmock/gmock.h>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/nvptx/compile.h"

namespace octile::nvptx {
namespace {

using namespace ir;

TEST(Lowering, ADivisionLeavesALaterTestOfItsDivisorInPlace) {
  Builder k("guarded");
  const Global y = k.output("y", i32, {2});
  const Value count = k.scalar("count", i32);
  k.grid(4);
  y.store({0}, k.program_id(0) % count);
  k.when(count == 0, [&] { y.store({1}, k.constant(987654)); });
  EXPECT_THAT(compile(k.finish(), Target::gpu(90)).ptx, testing::HasSubstr("987654"));
}

}  // namespace
}  // namespace octile::nvptx
