#include "octile/runtime/tuning/scratch.h"

#include <algorithm>

#include "octile/autotune/example_call.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"

namespace octile {
namespace {

int copies_to_defeat_cache(std::size_t bytes, std::size_t l2_bytes) {
  constexpr std::size_t kMostCopies = 64;
  if (bytes == 0 || bytes >= 2 * l2_bytes) return 1;
  return static_cast<int>(std::min(ceil_div(3 * l2_bytes, bytes), kMostCopies));
}

ops::FillNoise noise_for(const autotune::Call& call, std::string_view name) {
  return {tensor_of(call, name).element, is_typically_positive(call, name)};
}

}  // namespace

bool writes(const ops::Plan& plan, std::string_view name) {
  return std::ranges::any_of(plan.kernels, [&](const ir::Kernel& kernel) {
    const auto found = std::ranges::find(kernel.parameters, name, &ir::Parameter::name);
    return found != kernel.parameters.end() && found->is_tensor() &&
           found->kind != ir::Parameter::Kind::input;
  });
}

std::size_t traffic_bytes(const ops::Plan& plan, const ir::Argument& argument) {
  std::size_t passes = 0;
  for (const ir::Kernel& kernel : plan.kernels) {
    const auto found = std::ranges::find(kernel.parameters, argument.name, &ir::Parameter::name);
    if (found == kernel.parameters.end()) continue;
    passes = std::max<std::size_t>(passes, found->kind == ir::Parameter::Kind::inout ? 2 : 1);
  }
  return passes * dense_bytes(argument.value);
}

std::size_t tensor_bytes(const autotune::Call& call) {
  std::size_t bytes = 0;
  for (const auto& [name, value] : call.arguments) bytes += dense_bytes(value);
  return bytes;
}

std::vector<autotune::AnyProblem> scratch_problems(const autotune::Call& call) {
  std::vector<autotune::AnyProblem> problems;
  for (const auto& [name, value] : call.arguments) {
    const auto* view = std::get_if<ir::TensorView>(&value);
    if (view == nullptr || !is_float(view->element)) continue;
    problems.emplace_back(noise_for(call, name));
    problems.emplace_back(ops::Checksum{view->element});
  }
  return problems;
}

Tensor Scratch::Buffer::rows_of(int copy, int copies) const {
  const std::int64_t rows = memory.extent(0) / copies;
  return memory.slice(0, copy * rows, rows);
}

Scratch::Scratch(const Context& context, const autotune::Call& call, const Integers& integers)
    : context_(context),
      copies_(copies_to_defeat_cache(tensor_bytes(call), context.device().info().l2_bytes)) {
  for (const autotune::Call::Argument& argument : call.arguments) {
    const auto* view = std::get_if<ir::TensorView>(&argument.value);
    if (view == nullptr) {
      scalars_.push_back(argument);
      continue;
    }
    const std::int64_t elements = span_bytes(*view) / size_of(view->element);
    const std::int64_t rows = ceil_div(std::max<std::int64_t>(elements, 1), ops::kChecksumWidth);
    buffers_.push_back({argument.name, *view, noise_for(call, argument.name),
                        static_cast<int>(buffers_.size()),
                        integers.contains(argument.name) ? integers.at(argument.name)
                                                         : typical_integers(call, argument.name),
                        context.empty(view->element, {copies_ * rows, ops::kChecksumWidth})});
    fill(buffers_.back(), copies_);
  }
  context_.stream().end_overlap();  // since some inputs may be invariant
}

void Scratch::fill(const Buffer& buffer, int copies) const {
  const DType element = buffer.layout.element;
  const Tensor first = buffer.rows_of(0, copies_);
  const Tensor all = buffer.memory.slice(0, 0, copies * first.extent(0));
  const std::size_t used = span_bytes(buffer.layout);
  if (!is_float(element)) {
    context_.stream().zero(all.data(), all.span_bytes());
    if (buffer.integers.empty()) return;
    const auto upload = [&](const auto& values) {
      for (int copy = 0; copy < copies; ++copy)
        context_.upload(tensor(buffer.name, copy), std::as_bytes(std::span(values)));
    };
    if (element != u16) return upload(buffer.integers);
    upload(std::vector<std::uint16_t>(buffer.integers.begin(), buffer.integers.end()));
    return;
  }
  if (used == size_of(element)) {
    std::vector<float> values(all.size());
    for (int copy = 0; copy < copies; ++copy) values[copy * first.size()] = 1;
    return context_.write(all, values);
  }
  context_.run(buffer.noise, {{"x", all}, {"seed", buffer.seed}});
  // Noise beyond a small tensor's end would hide its errors in the checksum.
  context_.stream().zero(static_cast<std::byte*>(first.data()) + used, first.span_bytes() - used);
}

autotune::Checksum Scratch::checksum(const Buffer& buffer) const {
  const Tensor x = buffer.rows_of(0, copies_);
  const std::int64_t programs =
      std::min<std::int64_t>(ceil_div(x.extent(0), 16), 2 * context_.target().multiprocessors);
  const Tensor sums = context_.empty(f32, {programs, ops::kChecksumWidth});
  context_.run(ops::Checksum{x.element()}, {{"x", x}, {"sums", sums}});
  return {x.element(), context_.read_floats(sums)};
}

Tensor Scratch::tensor(std::string_view name, int run) const {
  const auto buffer = std::ranges::find(buffers_, name, &Buffer::name);
  require(buffer != buffers_.end(), "the tensor argument '{}' is missing", name);
  ir::TensorView view = buffer->layout;
  view.data = buffer->rows_of(run % copies_, copies_).data();
  return {view, nullptr};
}

std::vector<Named> Scratch::arguments(int run) const {
  std::vector<Named> named;
  named.reserve(buffers_.size() + scalars_.size());
  for (const Buffer& buffer : buffers_) named.emplace_back(buffer.name, tensor(buffer.name, run));
  for (const auto& [name, value] : scalars_) named.emplace_back(ir::Argument{name, value});
  return named;
}

void Scratch::restore(const ops::Plan& plan) const {
  for (const Buffer& buffer : buffers_) {
    if (writes(plan, buffer.name)) fill(buffer, 1);
  }
}

autotune::Fingerprint Scratch::result(const ops::Plan& plan,
                                      const std::function<void()>& work) const {
  restore(plan);
  work();
  autotune::Fingerprint fingerprint;
  for (const Buffer& buffer : buffers_) {
    if (is_float(buffer.layout.element) && writes(plan, buffer.name)) {
      fingerprint.push_back(checksum(buffer));
    }
  }
  context_.stream().synchronize();
  return fingerprint;
}

}  // namespace octile
