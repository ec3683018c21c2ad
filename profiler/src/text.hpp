// Text for people.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tenon::profiler {

// Spells each byte that is not part of valid UTF-8 as \xNN, and cuts very long texts short.
std::string valid_utf8(std::string_view bytes);

std::string duration_text(double nanoseconds);              // "1.25 ms"
std::string bytes_text(double bytes);                       // "3.00 MiB"
std::string rate_text(double rate, std::string_view unit);  // "1.50 GB/s" for 1.5e9 and "B/s"
std::string percent_text(double share);                     // "12.5%" for 0.125
std::string count_text(std::uint64_t count);                // "12,345"
// "1 step", "2 steps"; `plural` if adding an s does not do.
std::string counted(std::uint64_t count, std::string_view noun, std::string_view plural = {});

}  // namespace tenon::profiler
