#pragma once

#include "octile/runtime/device/cuda/driver.h"
#include "octile/runtime/device/foreign_stream.h"

namespace octile::cuda {

// With `dependent_launch`, each kernel may set itself up while the one before it is finishing.
std::unique_ptr<Stream> make_stream(std::shared_ptr<const Card> card, bool dependent_launch);
std::unique_ptr<Stream> make_stream(std::shared_ptr<const Card> card, bool dependent_launch,
                                    ForeignStream foreign);

// Holds back what follows on `stream` until the work now on `other` is done. Both must be from
// make_stream(). If `other` is capturing, `stream` joins that capture until it is waited for.
void wait_for(Stream& stream, Stream& other);

}  // namespace octile::cuda
