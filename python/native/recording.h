#pragma once

#include <set>
#include <string>

#include "python/native/arguments.h"
#include "python/native/tape.h"

namespace octile::python {

struct Passes {
  Function forward;   // replies with its results, and if it is training, with an Object
  Function backward;  // takes that as `forward`, and `d_y` for the first result, besides the rest
};

// Both passes of a function, for arguments of one shape. They run once, with no memory and no
// launches, and leave two tapes. So a pass costs the host little more than its launches, and all
// that lasts from one pass to the other is in buffers that the caller owns. These are, in order:
//
//   those that the arguments lie in
//   the reserve, with what the forward pass makes only for the backward pass
//   each forward result
//   `d_y`
//   each backward result
//
// The rows of `d_y`, and each result's buffer, are padded to 16 bytes. A download gives zeros.
class Recording final : public Object {
 public:
  // The tensors among `arguments` have Addresses in the first `buffers` buffers.
  Recording(Device& device, bool is_capturing, Passes passes, Arguments arguments, int buffers);

  [[nodiscard]] const Tape& forward() const { return forward_; }
  [[nodiscard]] const Tape& backward() const { return backward_; }
  [[nodiscard]] std::int64_t tokens() const { return tokens_; }
  [[nodiscard]] std::size_t reserve_bytes() const { return reserve_bytes_; }
  // Which of the buffers before `d_y` the caller must keep.
  [[nodiscard]] const std::set<int>& used_by_backward() const { return used_by_backward_; }

 private:
  std::int64_t tokens_;
  std::set<std::string, std::less<>> names_;  // of the tapes' arguments
  Tape forward_, backward_;
  std::size_t reserve_bytes_ = 0;
  std::set<int> used_by_backward_;
};

}  // namespace octile::python
