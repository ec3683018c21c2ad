// Going on from a training run's newest checkpoint.
#pragma once

#include <string>
#include <string_view>

#include "common/optimizer.hpp"

namespace tenon::examples {

// Stands for a run's data in its identity.
std::string fingerprint(std::string_view data);

// Restores the optimiser and its parameters, and gives the steps taken so far: 0 if there is no
// checkpoint. Each step takes one batch, so that is the loader's position too. `identity` holds, by
// flag, what a run must keep from start to end, and is saved as each checkpoint's metadata.
// `folder_flag` names the folder in errors. A new run's folder is made now, to fail early.
std::int64_t resume(const CheckpointFolder& folder, const Metadata& identity,
                    std::string_view folder_flag, const AdamW& optimizer, bool quiet = false);

// The loader's bookmark after `step` steps of the run with this `identity`.
std::string bookmark_at(std::int64_t step, std::int64_t example_count, const Metadata& identity);

}  // namespace tenon::examples
