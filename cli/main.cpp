#include <algorithm>
#include <new>

#include "cli/commands.h"
#include "cli/output.h"
#include "octile/compiler/support/error.h"

namespace octile::cli {
namespace {

enum ExitStatus { kSuccess = 0, kFailure = 1, kBadInput = 2 };

std::vector<CommandEntry> commands() { return {}; }

// A message may quote a file's name or contents, and must stay one line all the same.
int fail(ExitStatus status, std::string message) {
  std::ranges::replace_if(message, [](unsigned char letter) { return letter < ' '; }, ' ');
  notice("error: " + message);
  return status;
}

int run(int argc, char** argv) {
  try {
    dispatch(commands(), argc, argv);
    return kSuccess;
  } catch (const InputError& error) {
    return fail(kBadInput, error.what());
  } catch (const std::bad_alloc&) {
    return fail(kFailure, "the host ran out of memory");
  } catch (const std::exception& error) {
    return fail(kFailure, error.what());
  }
}

}  // namespace
}  // namespace octile::cli

int main(int argc, char** argv) { return octile::cli::run(argc, argv); }
