// Seeded random kernels verify and lower for every target, and NVIDIA's assembler takes the PTX.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <future>

#include "octile/compiler/ir/printer.h"
#include "octile/compiler/nvptx/compile.h"
#include "tests/support/random_kernel.h"
#include "tests/support/scratch_folder.h"

namespace octile {
namespace {

bool succeeds(std::string_view command) {
  const std::string line = fmt::format("PATH=\"$PATH:/usr/local/cuda/bin\"; {}", command);
  return std::system(line.c_str()) == 0;  // NOLINT(bugprone-command-processor)
}

// Returns false where no ptxas knows the card.
bool lower_and_assemble(int seed, int capability) {
  const Target target = Target::gpu(capability);
  const ir::Kernel kernel = random_kernel(seed, target)->k.finish();
  // A card with no path of its own is given an older one's PTX.
  const std::string card =
      fmt::format("sm_{}{}", capability, target.is_architecture_specific() ? "a" : "");
  SCOPED_TRACE(fmt::format("seed {} for {} is\n{}", seed, card, ir::print(kernel)));
  const ScratchFolder folder;
  EXPECT_NO_THROW(folder.write("kernel.ptx", nvptx::compile(kernel, target).ptx));

  if (!succeeds(fmt::format("ptxas --help 2>&1 | grep -qw {}", card))) return false;
  EXPECT_TRUE(succeeds(fmt::format("cd '{}' && ptxas -arch={} kernel.ptx", folder.path(), card)));
  return true;
}

class RandomKernelsOnEveryTarget : public testing::TestWithParam<int> {};

TEST_P(RandomKernelsOnEveryTarget, LowerAndAssemble) {
  std::vector<std::future<bool>> targets;
  for (const int capability : {75, 80, 86, 89, 90, 100}) {
    targets.push_back(std::async(std::launch::async, lower_and_assemble, GetParam(), capability));
  }
  int unassembled = 0;
  for (std::future<bool>& assembled : targets) unassembled += assembled.get() ? 0 : 1;
  if (unassembled > 0) GTEST_SKIP() << "lowered, but " << unassembled << " targets have no ptxas";
}

INSTANTIATE_TEST_SUITE_P(, RandomKernelsOnEveryTarget, testing::ValuesIn(random_kernel_seeds()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace octile
