// Removing the files that no save needs any more. What cannot be removed costs only space, and a
// later save tries again, so these do not throw.
#pragma once

#include "services/checkpoint/file.hpp"

namespace tenon::checkpoint {

// A folder that must be listed now and then is listed once for this many files that it has, so that
// filling it takes linear time.
inline constexpr std::size_t files_listed_per_save = 256;

// What killed saves have left beside `target`.
void remove_leftovers(const Path& target);

// The shards of earlier saves to `index`, unless some index in the folder still names them.
void remove_unused_shards(const Path& index);

}  // namespace tenon::checkpoint
