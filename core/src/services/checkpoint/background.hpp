#pragma once

#include "tenon/checkpoint.hpp"

namespace tenon::checkpoint {

struct Save;

PendingSave start_in_background(Save save);

// Every save begins with the first, and calls the second once it has been written or started: a
// failed background save is thrown then, and does not cost the next one too.
void wait_for_earlier_saves();
void throw_earlier_failure(std::string_view outcome);

}  // namespace tenon::checkpoint
