#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "octile/ops/mx/format.h"
#include "octile/runtime/models/hub_tensors.h"

namespace octile::models {

// An MXFP4 or NVFP4 matrix in the host's memory, as files hold it. Its rows have whole blocks.
struct Fp4Matrix {
  MxFormat format;
  Extents extents;
  std::vector<std::byte> packed;  // two codes to a byte, the even column's in the low bits
  std::vector<std::byte> scales;
  // What each row is divided by. It is the tensor's scale, so it varies only if several are joined.
  std::vector<float> divisors;

  // Rounds to nearest.
  static Fp4Matrix of(const Context& context, const HostTensor& wide, const MxFormat& format);
  // The E2M1 value that is nearest to `x`.
  static float nearest_element(float x);

  // These have an entry for each element. An element stands for itself times its scale.
  [[nodiscard]] std::vector<std::byte> codes() const;
  [[nodiscard]] std::vector<float> elements() const;
  [[nodiscard]] std::vector<float> element_scales() const;
  void set_elements(const std::vector<float>& elements);
  // In f32.
  [[nodiscard]] HostTensor widened() const;

  [[nodiscard]] Fp4Matrix rows(std::int64_t first, std::int64_t count) const;
  void append(const Fp4Matrix& below);
};

// One that is fetched only when it is needed.
struct Fp4Weight {
  MxFormat format;
  Extents extents;
  std::function<std::shared_ptr<const Fp4Matrix>()> read;

  static Fp4Weight holding(Fp4Matrix matrix);
  // From the tensors of a file. The scales' type tells the format. Rejects any that do not fit.
  static Fp4Weight stored(const HubTensor& packed, const HubTensor& scales,
                          const std::optional<HubTensor>& global_scale);

  [[nodiscard]] Weight widened() const;
  [[nodiscard]] Fp4Weight rows(std::int64_t first, std::int64_t count) const;
  // Those tensors, by what follows the weight's name in theirs.
  [[nodiscard]] Weights tensors() const;
};

// By Linear.
using Fp4Weights = std::map<std::string, Fp4Weight>;

// Those suffixes, which are compressed-tensors'.
inline constexpr const char *kPackedSuffix = "_packed", *kBlockScaleSuffix = "_scale",
                            *kGlobalScaleSuffix = "_global_scale";

}  // namespace octile::models
