#pragma once

#include <memory>
#include <optional>

#include "octile/compiler/ir/target.h"
#include "octile/compiler/schedule/stream.h"

namespace octile::schedule {

class Sink;

// The warps and the rows of one tensor-core tile.
inline constexpr int kConsumerWarps = 4;
inline constexpr int kConsumerRows = 64;

// The target whose schedule suits products of `operand`: wgmma takes no f32, and
// Blackwell has no wgmma, so those follow the schedules for mma.sync.
Target schedule_target(const Target& target, DType operand);

struct PipelineOptions {
  int consumers = 1;           // logical threads that compute; more than one needs TMA
  bool ping_pong = false;      // they take whole work tiles in turn, and do not share each one
  bool lean_producer = false;  // its few registers go to the consumers
};

// When, within a work tile, a stream's stages are filled.
enum class Cadence : std::uint8_t { once_before, every_step, once_after };

// Pipeline's machinery, which knows a work tile only by its number of steps.
class PipelineCore {
 public:
  struct WorkTiles {
    ir::Value rounds;
    std::function<ir::Value(ir::Value round)> start;  // returns the work tile's steps
  };
  // Runs its argument for each work tile of this consumer.
  using EachWorkTile = std::function<void(const std::function<void()>&)>;
  // The names of release 0.1.
  using Jobs = WorkTiles;
  using EachJob = EachWorkTile;

  PipelineCore(ir::Builder& k, const Target& target, PipelineOptions options);
  ~PipelineCore();

  Stream& stream(const std::string& name, Cadence cadence, int stages, std::vector<Feed> feeds);
  const Sink& sink(const ir::Global& tensor, ir::Shape tile, int tiles_per_step,
                   std::function<ir::Index(ir::Value, ir::Value)> origin);
  void run(const WorkTiles& tiles,
           const std::function<void(ir::Value, const EachWorkTile&)>& consume);

 private:
  struct Entry;

  std::optional<ir::Value> fill_early(const WorkTiles& tiles);
  void produce(const WorkTiles& tiles);
  void store(const WorkTiles& tiles, ir::Value consumer);
  void for_each_shared_tile(const WorkTiles& tiles, ir::Value consumer,
                            const std::function<void()>& work);
  void for_each_own_tile(const WorkTiles& tiles, const std::function<void()>& work);

  ir::Builder& k_;
  bool specialised_;
  PipelineOptions options_;
  std::vector<Entry> entries_;
  std::unique_ptr<Sink> sink_;
};

// A persistent kernel: each program works through `rounds` work tiles, whose tiles arrive by
// streams. With TMA a producer warp runs ahead of the consumers, even into the next work tile.
// Elsewhere there is one consumer, which prefetches for itself. `WorkTile` has a member `steps`, at
// least 1.
template <class WorkTile>
class Pipeline {
 public:
  struct Source {
    ir::Global tensor;
    ir::Shape tile;
    std::function<ir::Index(const WorkTile&, ir::Value step)> origin;
    bool multicast = false;
    int prefetch_distance = 0;             // as in Feed
    int head_start = 0;                    // its name in release 0.1
    std::optional<ir::Value> half_stride;  // as in Feed
    bool may_be_one_row = false;           // as in Feed
  };
  using EachWorkTile = std::function<void(const std::function<void(const WorkTile&)>&)>;
  using EachJob = EachWorkTile;  // its name in release 0.1

  Pipeline(ir::Builder& k, const Target& target, PipelineOptions options)
      : core_(k, target, options) {}

  // A consumer must acquire and release every stage of each of its work tiles.
  Stream& stream(const std::string& name, Cadence cadence, int stages,
                 const std::vector<Source>& sources) {
    std::vector<Feed> feeds;
    feeds.reserve(sources.size());
    for (const Source& source : sources) {
      const auto origin = [this, at = source.origin](ir::Value step) {
        return at(*current_, step);
      };
      feeds.push_back({source.tensor, source.tile, origin, source.multicast,
                       source.prefetch_distance, source.head_start, source.half_stride,
                       source.may_be_one_row});
    }
    return core_.stream(name, cadence, stages, std::move(feeds));
  }

  // Internal to Octile: see sink.h.
  const Sink& sink(
      const ir::Global& tensor, ir::Shape tile, int tiles_per_step,
      std::function<ir::Index(const WorkTile&, ir::Value consumer, ir::Value number)> origin) {
    return core_.sink(tensor, tile, tiles_per_step,
                      [this, at = std::move(origin)](ir::Value consumer, ir::Value number) {
                        return at(*current_, consumer, number);
                      });
  }

  // `consume` is the whole life of one consumer, and calls `each_work_tile` once.
  void run(
      ir::Value rounds, const std::function<WorkTile(ir::Value round)>& locate,
      const std::function<void(ir::Value consumer, const EachWorkTile& each_work_tile)>& consume) {
    const auto start = [&](ir::Value round) { return current_.emplace(locate(round)).steps; };
    core_.run(
        {rounds, start}, [&](ir::Value consumer, const PipelineCore::EachWorkTile& each_work_tile) {
          consume(consumer, [&](const auto& work) { each_work_tile([&] { work(*current_); }); });
        });
  }

 private:
  PipelineCore core_;
  std::optional<WorkTile> current_;  // the one whose code is being written
};

}  // namespace octile::schedule
