#pragma once

// A request to stop, for a command that has something to save first.
namespace octile::cli {

// From now on, a signal that would end the process makes the request instead.
void stop_on_signals();
void request_stop();
bool is_stop_requested();

}  // namespace octile::cli
