#include "cli/stop.h"

#include <atomic>
#include <csignal>

namespace octile::cli {
namespace {

std::atomic<bool> stop_requested = false;

}  // namespace

// Repeats are ignored, since `timeout` and job schedulers send one signal by two routes.
void stop_on_signals() {
  const auto stop = [](int) { request_stop(); };
  // The last three are how schedulers warn that a job's time is nearly up.
  for (const int signal : {SIGINT, SIGTERM, SIGPIPE, SIGUSR1, SIGUSR2, SIGXCPU})
    std::signal(signal, stop);
  // Under `nohup` the run goes on.
  if (std::signal(SIGHUP, stop) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
}

void request_stop() { stop_requested = true; }

bool is_stop_requested() { return stop_requested; }

}  // namespace octile::cli
