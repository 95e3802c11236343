#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/row.h"
#include "octile/autotune/parallel.h"
#include "octile/runtime/device/open.h"

namespace octile::bench {

struct KernelRequest {
  DeviceOptions device;
  std::string kind = "gemm";
  std::vector<std::string> shapes;
  std::string list;         // a file of problems to measure instead
  std::string only;         // keeps the rows whose "op shape variant group" contains this
  bool candidates = false;  // times every candidate afresh, and reports each
};

struct KernelListener {
  autotune::Progress compiling;
  std::function<void(const Row&)> row;
  std::function<void(const Json&)> candidate;
};

struct Results {
  std::string device;  // its name, path and driver
  std::vector<Row> rows;
};

// Measures in worker processes, so that a candidate or a shape that fails stops none of the others.
// Call it before this process has started a thread or opened a device.
Results measure_kernels(const KernelRequest& request, const KernelListener& listener);

std::string describe(const Device& device);

}  // namespace octile::bench
