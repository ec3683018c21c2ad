#pragma once

#include <boost/locale/utf.hpp>
#include <string>
#include <string_view>

namespace tenon::detail {

// Text from a file, which must not steer the terminal: each byte of a control character, or of what
// is not UTF-8, is shown as in "\x1b".
inline std::string printable(std::string_view text) {
  namespace utf = boost::locale::utf;
  constexpr std::string_view digits = "0123456789abcdef";
  std::string shown;
  while (!text.empty()) {
    auto next = text.begin();
    const utf::code_point code = utf::utf_traits<char>::decode(next, text.end());
    const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    if (utf::is_valid_codepoint(code) && !control) {
      shown.append(text.begin(), next);
      text = {next, text.end()};
    } else {
      const auto byte = static_cast<unsigned char>(text.front());
      shown += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
      text.remove_prefix(1);
    }
  }
  return shown;
}

}  // namespace tenon::detail
