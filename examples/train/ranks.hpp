#pragma once

#include <functional>

#include "tenon/communicator.hpp"

namespace tenon::examples {

// Calls `job` with the ranks that mpirun started, or with one rank alone. If it throws on one of
// several ranks, that rank prints the message and ends them all.
void run_on_ranks(const std::function<void(const Communicator&)>& job);

}  // namespace tenon::examples
