#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "bench/batch.h"
#include "bench/decode.h"
#include "bench/overhead.h"
#include "bench/step_report.h"
#include "bench/summary.h"
#include "cli/commands.h"
#include "cli/counted_progress.h"
#include "cli/device_flags.h"
#include "cli/run_flags.h"
#include "octile/autotune/files.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/memory/runtime.h"

namespace octile::cli {
namespace {

// Checked before the measurements, which take a while.
void require_writable(const std::string& file) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::absolute(file).parent_path();
  require(fs::is_directory(folder) && access(folder.c_str(), W_OK) == 0,
          "cannot write --report {}: {} is not a folder that can be written", file,
          folder.string());
  require(file.ends_with(".html") && !fs::is_directory(file),
          "--report must name an .html file, not {}", file);
}

class Bench final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.choice("benchmark",
                 {"gemm", "attention", "norm", "cast", "epilogue", "moe", "sparse", "overhead",
                  "step", "decode", "batch"},
                 request_.kind, "What to measure (gemm)");
    flags.texts(
        "--shape", "MxNxK", request_.shapes,
        "In place of the suite; BxHxLxD for attention, RxC for norm and cast, GxMxNxK for moe, "
        "TOKENSxHIDDENxWIDTH for epilogue, WIDTHxHIDDENxLAYERS for decode and batch");
    flags.path("--shapes", "FILE", request_.list, "A JSON list of problems, as for warmup");
    flags.text("--only", "TEXT", request_.only,
               "Keep rows whose 'op shape variant group' has this");
    flags.toggle("--candidates", request_.candidates, "Time every candidate afresh, and show each");
    flags.real("--masked", 0, 1, masked_,
               "For step: mask this share of the targets, as in fine-tuning");
    flags.path("--report", "FILE.html", report_, "Also write a page with charts");
    declare_run_flags(flags, run_);
  }

  void run(const CommonFlags& common) override {
    const bool of_step = request_.kind == "step";
    const bool of_kernels = !of_step && request_.kind != "overhead";
    require(of_step || (!run_.has_settings() && masked_ < 0),
            "a model's settings are for 'bench step' alone");
    require(of_kernels || (request_.shapes.empty() && request_.list.empty() &&
                           request_.only.empty() && !request_.candidates),
            "--shape, --shapes, --only and --candidates are not for 'bench {}'", request_.kind);
    require(request_.shapes.empty() || request_.list.empty(), "give --shape or --shapes, not both");
    if (!report_.empty()) require_writable(report_);
    json_ = common.json;
    request_.device = {.device = common.device, .arch = common.arch};

    if (of_step) return step(common);
    const bench::Results results = measure(common);
    if (!report_.empty()) autotune::publish_file(report_, html_report(results));
    if (const std::size_t failures = count_failures(results)) {
      throw Error(fmt::format("{} of {} rows failed", failures, results.rows.size()));
    }
  }

 private:
  bench::Results measure(const CommonFlags& common) {
    if (request_.kind == "decode") return decode(common);
    if (request_.kind == "batch") return batch(common);
    return request_.kind == "overhead" ? overhead() : kernels();
  }

  void print_row(const bench::Row& row) {
    if (json_) return print_json(to_json(row));
    if (!std::exchange(has_header_, true)) print_line(bench::table_header());
    print_line(table_line(row));
  }

  void print_candidate(const Json& one) const {
    if (json_) return print_json(one);
    const std::string outcome = one.contains("failure")
                                    ? one["failure"].get<std::string>()
                                    : fmt::format("{:.4f} ms", one["ms"].get<double>());
    print_line(fmt::format("  {:>3} {:<48} {}", one["rank"].get<int>(),
                           one["candidate"].get<std::string>(), outcome));
  }

  bench::Results kernels() {
    bench::Results results =
        measure_kernels(request_, {.compiling = counted_progress("compiling"),
                                   .row = [&](const bench::Row& row) { print_row(row); },
                                   .candidate = [&](const Json& one) { print_candidate(one); }});
    if (json_) {
      print_json(summary_json(results));
      return results;
    }
    print_line("\n" + results.device);
    for (const auto& summary : summarize(results.rows)) print_line(summary_line(summary));
    return results;
  }

  bench::Results overhead() {
    bench::Results results = bench::measure_overhead(request_.device);
    for (const bench::Row& row : results.rows) {
      json_ ? print_json(to_json(row))
            : print_line(fmt::format("{:<8} {:<15} {:<17} {:>10.4g} ms", row.op, row.shape,
                                     row.variant, *row.ms));
    }
    if (json_) print_json(summary_json(results));
    return results;
  }

  void step(const CommonFlags& common) const {
    const Runtime runtime(open_quietly(common));
    train::Job job = prepare_job(run_, runtime.device().info());
    if (masked_ >= 0) bench::mask_targets(job, masked_);
    announce(runtime.device());
    const bench::StepResults step = bench::measure_step(runtime.context(), job);
    const std::string_view precision = name_of(job.config.options.precision);
    const double tokens_per_s = 1000 * job.config.tokens_per_step() / step.ms_per_step;
    const std::string headline = fmt::format(
        "{} in {} on {}: {:.3f} ms a step, {:.0f} tokens/s, peak {}, first step after {:.2f} s",
        train::model_name(job.config), precision, step.profile.device, step.ms_per_step,
        tokens_per_s, format_bytes(step.peak_bytes), step.first_step_seconds);
    if (!report_.empty()) autotune::publish_file(report_, html_report(step, headline));
    if (!json_) {
      for (const std::string& line : profile_lines(step)) print_line(line);
      return print_line("\n" + headline);
    }
    for (const Json& row : profile_json(step)) print_json(row);
    print_json({{"device", step.profile.device},
                {"preset", job.config.preset},
                {"family", job.config.model.family},
                {"precision", precision},
                {"ms_per_step", step.ms_per_step},
                {"tokens_per_s", tokens_per_s},
                {"peak_bytes", step.peak_bytes},
                {"first_step_s", step.first_step_seconds}});
  }

  [[nodiscard]] std::string model_shape() const {
    require(request_.shapes.size() <= 1 && request_.list.empty() && !request_.candidates,
            "'bench {}' takes one --shape, and neither --shapes nor --candidates", request_.kind);
    return request_.shapes.empty() ? "" : request_.shapes.front();
  }

  [[nodiscard]] bench::Results decode(const CommonFlags& common) const {
    const std::string shape = model_shape();
    const Runtime runtime(open_quietly(common));
    const bench::DecodeSuite suite(runtime.device(), shape, request_.only);
    announce(runtime.device());
    bench::Results results{bench::describe(runtime.device())};
    std::string summary = results.device;
    const auto report = [&](const bench::DecodeResult& result) {
      results.rows.push_back(result.row);
      summary += "\n" + summary_line(result);
      if (json_) return print_json(to_json(result));
      print_line(fmt::format("{} {}", result.row.shape, result.row.variant));
      for (const std::string& line : profile_lines(result.step)) print_line(line);
      print_line("");
    };
    measure_decode(runtime.context(), suite, report);
    json_ ? print_json(summary_json(results)) : print_line(summary);
    return results;
  }

  [[nodiscard]] bench::Results batch(const CommonFlags& common) const {
    const std::string shape = model_shape();
    const Runtime runtime(open_quietly(common));
    const bench::BatchSuite suite(runtime.device(), shape, request_.only);
    announce(runtime.device());
    bench::Results results{bench::describe(runtime.device())};
    measure_batches(runtime.context(), suite, [&](const bench::BatchResult& result) {
      results.rows.push_back(result.row);
      json_ ? print_json(to_json(result)) : print_line(summary_line(result));
    });
    json_ ? print_json(summary_json(results)) : print_line(results.device);
    return results;
  }

  bench::KernelRequest request_;
  train::Request run_;
  std::string report_;
  double masked_ = -1;  // unless it is given
  bool json_ = false, has_header_ = false;
};

}  // namespace

std::unique_ptr<Command> make_bench() { return std::make_unique<Bench>(); }

}  // namespace octile::cli
