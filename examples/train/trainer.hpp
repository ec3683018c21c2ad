#pragma once

#include "settings.hpp"
#include "tenon/communicator.hpp"

namespace tenon::examples {

// The whole job: resumes, trains, saves, and prints the results on rank 0.
void train(const TrainSettings& settings, const Communicator& ranks);

}  // namespace tenon::examples
