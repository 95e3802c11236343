// The compiler against the interpreter, on seeded random kernels.
#include "octile/compiler/ir/printer.h"
#include "tests/support/device_fixture.h"
#include "tests/support/random_kernel.h"

namespace octile {
namespace {

class RandomKernels : public DeviceTest, public testing::WithParamInterface<int> {};

TEST_P(RandomKernels, AgreeWithTheInterpreter) {
  const std::unique_ptr<Trial> trial = random_kernel(GetParam(), target());
  EXPECT_NO_THROW(trial->run(context()));
  EXPECT_FALSE(HasFailure()) << "seed " << GetParam() << " is\n" << ir::print(trial->kernel());
}

INSTANTIATE_TEST_SUITE_P(, RandomKernels, testing::ValuesIn(random_kernel_seeds()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace octile
