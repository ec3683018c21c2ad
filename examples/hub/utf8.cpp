#include "hub/utf8.hpp"

namespace tenon::hub {
namespace {

constexpr std::string_view replacement = "\xEF\xBF\xBD";

// 0 for a byte that begins no character.
std::size_t sequence_length(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

// The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF.
bool continues(unsigned char lead, std::size_t place, unsigned char byte) {
  if (byte < 0x80 || byte > 0xBF) return false;
  if (place > 1) return true;
  return !(lead == 0xE0 && byte < 0xA0) && !(lead == 0xED && byte > 0x9F) &&
         !(lead == 0xF0 && byte < 0x90) && !(lead == 0xF4 && byte > 0x8F);
}

}  // namespace

std::string take_whole_characters(std::string& bytes) {
  std::string text;
  std::size_t begin = 0;
  while (begin < bytes.size()) {
    const std::string_view rest = std::string_view(bytes).substr(begin);
    const std::size_t length = sequence_length(rest[0]);
    std::size_t valid = 1;
    while (valid < length && valid < rest.size() && continues(rest[0], valid, rest[valid])) ++valid;
    if (valid < length && valid == rest.size()) break;
    text += valid == length ? rest.substr(0, length) : replacement;
    begin += valid;
  }
  bytes.erase(0, begin);
  return text;
}

std::string repair_utf8(std::string_view bytes) {
  std::string rest(bytes);
  std::string text = take_whole_characters(rest);
  if (!rest.empty()) text += replacement;
  return text;
}

}  // namespace tenon::hub
