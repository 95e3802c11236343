#include "octile/runtime/tuning/profile.h"

#include <algorithm>
#include <map>

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/routine.h"
#include "octile/runtime/tuning/scratch.h"

namespace octile {
namespace {

std::size_t bytes_of(const ops::Plan& plan, std::span<const ir::Argument> arguments) {
  std::size_t bytes = 0;
  for (const ir::Argument& argument : arguments) bytes += traffic_bytes(plan, argument);
  return bytes;
}

// Passes everything on to another stream, with a mark after each piece of work.
class ProfilingStream final : public Stream {
 public:
  explicit ProfilingStream(Stream& inner) : inner_(&inner) { start_ = inner.mark(); }

  void run(const Routine& routine, std::span<const ir::Argument> arguments) override {
    inner_->run(routine, arguments);
    const auto given = arguments.first(arguments.size() - routine.plan().workspaces.size());
    // Naming a problem takes long enough to starve the device, so each is named once.
    auto [known, is_new] = row_of_routine_.try_emplace(routine.shared_from_this());
    if (is_new) {
      known->second = &rows_[routine.name()];
      if (routine.problem()) known->second->call.emplace(*routine.problem(), given);
    }
    note(*known->second, bytes_of(routine.plan(), given));
  }
  void launch(const Module& module, const ir::Launch& launch) override {
    inner_->launch(module, launch);
    note(rows_[module.signature().name()], 0);
  }
  void zero(void* device, std::size_t bytes) override {
    inner_->zero(device, bytes);
    note(rows_["zero"], bytes);
  }
  void copy(void* to_device, const void* from_device, std::size_t bytes) override {
    inner_->copy(to_device, from_device, bytes);
    note(rows_["copy"], 2 * bytes);
  }
  void upload(void* device, const void* host, std::size_t bytes) override {
    inner_->upload(device, host, bytes);
    note(rows_["upload"], bytes);
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    inner_->download(host, device, bytes);
    note(rows_["download"], bytes);
  }
  void synchronize() override { inner_->synchronize(); }
  std::unique_ptr<Event> mark() override { return inner_->mark(); }
  std::unique_ptr<Graph> capture(const std::function<void()>&) override {
    reject("work that is being profiled cannot be captured");
  }
  [[nodiscard]] bool is_capturing() const override { return false; }

  std::vector<ProfileRow> finish() {
    const Event* previous = start_.get();
    for (const auto& [row, end] : marks_) {
      row->milliseconds += end->milliseconds_since(*previous);
      previous = end.get();
    }
    std::vector<ProfileRow> rows;
    for (auto& [name, row] : rows_) {
      row.name = name;
      rows.push_back(std::move(row));
    }
    std::ranges::sort(rows, std::greater(), &ProfileRow::milliseconds);
    return rows;
  }

 private:
  void note(ProfileRow& row, std::size_t bytes) {
    marks_.emplace_back(&row, inner_->mark());
    ++row.count;
    row.bytes += bytes;
  }

  Stream* inner_;
  std::unique_ptr<Event> start_;
  std::map<std::string, ProfileRow> rows_;
  std::map<std::shared_ptr<const Routine>, ProfileRow*> row_of_routine_;
  std::vector<std::pair<ProfileRow*, std::unique_ptr<Event>>> marks_;
};

}  // namespace

std::vector<ProfileRow> profile(const Context& context,
                                const std::function<void(const Context&)>& work) {
  ProfilingStream stream(context.stream());
  work(Context(context.device(), stream, context.allocator()));
  return stream.finish();
}

}  // namespace octile
