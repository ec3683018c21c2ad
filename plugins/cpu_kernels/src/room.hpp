// Asking the system for resources ahead of a library that ends the process when it gets none.
// The program's threads may take them in between, so callers ask for more than they need.
#pragma once

#include <cstddef>
#include <mutex>

namespace tenon::cpu {

// Held from the question until the library has taken its share, and around the kernels' own large
// allocations, so that two threads do not count on the same room.
std::mutex& room_mutex();

// Whether that much more memory can be mapped, in a mapping for each MiB.
bool has_room_for_mappings(std::size_t mebibytes);

// Whether that many more threads can run at once, and have some memory.
bool has_room_for_threads(int count);

}  // namespace tenon::cpu
