#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <new>
#include <tuple>

#include "cli/commands.h"
#include "cli/output.h"
#include "octile/compiler/support/error.h"

namespace octile::cli {
namespace {

enum ExitStatus { kSuccess = 0, kFailure = 1, kBadInput = 2 };

std::vector<CommandEntry> commands() {
  return {
      {"train", "Train or fine-tune a language model", make_train},
      {"prepare", "Turn chats and other records into tokens, ahead of a job", make_prepare},
      {"generate", "Continue a prompt with a trained model", make_generate,
       "lower --tokens, shorten --prompt, or give --precision fp8"},
      {"eval", "Measure a model's perplexity on a file", make_eval,
       "lower --seq, or give --precision fp8"},
      {"convert", "Store a model in FP8, or prune it 2:4", make_convert,
       "lower --seq, or leave out --data"},
      {"compile", "Show an op as tile IR, LLVM IR or PTX", make_compile},
      {"warmup", "Compile and tune a model's kernels, or a list of shapes, ahead of a job",
       make_warmup, "lower --batch or the sizes in --shapes"},
      {"cache", "List, verify or clear the cache of kernels and timings", make_cache},
      {"bench", "Time kernels beside cuBLASLt, or profile a training step", make_bench,
       "lower --shape or --batch"},
      {"info", "Show the GPU, the driver, the path chosen and the cache", make_info},
  };
}

int fail(ExitStatus status, const std::string& message) {
  notice("error: " + message);
  return status;
}

// Files are mapped, so reading one that has shrunk raises SIGBUS.
void fail_on_bus_error(int /*signal*/) {
  constexpr std::string_view kLine =
      "octile: error: a file was cut short while in use, or can no longer be read (SIGBUS)\n";
  std::ignore = write(STDERR_FILENO, kLine.data(), kLine.size());
  _exit(kFailure);
}

int run(int argc, char** argv) {
  // A file-size limit then fails a write, as a full disk does, instead of killing the process.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGBUS, fail_on_bus_error);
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
