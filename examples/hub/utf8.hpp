// Making text of bytes. A model's tokens may split a character, or spell none at all.
#pragma once

#include <string>
#include <string_view>

namespace tenon::hub {

// Removes from `bytes` and returns all but a last character that more bytes could still complete.
// What is malformed becomes U+FFFD, once for each longest prefix of a valid sequence.
std::string take_whole_characters(std::string& bytes);

// The same for bytes that have ended.
std::string repair_utf8(std::string_view bytes);

}  // namespace tenon::hub
