#include "octile/compiler/schedule/pipeline.h"

#include <algorithm>
#include <numeric>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/prefetcher.h"
#include "octile/compiler/schedule/ring.h"
#include "octile/compiler/schedule/sink.h"
#include "octile/compiler/support/error.h"

namespace octile::schedule {

using namespace ir;

namespace {

struct RegisterSplit {
  int producer, consumer;
};

// A lone consumer already has all that a thread can address.
RegisterSplit split_registers(const PipelineOptions& options) {
  if (options.consumers == 1) return {0, 0};
  if (options.consumers == 3) return {32, 160};
  return options.lean_producer ? RegisterSplit{24, 240} : RegisterSplit{40, 232};
}

}  // namespace

Target schedule_target(const Target& target, DType operand) {
  if (!target.has(Feature::tma) || (target.has(Feature::wgmma) && operand != f32)) return target;
  return {operand == f32 ? 80 : 89, target.multiprocessors, target.shared_bytes};
}

struct PipelineCore::Entry {
  Cadence cadence;
  std::unique_ptr<Ring> ring;
  std::unique_ptr<Prefetcher> prefetcher;
};

PipelineCore::PipelineCore(Builder& k, const Target& target, PipelineOptions options)
    : k_(k), specialised_(target.has(Feature::tma)), options_(options) {
  const int most = specialised_ ? 3 : 1;
  require(options.consumers >= 1 && options.consumers <= most,
          "a pipeline for {} has 1 to {} consumers, not {}", target.name(), most,
          options.consumers);
}

PipelineCore::~PipelineCore() = default;

Stream& PipelineCore::stream(const std::string& name, Cadence cadence, int stages,
                             std::vector<Feed> feeds) {
  Entry& entry = entries_.emplace_back(Entry{cadence});
  const bool is_once = cadence != Cadence::every_step;
  if (!specialised_) {
    entry.prefetcher = std::make_unique<Prefetcher>(
        k_, StageBuffers(k_, name, is_once ? 1 : stages, std::move(feeds)));
    return *entry.prefetcher;
  }
  // A parity tells only two laps apart, so consumers that run unordered cannot share a barrier.
  const int slots = is_once && options_.ping_pong ? std::lcm(stages, options_.consumers) : stages;
  entry.ring = std::make_unique<Ring>(k_, name, StageBuffers(k_, name, stages, std::move(feeds)),
                                      options_.ping_pong ? 1 : options_.consumers, slots);
  return *entry.ring;
}

const Sink& PipelineCore::sink(const Global& tensor, Shape tile, int tiles_per_step,
                               Sink::Origin origin) {
  require(specialised_ && !options_.ping_pong && !sink_,
          "a pipeline may have one sink, if it has TMA and its consumers share each work tile");
  sink_ = std::make_unique<Sink>(k_, tensor, tile, tiles_per_step, std::move(origin),
                                 options_.consumers);
  return *sink_;
}

void PipelineCore::run(const WorkTiles& tiles,
                       const std::function<void(Value, const EachWorkTile&)>& consume) {
  if (!specialised_) {
    consume(k_.constant(0), [&](const auto& work) { for_each_own_tile(tiles, work); });
    return;
  }
  const RegisterSplit registers = split_registers(options_);
  k_.role(
      "consumer", {kConsumerWarps, options_.consumers, registers.consumer}, [&](Value consumer) {
        if (sink_) sink_->enter(consumer);
        consume(consumer, [&](const auto& work) { for_each_shared_tile(tiles, consumer, work); });
      });
  // Store warps take the idle places in the producer's warpgroup, which share its registers.
  const int warps = sink_ ? 1 + options_.consumers : 1;
  k_.role("producer", {.warps = 1, .copies = warps, .registers = registers.producer},
          [&](Value warp) {
            if (!sink_) return produce(tiles);
            k_.when(warp == 0, [&] { produce(tiles); }, [&] { store(tiles, warp - 1); });
          });
}

void PipelineCore::store(const WorkTiles& tiles, Value consumer) {
  sink_->enter(consumer);
  k_.loop(0, tiles.rounds, 1, [&](Value round) { sink_->send(tiles.start(round)); });
}

// Returns how many steps of the first work tile have been filled, if any can be.
std::optional<Value> PipelineCore::fill_early(const WorkTiles& tiles) {
  if (std::ranges::count(entries_, Cadence::every_step, &Entry::cadence) != 1) return {};
  Ring& ring = *std::ranges::find(entries_, Cadence::every_step, &Entry::cadence)->ring;
  if (!ring.has_invariant_feed()) return {};
  return ring.fill_early(select(tiles.rounds > 0, tiles.start(k_.constant(0)), 0));
}

void PipelineCore::produce(const WorkTiles& tiles) {
  const auto fill = [&](Cadence cadence, Value step, Value steps) {
    for (const Entry& entry : entries_) {
      if (entry.cadence == cadence) entry.ring->fill(step, steps);
    }
  };
  for (const Entry& entry : entries_) {
    entry.ring->enter();
    if (entry.ring->prefetch_distance() > 0)
      entry.ring->start_prefetching(tiles.start(k_.constant(0)));
  }
  const std::optional<Value> filled = fill_early(tiles);
  k_.loop(0, tiles.rounds, 1, [&](Value round) {
    const Value steps = tiles.start(round);
    fill(Cadence::once_before, k_.constant(0), k_.constant(1));
    k_.loop(filled ? select(round == 0, *filled, 0) : k_.constant(0), steps, 1,
            [&](Value step) { fill(Cadence::every_step, step, steps); });
    fill(Cadence::once_after, k_.constant(0), k_.constant(1));
  });
}

void PipelineCore::for_each_shared_tile(const WorkTiles& tiles, Value consumer,
                                        const std::function<void()>& work) {
  for (const Entry& entry : entries_) entry.ring->enter();
  k_.loop(0, tiles.rounds, 1, [&](Value round) {
    const Value steps = tiles.start(round);
    if (!options_.ping_pong) return work();
    k_.when(round % options_.consumers == consumer, work, [&] {
      for (const Entry& entry : entries_) {
        entry.ring->skip(entry.cadence == Cadence::every_step ? steps : k_.constant(1));
      }
    });
  });
}

void PipelineCore::for_each_own_tile(const WorkTiles& tiles, const std::function<void()>& work) {
  const bool alone = std::ranges::count(entries_, Cadence::every_step, &Entry::cadence) == 1;
  k_.loop(0, tiles.rounds, 1, [&](Value round) {
    const Value steps = tiles.start(round);
    for (const Entry& entry : entries_) {
      entry.prefetcher->open(entry.cadence == Cadence::every_step ? steps : k_.constant(1), alone);
    }
    work();
  });
}

}  // namespace octile::schedule
