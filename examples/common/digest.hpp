// Short names for a run's data and model, which change if any of their bytes does.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tenon::examples {

// XXH3's 128 bits, in hexadecimal. Checkpoints hold these, so they are the same in every release.
std::string digest(std::string_view bytes);
// Likewise. It refuses all but a regular file, since nothing else is sure to be the same twice.
std::string digest_of_file(const std::filesystem::path& path);

// What training state 1 holds in place of a digest.
std::string digest_of_state_1(std::string_view bytes);

}  // namespace tenon::examples
