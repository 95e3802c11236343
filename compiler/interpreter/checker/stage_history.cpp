#include "octile/compiler/interpreter/checker/stage_history.h"

#include <fmt/core.h>

#include <array>
#include <string_view>

namespace octile::interpreter {
namespace {

using enum SharedUse::Kind;

struct Traits {
  std::string_view name;
  bool writes;
  std::string_view ended_by;
};

const Traits& traits_of(const SharedUse& use) {
  static constexpr std::array<Traits, 6> kTraits{{
      {"load", false, ""},
      {"store", true, ""},
      {"async_load", true, "async_commit and async_wait"},
      {"bulk_load", true, "a wait on its barrier"},
      {"bulk_store", false, "bulk_store_wait"},
      {"mma", false, "mma_wait"},
  }};
  return kTraits[static_cast<int>(use.kind)];
}

Rectangle overlap(const Rectangle& a, const Rectangle& b) {
  return {std::max(a.top, b.top), std::max(a.left, b.left), std::min(a.bottom, b.bottom),
          std::min(a.right, b.right)};
}

// "the mma at gemm.cpp:42", and by whom if that is not the thread of `other`.
std::string describe(const SharedUse& use, const SharedUse& other) {
  return fmt::format("the {} at {}{}", traits_of(use).name, ir::to_string(use.where),
                     use.thread == other.thread ? "" : " by " + use.thread->name());
}

struct Diagnosis {
  std::string_view rule;
  std::string fix;
};

Diagnosis diagnose(const SharedUse& earlier, const SharedUse& use) {
  const std::string_view wait = traits_of(earlier).ended_by;
  const bool is_own = earlier.thread == use.thread;
  if (earlier.kind == bulk_load && use.kind == bulk_load) {
    return {"early release", "wait until the stage's readers release it"};
  }
  if (earlier.kind == bulk_load || (is_own && !earlier.ended)) {
    return {"missing wait", fmt::format("{} must come first", wait)};
  }
  if (is_own) return {"missing sync", "other warps may lag, so put a sync between them"};
  return {traits_of(use).writes ? "early release" : "missing wait",
          fmt::format("wait here for an arrival that follows {}", wait.empty() ? "it" : wait)};
}

}  // namespace

void StageHistory::add(const std::shared_ptr<const SharedUse>& use, const Rectangle& area,
                       const Clock& clock, bool needs_fence) {
  const bool writes = traits_of(*use).writes;
  int written = 0;
  for (const Entry& entry : entries_) {
    const int common = overlap(entry.area, area).area();
    const bool wrote = traits_of(*entry.use).writes;
    if (common == 0 || !(writes || wrote)) continue;
    check_order(*entry.use, *use, clock);
    if (needs_fence) check_fence(*entry.use, *use, clock);
    if (wrote) written += common;
  }

  if (writes) {
    forget(area);
  } else if (written < area.area()) {
    use->thread->fault(fmt::format(
        "missing wait or store: this {} reads {} elements of {} that nothing has written",
        traits_of(*use).name, area.area() - written, name_));
  } else {
    // A thread's reads of one kind end in order, so the newest speaks for the others.
    std::erase_if(entries_, [&](const Entry& entry) {
      return entry.area == area && entry.use->thread == use->thread && entry.use->kind == use->kind;
    });
  }
  entries_.push_back({area, use});
}

void StageHistory::check_order(const SharedUse& earlier, const SharedUse& use,
                               const Clock& clock) const {
  // One warp issues all of a thread's bulk copies, and needs no sync to know what it waited for.
  const bool same_warp =
      earlier.thread == use.thread && earlier.kind == bulk_store && use.kind == bulk_load;
  if (earlier.ended && (same_warp || clock.is_after(*earlier.ended))) return;
  const auto [rule, fix] = diagnose(earlier, use);
  use.thread->fault(fmt::format("{}: this {} {} {} while {} may still be {} it; {}", rule,
                                traits_of(use).name, traits_of(use).writes ? "overwrites" : "reads",
                                name_, describe(earlier, use),
                                traits_of(earlier).writes ? "writing" : "reading", fix));
}

void StageHistory::check_fence(const SharedUse& write, const SharedUse& read,
                               const Clock& clock) const {
  if (write.kind == bulk_load || (write.fenced && clock.is_after(*write.fenced))) return;
  read.thread->fault(fmt::format(
      "missing fence: this {} may not see what {} put in {}; fence_async must follow that, and "
      "then a sync or a barrier",
      traits_of(read).name, describe(write, read), name_));
}

void StageHistory::forget(const Rectangle& area) {
  std::vector<Entry> kept;
  for (const auto& [whole, use] : entries_) {
    const Rectangle hole = overlap(whole, area);
    if (hole.area() == 0) {
      kept.push_back({whole, use});
      continue;
    }
    for (const Rectangle& side : {Rectangle{whole.top, whole.left, hole.top, whole.right},
                                  Rectangle{hole.bottom, whole.left, whole.bottom, whole.right},
                                  Rectangle{hole.top, whole.left, hole.bottom, hole.left},
                                  Rectangle{hole.top, hole.right, hole.bottom, whole.right}}) {
      if (side.area() > 0) kept.push_back({side, use});
    }
  }
  entries_ = std::move(kept);
}

}  // namespace octile::interpreter
