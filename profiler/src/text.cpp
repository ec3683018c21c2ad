#include "text.hpp"

#include <array>
#include <boost/locale/utf.hpp>
#include <cmath>
#include <cstdio>
#include <initializer_list>

namespace tenon::profiler {
namespace {

constexpr std::size_t longest_text = 1000;

std::string escaped(unsigned char byte) {
  constexpr std::string_view digits = "0123456789abcdef";
  return {'\\', 'x', digits[byte / 16], digits[byte % 16]};
}

// Of the character at the start of `bytes`; 0 if it is not valid.
std::size_t character_length(std::string_view bytes) {
  namespace utf = boost::locale::utf;
  auto next = bytes.begin();
  const utf::code_point code = utf::utf_traits<char>::decode(next, bytes.end());
  return utf::is_valid_codepoint(code) ? next - bytes.begin() : 0;
}

std::string fixed(double value, int decimals) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%.*f", decimals, value);
  return text.data();
}

// Three significant digits, in the largest unit that fits.
std::string scaled(double value, double ratio, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; std::abs(value) >= 999.5 && unit + 1 != units.end(); ++unit) value /= ratio;
  const double size = std::abs(value);
  return fixed(value, unit == units.begin() || size >= 99.95 ? 0
                      : size >= 9.995                        ? 1
                                                             : 2) +
         " " + *unit;
}

}  // namespace

std::string valid_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty() && text.size() < longest_text) {
    const std::size_t length = character_length(bytes);
    text += length == 0 ? escaped(bytes[0]) : bytes.substr(0, length);
    bytes.remove_prefix(length == 0 ? 1 : length);
  }
  return bytes.empty() ? text : text + "...";
}

std::string duration_text(double nanoseconds) {
  return scaled(nanoseconds, 1000, {"ns", "us", "ms", "s"});
}

std::string bytes_text(double bytes) {
  return scaled(bytes, 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
}

std::string rate_text(double rate, std::string_view unit) {
  return scaled(rate, 1000, {"", "k", "M", "G", "T", "P"}) + std::string(unit);
}

std::string percent_text(double share) { return fixed(100 * share, 1) + "%"; }

std::string count_text(std::uint64_t count) {
  std::string text = std::to_string(count);
  for (std::size_t at = text.size(); at > 3; at -= 3) text.insert(at - 3, ",");
  return text;
}

std::string counted(std::uint64_t count, std::string_view noun, std::string_view plural) {
  const std::string number = count_text(count) + " ";
  if (count == 1) return number + std::string(noun);
  return number + (plural.empty() ? std::string(noun) + "s" : std::string(plural));
}

}  // namespace tenon::profiler
