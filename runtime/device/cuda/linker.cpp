#include "octile/runtime/device/cuda/linker.h"

#include <vector>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"

namespace octile::cuda {
namespace {

// The assembler goes on when it cannot keep a schedule, and says so only in its log.
void report_performance_loss(const std::string& kernel_name, std::string_view log) {
  const std::size_t start = log.find("Potential Performance Loss");
  if (start == std::string_view::npos) return;
  print_notice(fmt::format("the driver on kernel {}: {}", kernel_name,
                           log.substr(start, log.find('\n', start) - start)));
}

}  // namespace

std::string link(const std::shared_ptr<const Card>& card, const std::string& kernel_name,
                 std::string ptx, bool hopper_only) {
  constexpr std::size_t kLogBytes = 4096;
  std::array<char, kLogBytes + 1> errors{}, remarks{};
  const auto by_value = [](std::uintptr_t number) { return reinterpret_cast<void*>(number); };
  std::vector<int> options = {kJitErrorLog, kJitErrorLogBytes, kJitInfoLog, kJitInfoLogBytes};
  std::vector<void*> values = {errors.data(), by_value(kLogBytes), remarks.data(),
                               by_value(kLogBytes)};
  if (hopper_only) {
    options.push_back(kJitTarget);
    values.push_back(by_value(kJitTarget90a));
  }

  Owned<LinkHandle, &Api::cuLinkDestroy> linker(card);
  const Driver& driver = linker.driver();
  const auto check = [&](Result result) {
    if (result == kSuccess) return;
    throw Error(fmt::format("the driver cannot assemble the kernel {}: {}: {}", kernel_name,
                            driver.explain(result), errors.data()));
  };
  check(driver.cuLinkCreate(options.size(), options.data(), values.data(), linker.out()));
  check(driver.cuLinkAddData(linker.get(), kJitInputPtx, ptx.data(), ptx.size() + 1,
                             kernel_name.c_str(), 0, nullptr, nullptr));
  void* cubin = nullptr;
  std::size_t bytes = 0;
  check(driver.cuLinkComplete(linker.get(), &cubin, &bytes));
  report_performance_loss(kernel_name, remarks.data());
  return {static_cast<const char*>(cubin), bytes};
}

}  // namespace octile::cuda
