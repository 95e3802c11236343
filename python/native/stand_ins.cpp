#include "python/native/stand_ins.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "octile/runtime/tensor/context.h"

namespace octile::python {
namespace {

// The fields that may hold a token count. They only guide the choice of a candidate.
bool is_hint(const autotune::Field& field) {
  constexpr std::array<std::string_view, 5> kHints = {"m", "k", "rows", "batch", "length"};
  return std::ranges::count(kHints, field.name) != 0;
}

std::string family_of(const autotune::AnyProblem& problem) {
  std::string family(problem.op());
  for (const autotune::Field& field : problem.fields()) {
    if (!is_hint(field)) family += " " + field.text();
  }
  return family;
}

// Between two problems of a family.
double distance(const autotune::AnyProblem& one, const autotune::AnyProblem& other) {
  double sum = 0;
  for (std::size_t index = 0; index < one.fields().size(); ++index) {
    if (!is_hint(one.fields()[index])) continue;
    const auto size = [&](const autotune::AnyProblem& problem) {
      return std::log1p(std::get<int>(problem.fields()[index].value));
    };
    sum += std::abs(size(one) - size(other));
  }
  return sum;
}

class SwappingStream final : public Stream {
 public:
  SwappingStream(StandIns& stand_ins, Device& device, std::unique_ptr<Stream> inner,
                 Allocator& allocator, std::int64_t tokens)
      : stand_ins_(&stand_ins),
        inner_(std::move(inner)),
        context_(device, *inner_, allocator),
        tokens_(tokens) {}

  void run(const Routine& routine, std::span<const ir::Argument> arguments) override {
    const Routine* stand_in = stand_ins_->find(routine, tokens_);
    if (stand_in == nullptr) return inner_->run(routine, arguments);
    // Context::run put the workspaces last, and the stand-in needs its own.
    const auto given = arguments.first(arguments.size() - routine.plan().workspaces.size());
    context_.run(*stand_in, std::vector<Named>(given.begin(), given.end()));
  }

  void launch(const Module& module, const ir::Launch& launch) override {
    inner_->launch(module, launch);
  }
  void zero(void* device, std::size_t bytes) override { inner_->zero(device, bytes); }
  void copy(void* to, const void* from, std::size_t bytes) override {
    inner_->copy(to, from, bytes);
  }
  void upload(void* device, const void* host, std::size_t bytes) override {
    inner_->upload(device, host, bytes);
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    inner_->download(host, device, bytes);
  }
  void synchronize() override { inner_->synchronize(); }
  std::unique_ptr<Event> mark() override { return inner_->mark(); }
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override {
    return inner_->capture(work);
  }
  [[nodiscard]] bool is_capturing() const override { return inner_->is_capturing(); }
  [[nodiscard]] void* native_handle() const override { return inner_->native_handle(); }

 private:
  StandIns* stand_ins_;
  std::unique_ptr<Stream> inner_;
  Context context_;
  std::int64_t tokens_;
};

}  // namespace

std::unique_ptr<Stream> StandIns::wrap(Device& device, std::unique_ptr<Stream> stream,
                                       Allocator& allocator, std::int64_t tokens) {
  if (!stream->is_capturing())
    return std::make_unique<SwappingStream>(*this, device, std::move(stream), allocator, tokens);
  finish();  // a graph would keep a stand-in for good
  return stream;
}

const Routine* StandIns::find(const Routine& wanted, std::int64_t tokens) {
  if (!wanted.problem()) return nullptr;
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[&wanted];
  if (!entry.routine) {
    entry = {.routine = wanted.shared_from_this(), .tokens = tokens};
    admit(entry);
  }
  return entry.current_stand_in();
}

void StandIns::finish() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [routine, entry] : entries_) {
    if (entry.stand_in != nullptr) entry.compiled.wait();
  }
}

// If compiling failed, then running the routine tries again, and throws.
const Routine* StandIns::Entry::current_stand_in() {
  if (stand_in != nullptr &&
      compiled.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    stand_in = nullptr;
  return stand_in;
}

void StandIns::admit(Entry& entry) {
  const autotune::AnyProblem& problem = *entry.routine->problem();
  if (!problem.is_built_in()) return;  // whose functions' names may not tell them apart
  const std::string family = family_of(problem);
  // A kernel for far fewer tokens is slow, and may split K into a workspace that nobody planned.
  double least = std::log(32.0);
  const auto [first, last] = by_family_.equal_range(family);
  for (const auto& [name, other] : std::ranges::subrange(first, last)) {
    // So a run with one token count has no stand-ins, and its first step has its final speed.
    if (other->tokens == entry.tokens || other->current_stand_in() != nullptr) continue;
    if (const double far = distance(problem, *other->routine->problem()); far < least) {
      least = far;
      entry.stand_in = other->routine.get();
    }
  }
  by_family_.emplace(family, &entry);
  if (entry.stand_in == nullptr) return;
  entry.compiled = std::async(std::launch::async, [this, routine = entry.routine] {
    threads_.acquire();
    const std::shared_ptr<void> turn(nullptr, [this](void*) { threads_.release(); });
    routine->compile();
  });
}

}  // namespace octile::python
