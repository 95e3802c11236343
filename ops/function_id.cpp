#include "octile/ops/function_id.h"

#include <algorithm>
#include <cctype>
#include <compare>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>

#include "octile/compiler/ir/printer.h"
#include "octile/compiler/support/error.h"

namespace octile::ops {
namespace {

constexpr std::string_view kNone = "none";

// FNV-1a, which unlike std::hash is the same in every build.
std::uint64_t digest_of(std::string_view text) {
  std::uint64_t digest = 0xCBF29CE484222325;
  for (const unsigned char byte : text) digest = (digest ^ byte) * 0x100000001B3;
  return digest;
}

}  // namespace

struct FunctionId::Entry {
  std::string text;
  std::string traces;  // in full, so that not even a clash of digests joins two functions

  auto operator<=>(const Entry&) const = default;
};

// Entries are never destroyed, since a static object may hold an id.
FunctionId FunctionId::intern(Entry entry) {
  static std::mutex mutex;
  static auto& entries = *new std::set<Entry>;
  const std::lock_guard lock(mutex);
  FunctionId id;
  id.entry_ = &*entries.insert(std::move(entry)).first;
  return id;
}

FunctionId FunctionId::built_in(std::string_view text) {
  return text == kNone ? FunctionId() : intern({std::string(text), ""});
}

FunctionId FunctionId::traced(std::string_view name, const ir::Kernel& trace) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  require(!name.empty() && std::ranges::all_of(name, is_allowed),
          "a function's name is made of letters, digits and underscores, unlike '{}'", name);
  std::string printed = ir::print(trace);
  return intern({fmt::format("{}#{:012x}", name, digest_of(printed) >> 16), std::move(printed)});
}

FunctionId FunctionId::then(FunctionId next) const {
  if (!*this || !next) return *this ? *this : next;
  // Every launch composes its epilogue afresh, so this must take no lock and build no text.
  thread_local std::map<std::pair<const Entry*, const Entry*>, FunctionId> known;
  FunctionId& both = known[{entry_, next.entry_}];
  if (!both)
    both = intern({entry_->text + '+' + next.entry_->text, entry_->traces + next.entry_->traces});
  return both;
}

std::string_view FunctionId::text() const {
  return entry_ != nullptr ? std::string_view(entry_->text) : kNone;
}

bool FunctionId::is_built_in() const { return entry_ == nullptr || entry_->traces.empty(); }

}  // namespace octile::ops
