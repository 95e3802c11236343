#include "octile/runtime/train/agreement.h"

#include <nlohmann/json.hpp>

#include "octile/autotune/digest.h"
#include "octile/compiler/support/error.h"

namespace octile::train {
namespace {

io::Json terms_of(const Job& job, const DeviceInfo& device) {
  io::Json terms = {{"the device", device.name},
                    {"the architecture", device.target.name()},
                    {"the number of multiprocessors", device.target.multiprocessors},
                    {"the step to resume from", job.resumed ? job.resumed->progress().step : 0},
                    {"having --init", job.initial.has_value()},
                    {"the digest of the base model", job.base_record.digest},
                    {"having --out", !job.out.empty()},
                    {"the number of tokens", job.data.tokens},
                    {"the number of held-out windows", job.held_out ? job.held_out->size() : 0}};
  RunConfig config = job.config;
  config.data = config.validation_data = {};  // each host may keep its copy elsewhere
  terms.update(to_json(config));
  return terms;
}

}  // namespace

void require_ranks_agree(const Job& job, const DeviceInfo& device) {
  if (job.world.size() == 1) return;
  const io::Json own = terms_of(job, device);
  io::Json leaders = io::Json::parse(job.world.broadcast(own.dump()));
  job.world.together([&] {
    for (const auto& term : own.items()) {
      require(term.value().dump() == leaders[term.key()].dump(), "{} is {}, but {} on rank 0",
              term.key(), term.value().dump(), leaders[term.key()].dump());
    }
  });
}

bool are_ranks_identical(const Context& context, const ranks::World& world, const Model& model) {
  std::string digests;
  for (const auto& state : {model.parameters().state(), model.scaling().state()}) {
    for (const auto& [name, tensor] : state) {
      std::string bytes(dense_bytes(tensor.view()), '\0');
      context.download(std::as_writable_bytes(std::span(bytes)), tensor);
      digests += autotune::digest(bytes);
    }
  }
  return !world.any(world.broadcast(digests) != digests);
}

}  // namespace octile::train
