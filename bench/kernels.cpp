#include "bench/kernels.h"

#include <algorithm>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "bench/measure.h"
#include "bench/worker.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"

// A worker's messages are [tag, contents]:
//   device     its description, and whether it is a GPU
//   compiling  done and total
//   case       the row that it starts on, unmeasured
//   running    "op candidate" before that first runs, and "" after the last
//   candidate, row
//   done; or else rejected, failed or faulted, with the cause
namespace octile::bench {
namespace {

// The candidates that have cost a worker, and how.
using Culprits = std::map<std::string, std::string>;

std::vector<Case> cases_for(const KernelRequest& request, const Device& device) {
  std::vector<Case> cases =
      request.list.empty()
          ? make_cases(request.kind, request.shapes, device.target(), !device.info().is_gpu())
          : listed_cases(request.list);
  require(!cases.empty(), "{} lists nothing that can be run", request.list);
  std::erase_if(cases, [&](const Case& one) {
    const Row& row = one.row;
    return fmt::format("{} {} {} {}", row.op, row.shape, row.variant, row.group)
               .find(request.only) == std::string::npos;
  });
  require(!cases.empty(), "no row matches --only '{}'", request.only);
  return cases;
}

Json describe_candidate(const Row& row, const TuningRun& tuning, std::size_t rank) {
  const autotune::Timing& timing = tuning.candidates[rank].timing;
  Json object = {{"op", row.op},
                 {"shape", row.shape},
                 {"variant", row.variant},
                 {"problem", tuning.call.problem.name()},
                 {"candidate", timing.candidate},
                 {"rank", rank},
                 {"ms", timing.failure.empty() ? Json(timing.milliseconds) : Json()},
                 {"error", timing.error}};
  if (!timing.failure.empty()) object["failure"] = timing.failure;
  return object;
}

std::vector<TuningRun> prepare(Device& device, std::span<const Case> cases, bool every_candidate,
                               const Worker::Send& send) {
  std::vector<autotune::Call> calls;
  for (const Case& one : cases) calls.push_back(one.call);
  TuningOptions options{.forget = every_candidate};
  if (device.target().is_cpu()) options.most_candidates = 1;  // as the CPU is never tuned
  if (every_candidate) options.most_candidates = std::numeric_limits<std::size_t>::max();
  return prepare_tuning(device, calls, options, [&](std::size_t done, std::size_t total) {
    send({"compiling", {done, total}});
  });
}

void measure_from(std::size_t first, const KernelRequest& request, const Culprits& culprits,
                  const Worker::Send& send) {
  DeviceOptions options = request.device;
  options.quiet = true;
  Runtime runtime(open_device(options));
  Device& device = runtime.device();
  const std::vector<Case> all = cases_for(request, device);
  const std::span<const Case> cases = std::span(all).subspan(first);
  if (first == 0 && !device.info().is_gpu()) print_notice(device.info().path);
  send({"device", {describe(device), device.info().is_gpu()}});

  std::vector<TuningRun> runs = prepare(device, cases, request.candidates, send);
  Bench bench(runtime, std::ranges::any_of(cases, [](auto& one) { return one.row.op == "gemm"; }));
  for (std::size_t i = 0; i < cases.size(); ++i) {
    Row row = cases[i].row;
    TuningRun tuning = std::move(runs[i]);
    send({"case", to_json(row)});
    // An earlier shape in the same bucket may have settled it by now.
    if (!request.candidates) {
      recall(tuning.candidates, load_timings(device.cache(), tuning.call.problem, device.target()));
    }
    try {
      row = bench.measure(cases[i], tuning, [&](const std::string& candidate) {
        const std::string name = candidate.empty() ? "" : row.op + " " + candidate;
        if (culprits.contains(name)) throw Error(culprits.at(name));
        send({"running", name});
      });
    } catch (const Error& error) {
      if (!is_alive(runtime.stream())) return send({"faulted", error.what()});
      row.failure = error.what();
    }
    for (std::size_t rank = 0; request.candidates && rank < tuning.candidates.size(); ++rank) {
      if (tuning.candidates[rank].settled)
        send({"candidate", describe_candidate(row, tuning, rank)});
    }
    send({"row", to_json(row)});
  }
  send({"done", nullptr});
}

// The parent's side: follows one worker after another until every case has its row.
class Supervisor {
 public:
  Supervisor(const KernelRequest& request, const KernelListener& listener)
      : request_(&request), listener_(&listener) {}

  Results run() {
    constexpr int kMostWorkers = 8;
    for (int workers = 0; workers < kMostWorkers; ++workers) {
      Worker worker([&](const Worker::Send& send) { work(send); });
      const std::optional<std::string> cause = follow(worker);
      if (!cause) return results_;
      assign_blame(*cause);
    }
    throw Error(fmt::format("giving up after {} faults or hangs", kMostWorkers));
  }

 private:
  void work(const Worker::Send& send) const {
    try {
      measure_from(results_.rows.size(), *request_, culprits_, send);
    } catch (const InputError& error) {
      send({"rejected", error.what()});
    } catch (const std::exception& error) {
      send({"failed", error.what()});
    }
  }

  [[nodiscard]] std::optional<std::chrono::seconds> patience() const {
    if (!on_gpu_ || !current_) return std::nullopt;
    // A benchmark takes many runs of every candidate. No GPU is slower than a TFLOP/s.
    const auto one_run = static_cast<int>(current_->flops * 1e-12);
    return std::chrono::seconds(running_.empty() ? 30 + 10 * one_run : 5 + one_run);
  }

  // Why the worker ended early, if it did.
  std::optional<std::string> follow(Worker& worker) {
    for (Json message; !(message = worker.receive(patience())).is_null();) {
      const std::string tag = message[0];
      const Json& contents = message[1];
      if (tag == "done") return std::nullopt;
      if (tag == "faulted") return contents.get<std::string>();
      if (tag == "rejected") throw InputError(contents.get<std::string>());
      if (tag == "failed") throw Error(contents.get<std::string>());
      if (tag == "device") results_.device = contents[0], on_gpu_ = contents[1];
      if (tag == "compiling") listener_->compiling(contents[0], contents[1]);
      if (tag == "case") current_ = row_from_json(contents);
      if (tag == "running") running_ = contents;
      if (tag == "candidate") listener_->candidate(contents);
      if (tag == "row") finish(row_from_json(contents));
    }
    return worker.timed_out() ? "it hung" : "it crashed its process";
  }

  void assign_blame(const std::string& cause) {
    if (!current_) throw Error("the benchmark's worker crashed before it measured anything");
    if (running_.empty()) {
      current_->failure = cause;
      return finish(*current_);
    }
    print_notice(fmt::format("leaving out {} from here on: {}", running_, cause));
    culprits_[running_] = fmt::format("at {}, {}", current_->shape, cause);
    running_.clear();
    current_.reset();
  }

  void finish(const Row& row) {
    results_.rows.push_back(row);
    listener_->row(row);
    running_.clear();
    current_.reset();
  }

  const KernelRequest* request_;
  const KernelListener* listener_;
  Results results_;
  Culprits culprits_;
  bool on_gpu_ = false;
  std::optional<Row> current_;
  std::string running_;
};

}  // namespace

std::string describe(const Device& device) {
  const DeviceInfo& info = device.info();
  if (!info.is_gpu()) return info.name;
  return fmt::format("{}, {}, driver {}", info.name, info.target.name(), info.driver);
}

Results measure_kernels(const KernelRequest& request, const KernelListener& listener) {
  return Supervisor(request, listener).run();
}

}  // namespace octile::bench
