#include "octile/compiler/interpreter/atomics.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>

#include "octile/compiler/interpreter/scalar_math.h"
#include "octile/compiler/interpreter/tile.h"

namespace octile::interpreter {
namespace {

using ir::Combiner;

// Floats are ordered by their bits, so that each NaN has a place.
template <class T>
auto rank_of(T value) {
  if constexpr (std::floating_point<T>) {
    const std::uint32_t bits = bits_of(value);
    return (bits & kF32Sign) != 0 ? ~bits : bits | kF32Sign;
  } else {
    return value;
  }
}

template <class T>
T combined(Combiner combiner, T old, T term) {
  using enum Combiner;
  if (combiner == add) return scalar::add(old, term);
  if (combiner == min) return rank_of(term) < rank_of(old) ? term : old;
  if (combiner == max) return rank_of(term) > rank_of(old) ? term : old;
  if constexpr (std::integral<T>) {
    if (combiner == bit_and) return old & term;
    if (combiner == bit_or) return old | term;
    if (combiner == bit_xor) return old ^ term;
  }
  return term;
}

// Returns the old contents.
template <class Stored, class Change>
Stored replace(std::byte* element, Change change) {
  const std::atomic_ref cell(*reinterpret_cast<Stored*>(element));
  Stored old = cell.load(std::memory_order_relaxed);
  while (!cell.compare_exchange_weak(old, change(old), std::memory_order_relaxed)) {
  }
  return old;
}

}  // namespace

void update_atomically(Combiner combiner, DType type, std::byte* element, AtomicLanes lanes) {
  if (combiner == Combiner::amax) return update_atomically(Combiner::max, i32, element, lanes);
  const auto report = [&](auto old) {
    if (lanes.old != nullptr) std::memcpy(lanes.old, &old, sizeof(old));
  };
  if (is_narrow_float(type)) {
    const float term = *reinterpret_cast<const float*>(lanes.term);
    return with_format(type, [&]<class Format>(Format) {
      using Code = Format::Code;
      report(Format::decode(replace<Code>(element, [&](Code old) {
        return Format::pack(Format::round(Format::decode(old) + term));
      })));
    });
  }
  with_lane(type, [&]<class T>(T) {
    const T term = *reinterpret_cast<const T*>(lanes.term);
    report(replace<T>(element, [&](T old) {
      const auto bytes = std::as_bytes(std::span(&old, 1));
      const bool differs =
          lanes.expected != nullptr && !std::equal(bytes.begin(), bytes.end(), lanes.expected);
      return differs ? old : combined(combiner, old, term);
    }));
  });
}

}  // namespace octile::interpreter
