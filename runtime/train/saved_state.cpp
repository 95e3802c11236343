#include "octile/runtime/train/saved_state.h"

#include <algorithm>
#include <exception>
#include <map>

#include "octile/runtime/io/tensor_file.h"

namespace octile::train {
namespace {

using models::HostTensor;

constexpr int kNoRequest = -1;

// The leader's, which is the only one above kNoRequest.
int shared_request(const ranks::World& world, int request) {
  return world.reduced(request, ranks::Combine::max);
}

}  // namespace

models::Extents SavedState::Entry::extents() const {
  if (sharded != nullptr) return sharded->extents;
  return {tensor.extents().begin(), tensor.extents().end()};
}

SavedState::SavedState(const Context& context, TrainState& state, const ranks::World& world)
    : context_(context), world_(world) {
  std::map<std::string, const Parameter*, std::less<>> sharded;
  for (const Parameter& parameter : state.model().parameters()) {
    if (parameter.master_rows) {
      sharded[parameter.name] = &parameter;
    } else if (!parameter.is_constant) {
      entries_.push_back({parameter.name, parameter.value});
    }
  }
  if (!sharded.empty()) {
    for (const auto& [name, rows] : state.optimized_parameters().state())
      entries_.push_back({name, rows, sharded.at(name)});
  }
  weight_count_ = entries_.size();

  for (const auto& [name, tensor] : state.optimizer().state()) {
    // As in "optimizer.first_moment.head.weight".
    const auto matrix = sharded.find(name.substr(name.find('.', name.find('.') + 1) + 1));
    entries_.push_back({name, tensor, matrix != sharded.end() ? matrix->second : nullptr});
  }
}

void SavedState::on_leader(const std::function<void()>& work) const {
  std::exception_ptr failure;
  try {
    if (world_.is_leader()) work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  for (int entry = 0; (entry = shared_request(world_, kNoRequest)) != kNoRequest;)
    world_.gather(HostTensor::of(context_, entries_[entry].tensor).bytes, {});
  world_.together([&] {
    if (failure) std::rethrow_exception(failure);
  });
}

HostTensor SavedState::read(std::size_t entry) const {
  const Entry& own = entries_[entry];
  HostTensor result = HostTensor::of(context_, own.tensor);
  if (own.sharded == nullptr) return result;
  // Nothing may throw between the request and the answer, or the other ranks would wait for ever.
  std::vector<std::byte> all(result.bytes.size() * world_.size());
  shared_request(world_, static_cast<int>(entry));
  world_.gather(result.bytes, all);
  result = {result.element, own.extents(), std::move(all)};
  result.bytes.resize(result.extents[0] * result.extents[1] * size_of(result.element));
  return result;
}

models::Weights SavedState::weights() const {
  models::Weights weights;
  for (std::size_t i = 0; i < weight_count_; ++i) {
    const Entry& entry = entries_[i];
    weights[entry.name] = {entry.tensor.element(), entry.extents(), [this, i] { return read(i); }};
  }
  return weights;
}

void SavedState::write_optimizer(const std::string& path) const {
  std::vector<io::TensorHeader> headers;
  for (const Entry& entry : std::span(entries_).subspan(weight_count_))
    headers.push_back({entry.name, entry.tensor.element(), entry.extents()});
  io::write_safetensors(path, headers, [&](std::size_t i, std::span<std::byte> to) {
    std::ranges::copy(read(weight_count_ + i).bytes, to.begin());
  });
}

void SavedState::load_optimizer(const std::string& path) const {
  std::vector<io::TensorRows> wanted;
  for (const Entry& entry : std::span(entries_).subspan(weight_count_)) {
    const Parameter* matrix = entry.sharded;
    if (matrix == nullptr) {
      wanted.push_back({entry.name, entry.extents(), entry.tensor});
    } else {
      wanted.push_back({entry.name, entry.extents(),
                        entry.tensor.slice(0, 0, matrix->master_rows.extent(0)),
                        matrix->first_master_row});
    }
  }
  io::load_rows(context_, path, wanted);
}

}  // namespace octile::train
