#include "octile/runtime/io/dataset.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/support/error.h"

namespace octile::io {
namespace {

// SplitMix64 at position `index`. Saved runs depend on these exact bits.
std::uint64_t random_bits(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// A random permutation of [0, count) that needs no table: a Feistel network on the next even
// power of two, applied until it lands in range.
std::uint64_t permute(std::uint64_t index, std::uint64_t count, std::uint64_t key) {
  constexpr int kRounds = 6;
  const int half = (std::bit_width(count) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  do {
    for (int round = 0; round < kRounds; ++round) {
      const std::uint64_t low = index & mask;
      index =
          (low << half) | ((index >> half) ^ (random_bits(random_bits(key, round), low) & mask));
    }
  } while (index >= count);
  return index;
}

void require_one_window(const Corpus& corpus, int length) {
  require(corpus.size() > length, "{} is too short: it has {} tokens, and one sequence needs {}",
          corpus.name(), corpus.size(), length + 1);
}

}  // namespace

void StrideTask::read(std::int64_t index, std::span<std::int32_t> window) const {
  const std::uint64_t bits = random_bits(random_bits(seed_, 0), index);
  const std::uint64_t phase = bits % kSymbols;
  const std::uint64_t stride = 1 + bits / kSymbols % kLargestStride;
  for (std::size_t i = 0; i < window.size(); ++i) window[i] = (phase + stride * i) % kSymbols;
}

ShuffledWindows::ShuffledWindows(Corpus corpus, int length, int vocabulary, std::uint64_t seed)
    : Dataset(length),
      corpus_(std::move(corpus)),
      vocabulary_(vocabulary),
      seed_(seed),
      // One window fewer than fit, which leaves room for every offset.
      per_epoch_(std::max<std::int64_t>(1, corpus_.size() / length - 1)) {
  require_one_window(corpus_, length);
}

void ShuffledWindows::read(std::int64_t index, std::span<std::int32_t> window) const {
  const std::uint64_t key = random_bits(random_bits(seed_, 1), index / per_epoch_);
  const std::int64_t offset = key % (corpus_.size() - per_epoch_ * length());
  corpus_.read(offset + permute(index % per_epoch_, per_epoch_, key) * length(), window,
               vocabulary_);
}

SequentialWindows::SequentialWindows(Corpus corpus, int length, int vocabulary)
    : FiniteDataset(length), corpus_(std::move(corpus)), vocabulary_(vocabulary) {
  require_one_window(corpus_, length);
}

void SequentialWindows::read(std::int64_t index, std::span<std::int32_t> window) const {
  corpus_.read(index * length(), window, vocabulary_);
}

void Shuffled::read(std::int64_t index, std::span<std::int32_t> window) const {
  const std::int64_t count = windows_->size();
  const std::uint64_t key = random_bits(random_bits(seed_, 2), index / count);
  windows_->read(permute(index % count, count, key), window);
}

std::vector<std::int32_t> read_batch(const Dataset& data, std::int64_t first, int windows) {
  const std::size_t width = data.length() + 1;
  std::vector<std::int32_t> batch(windows * width);
  for (int i = 0; i < windows; ++i)
    data.read(first + i, std::span(batch).subspan(i * width, width));
  return batch;
}

std::int64_t count_scored(std::span<const std::int32_t> batch, int length) {
  std::int64_t count = 0;
  for (; !batch.empty(); batch = batch.subspan(length + 1)) {
    count += std::ranges::count_if(batch.subspan(1, length), [](int id) { return id >= 0; });
  }
  return count;
}

std::int64_t count_unpadded(std::span<const std::int32_t> window) {
  while (window.size() > 1 && window.back() < 0) window = window.first(window.size() - 1);
  return std::ssize(window) - 1;
}

}  // namespace octile::io
