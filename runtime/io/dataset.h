#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "octile/runtime/io/corpus.h"

namespace octile::io {

// Numbered windows of length + 1 tokens. A window depends on its number alone, so a position in
// the data is one integer. A token that is read but not scored is given as ~id, which is negative.
class Dataset {
 public:
  explicit Dataset(int length) : length_(length) {}
  virtual ~Dataset() = default;

  [[nodiscard]] int length() const { return length_; }
  virtual void read(std::int64_t index, std::span<std::int32_t> window) const = 0;

 private:
  int length_;
};

class FiniteDataset : public Dataset {
 public:
  using Dataset::Dataset;

  [[nodiscard]] virtual std::int64_t size() const = 0;
};

// Endless. Token i is (phase + stride * i) mod 96, for a random phase and a stride from 1 to 6.
class StrideTask final : public Dataset {
 public:
  static constexpr int kSymbols = 96, kLargestStride = 6;

  StrideTask(int length, std::uint64_t seed) : Dataset(length), seed_(seed) {}
  void read(std::int64_t index, std::span<std::int32_t> window) const override;

 private:
  std::uint64_t seed_;
};

// Endless. Each epoch cuts the corpus into windows from a new offset, and takes each once, in a
// new order.
class ShuffledWindows final : public Dataset {
 public:
  ShuffledWindows(Corpus corpus, int length, int vocabulary, std::uint64_t seed);
  void read(std::int64_t index, std::span<std::int32_t> window) const override;

 private:
  Corpus corpus_;
  int vocabulary_;
  std::uint64_t seed_;
  std::int64_t per_epoch_;
};

// Every whole window, in order. Neighbours share one token, so each is predicted once.
class SequentialWindows final : public FiniteDataset {
 public:
  SequentialWindows(Corpus corpus, int length, int vocabulary);

  [[nodiscard]] std::int64_t size() const override { return (corpus_.size() - 1) / length(); }
  void read(std::int64_t index, std::span<std::int32_t> window) const override;

 private:
  Corpus corpus_;
  int vocabulary_;
};

// Endless. Each epoch takes every window of another dataset once, in a new order.
class Shuffled final : public Dataset {
 public:
  Shuffled(std::shared_ptr<const FiniteDataset> windows, std::uint64_t seed)
      : Dataset(windows->length()), windows_(std::move(windows)), seed_(seed) {}
  void read(std::int64_t index, std::span<std::int32_t> window) const override;

 private:
  std::shared_ptr<const FiniteDataset> windows_;
  std::uint64_t seed_;
};

// Row-major [windows, length + 1].
std::vector<std::int32_t> read_batch(const Dataset& data, std::int64_t first, int windows);
// How many of such a batch's targets are scored.
std::int64_t count_scored(std::span<const std::int32_t> batch, int length);
// How many of a window's inputs come before its last scored target. The rest are padding.
std::int64_t count_unpadded(std::span<const std::int32_t> window);

}  // namespace octile::io
