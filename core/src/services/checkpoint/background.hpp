#pragma once

#include "tenon/checkpoint.hpp"

namespace tenon::checkpoint {

struct Save;

PendingSave start_in_background(Save save);

// For shutdown and exit: waits for the background saves, and logs errors that no one has been
// given.
void finish_saves() noexcept;

}  // namespace tenon::checkpoint
