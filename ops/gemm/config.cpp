#include "octile/ops/gemm/config.h"

#include <fmt/core.h>

#include <array>

namespace octile::ops::gemm {

std::string Config::name() const {
  constexpr std::array<std::string_view, 3> kMulticast = {"", "-multicast_a", "-multicast_b"};
  const std::string_view chunk_width =
      narrow_chunk ? "narrow" : (chunk.columns == kWideChunk ? "wide" : "");
  return fmt::format(
      "{}{}x{}x{}-{}{}-stages{}-staged{}{}{}{}{}{}", swap.is_needed ? "swapped-" : "", tile.rows,
      tile.columns, tile_k, ping_pong ? "pingpong" : "consumers", consumers, stages, staged_chunks,
      chunk_width, shared_side ? "-shared_side" : "", kMulticast[static_cast<int>(multicast)],
      splits > 1 ? fmt::format("-split{}", splits) : "",
      block_scaled_mma ? "-block_scaled_mma" : "");
}

}  // namespace octile::ops::gemm
