#pragma once

#include <memory>
#include <optional>

#include "octile/compiler/ir/target.h"
#include "octile/compiler/schedule/stream.h"

namespace octile::schedule {

// The warps and the rows of one tensor-core tile.
inline constexpr int kConsumerWarps = 4;
inline constexpr int kConsumerRows = 64;

// The target whose schedule suits products of `operand`: wgmma takes no f32, so there Hopper
// follows Ampere.
Target schedule_target(const Target& target, DType operand);

struct PipelineOptions {
  int consumers = 1;           // logical threads that compute; more than one needs Hopper
  bool ping_pong = false;      // they take whole jobs in turn, and do not share each one
  bool lean_producer = false;  // its few registers go to the consumers
};

// When, within a job, a stream's stages are filled.
enum class Cadence : std::uint8_t { once_before, every_step, once_after };

// Pipeline's machinery, which knows a job only by its number of steps.
class PipelineCore {
 public:
  struct Jobs {
    ir::Value rounds;
    std::function<ir::Value(ir::Value round)> start;  // returns the job's steps
  };
  // Runs its argument for each job of this consumer.
  using EachJob = std::function<void(const std::function<void()>&)>;

  PipelineCore(ir::Builder& k, const Target& target, PipelineOptions options);
  ~PipelineCore();

  Stream& stream(const std::string& name, Cadence cadence, int stages, std::vector<Feed> feeds);
  void run(const Jobs& jobs, const std::function<void(ir::Value, const EachJob&)>& consume);

 private:
  struct Entry;

  void produce(const Jobs& jobs);
  void for_each_shared_job(const Jobs& jobs, ir::Value consumer, const std::function<void()>& work);
  void for_each_own_job(const Jobs& jobs, const std::function<void()>& work);

  ir::Builder& k_;
  bool specialised_;
  PipelineOptions options_;
  std::vector<Entry> entries_;
};

// A persistent kernel: each program works through `rounds` jobs, whose tiles arrive by streams.
// On Hopper a producer warp runs ahead of the consumers, even into the next job. Elsewhere there is
// one consumer, which prefetches for itself. `Job` has a member `steps`, at least 1.
template <class Job>
class Pipeline {
 public:
  struct Source {
    ir::Global tensor;
    ir::Shape tile;
    std::function<ir::Index(const Job&, ir::Value step)> origin;
    bool multicast = false;
    int head_start = 0;
  };
  using EachJob = std::function<void(const std::function<void(const Job&)>&)>;

  Pipeline(ir::Builder& k, const Target& target, PipelineOptions options)
      : core_(k, target, options) {}

  // A consumer must acquire and release every stage of each of its jobs.
  Stream& stream(const std::string& name, Cadence cadence, int stages,
                 const std::vector<Source>& sources) {
    std::vector<Feed> feeds;
    feeds.reserve(sources.size());
    for (const Source& source : sources) {
      const auto origin = [this, at = source.origin](ir::Value step) { return at(*job_, step); };
      feeds.push_back({source.tensor, source.tile, origin, source.multicast, source.head_start});
    }
    return core_.stream(name, cadence, stages, std::move(feeds));
  }

  // `consume` is the whole life of one consumer, and calls `each_job` once.
  void run(ir::Value rounds, const std::function<Job(ir::Value round)>& locate,
           const std::function<void(ir::Value consumer, const EachJob& each_job)>& consume) {
    const auto start = [&](ir::Value round) { return job_.emplace(locate(round)).steps; };
    core_.run({rounds, start}, [&](ir::Value consumer, const PipelineCore::EachJob& each_job) {
      consume(consumer, [&](const auto& work) { each_job([&] { work(*job_); }); });
    });
  }

 private:
  PipelineCore core_;
  std::optional<Job> job_;  // the one whose code is being written
};

}  // namespace octile::schedule
