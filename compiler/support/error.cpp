#include "octile/compiler/support/error.h"

namespace octile {

void internal_error(std::string_view what, std::source_location where) {
  throw InternalError(fmt::format("internal error at {}:{}: {}; please report it",
                                  where.file_name(), where.line(), what));
}

}  // namespace octile
