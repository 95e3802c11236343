#pragma once

#include <optional>

#include "bench/peer.h"

namespace octile::bench {

// cuSPARSELt 0.6 or later, opened at run time, on `a`, `b` and `b_positions` in `scratch`: the
// fastest of all its algorithms, with the result in either orientation. None, after a notice, if
// the library is not installed or has no algorithm for them.
std::optional<Peer> cusparse_peer(const Context& context, const Scratch& scratch);

}  // namespace octile::bench
