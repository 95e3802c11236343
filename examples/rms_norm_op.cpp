// A fused kernel of one's own: RMSNorm with its result cast to FP8. docs/writing-kernels.md
// explains it. check_kernels.cpp runs it from C++, and rms_norm.py on PyTorch's tensors.
#include "rms_norm_op.h"

#include <fmt/core.h>

#include "octile/compiler/ir/functions.h"

using namespace octile;
using namespace octile::ir;

Kernel rms_norm_kernel(int width, DType output, int warps) {
  Builder k("rms_norm", {.warps = warps});
  const Global x = k.input("x", bf16, {dynamic, width});
  const Global gain = k.input("gain", f32, {width});
  const Global y = k.output("y", output, {dynamic, width});
  const Value scale = k.scalar("scale", f32);
  k.grid(x.extent(0));

  const Value row = k.program_id(0);
  const Value v = cast(f32, x.load({row, 0}, {1, width}));
  const Value normed = v * rsqrt(mean(v * v) + 1e-5F) * gain.load({0}, {1, width});
  y.store({row, 0}, cast(output, normed * scale));
  return k.finish();
}

namespace {

struct RmsNorm {
  static constexpr std::string_view kName = "rms_norm";

  int width = 768;
  DType output = e4m3;

  void fields(auto&& f) { f("width", width), f("output", output); }
};

// Best guess first. With OCTILE_AUTOTUNE=1, a GPU times them all and the cache keeps the winner.
std::vector<ops::Candidate> candidates(const RmsNorm& p, const Target& /*target*/) {
  std::vector<ops::Candidate> all;
  for (const int warps : {4, 2, 8}) {
    all.push_back({fmt::format("{}_warps", warps),
                   [=] { return ops::Plan{{rms_norm_kernel(p.width, p.output, warps)}}; }});
  }
  return all;
}

}  // namespace

void rms_norm(const Context& context, const std::vector<Named>& arguments) {
  std::vector<Argument> given;
  given.reserve(arguments.size());
  for (const Named& named : arguments) given.push_back(named.argument);
  const TensorView& y = ops::tensor_argument(given, "y");
  context.run(RmsNorm{static_cast<int>(y.extents[1]), y.element}, arguments);
}
