#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "octile/runtime/device/cuda/api.h"

namespace octile::cuda {

// The driver's library, opened and initialised.
struct Driver : Api {
  // Throws InputError, with the cause, if it is missing, too old or finds no GPU.
  explicit Driver(const std::string& library);

  [[nodiscard]] int count_cards() const;
  [[nodiscard]] std::string explain(Result result) const;
  // Throws Error or OutOfMemory: "<action> failed: <the driver's words>".
  void check(Result result, std::string_view action) const;

  std::string path;
  std::string version;  // "580.65.06 (CUDA 13.0)"
};

// A share in one card's primary context, which other libraries in the process use too.
class Card {
 public:
  Card(const std::string& library, int index);
  Card(const Card&) = delete;
  Card& operator=(const Card&) = delete;
  ~Card();

  // Makes the context current on this thread, as nearly every call into the driver needs.
  [[nodiscard]] const Driver& enter() const;

  [[nodiscard]] std::string name() const;
  [[nodiscard]] int attribute(int which) const;
  [[nodiscard]] int capability() const;
  // Whether Linux manages the card's memory, as on a DGX Spark or a GH200.
  [[nodiscard]] bool has_unified_memory() const;

 private:
  Driver driver_;
  DeviceId id_ = 0;
  ContextHandle context_ = nullptr;
};

// Owns one of the driver's objects. It is empty until the driver has written to `out()`.
template <class Handle, Result (*Api::*Destroy)(Handle)>
class Owned {
 public:
  explicit Owned(std::shared_ptr<const Card> card) : card_(std::move(card)) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  // After a kernel has faulted every call fails, and that has been reported already.
  ~Owned() {
    if (handle_ != nullptr) (driver().*Destroy)(handle_);
  }

  [[nodiscard]] Handle get() const { return handle_; }
  [[nodiscard]] Handle* out() { return &handle_; }
  [[nodiscard]] const std::shared_ptr<const Card>& card() const { return card_; }
  [[nodiscard]] const Driver& driver() const { return card_->enter(); }

 private:
  std::shared_ptr<const Card> card_;
  Handle handle_ = nullptr;
};

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

}  // namespace octile::cuda
