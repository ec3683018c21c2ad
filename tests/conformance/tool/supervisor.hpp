// Runs the checks in a child process, so that a crash or a hang costs only one of them.
#pragma once

namespace tenon::conform {

// Runs the checks that GoogleTest's filter selects and prints the closing table. Returns the exit
// status.
int supervise();

}  // namespace tenon::conform
