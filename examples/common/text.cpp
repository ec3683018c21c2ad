#include "common/text.hpp"

#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "tenon/error.hpp"

namespace tenon::examples {
namespace {

icu::LocalUConverterPointer open_strictly(const char* encoding) {
  UErrorCode status = U_ZERO_ERROR;
  icu::LocalUConverterPointer converter(ucnv_open(encoding, &status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &status);
  if (U_FAILURE(status)) converter.adoptInstead(nullptr);
  return converter;
}

// Files that were joined have a byte-order mark at the start of a later line too.
void make_lines_plain(std::string& text) {
  std::size_t to = 0;
  for (std::size_t from = 0; from < text.size(); ++from) {
    if ((to == 0 || text[to - 1] == '\n') && text.compare(from, 3, "\uFEFF") == 0) {
      from += 2;
    } else if (text[from] != '\r' || text[from + 1] != '\n') {
      text[to++] = text[from] == '\r' ? '\n' : text[from];
    }
  }
  text.resize(to);
}

}  // namespace

bool is_encoding(const std::string& name) {
  // Plain "UTF-16" and "UTF-32" leave the order of the bytes to be guessed.
  const icu::LocalUConverterPointer converter = open_strictly(name.c_str());
  return !name.empty() && converter.isValid() && ucnv_getType(converter.getAlias()) != UCNV_UTF16 &&
         ucnv_getType(converter.getAlias()) != UCNV_UTF32;
}

std::string read_text_file(const std::string& path, const std::string& encoding,
                           std::size_t most_mib) {
  const auto refuse = [&](const std::string& problem, const char* advice) {
    throw Error(ErrorCode::bad_data, path + problem + (encoding.empty() ? advice : ""));
  };
  const auto check_size = [&](std::uintmax_t bytes) {
    if (bytes <= most_mib << 20) return;
    refuse(" is larger than the limit of " + std::to_string(most_mib) + " MiB", "");
  };
  std::error_code no_size;
  if (const auto size = std::filesystem::file_size(path, no_size); !no_size) check_size(size);

  std::ifstream file(path, std::ios::binary);
  std::string name = encoding.empty() ? "UTF-8" : encoding, text;
  icu::LocalUConverterPointer converter;
  std::array<char, 1 << 14> bytes{};
  std::array<UChar, 4 * bytes.size()> units{};
  for (std::size_t offset = 0; !file.eof(); offset += file.gcount()) {
    if (!file.read(bytes.data(), bytes.size()) && !file.eof()) {
      throw Error(errno == ENOENT ? ErrorCode::not_found : ErrorCode::io,
                  "cannot read " + path + ": " + std::strerror(errno));
    }
    check_size(offset + file.gcount());
    UErrorCode status = U_ZERO_ERROR;
    if (offset == 0) {
      const char* marked =
          ucnv_detectUnicodeSignature(bytes.data(), file.gcount(), nullptr, &status);
      if (marked != nullptr) name = marked;
      converter = open_strictly(name.c_str());
      if (converter.isNull()) refuse(" cannot be read: there is no encoding " + name, "");
    }
    const char* from = bytes.data();
    UChar* to = units.data();
    ucnv_toUnicode(converter.getAlias(), &to, to + units.size(), &from, from + file.gcount(),
                   nullptr, static_cast<UBool>(file.eof()), &status);
    if (std::find(units.data(), to, 0) != to) {
      refuse(" is not a text file: it holds zero bytes",
             ". Save it as plain text or, if it is UTF-16, pass --encoding UTF-16LE");
    }
    if (U_FAILURE(status)) {
      std::array<char, 32> invalid{};
      std::int8_t count = invalid.size();
      status = U_ZERO_ERROR;
      ucnv_getInvalidChars(converter.getAlias(), invalid.data(), &count, &status);
      refuse(" is not " + name + " at byte offset " +
                 std::to_string(offset + (from - bytes.data()) - count),
             ". Save it as UTF-8, or name its encoding, as in --encoding windows-1252");
    }
    icu::UnicodeString(0, units.data(), to - units.data()).toUTF8String(text);
  }
  make_lines_plain(text);
  return text;
}

std::vector<Line> split_lines(std::string_view text, const std::string& path,
                              std::size_t most_lines) {
  std::vector<Line> lines;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.find_first_not_of(" \t\v\f") == std::string::npos) continue;
    if (lines.size() == most_lines) {
      throw Error(ErrorCode::bad_data,
                  path + " has more than the limit of " + std::to_string(most_lines) + " lines");
    }
    lines.push_back({number, std::string(line)});
  }
  return lines;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  return icu::UnicodeString::fromUTF8(bytes).toUTF8String(text);
}

std::string take_whole_characters(std::string& bytes) {
  std::size_t whole = bytes.size();
  U8_TRUNCATE_IF_INCOMPLETE(reinterpret_cast<const std::uint8_t*>(bytes.data()), 0, whole);
  std::string text = repair_utf8(std::string_view(bytes).substr(0, whole));
  bytes.erase(0, whole);
  return text;
}

std::string printable(std::string_view bytes) {
  icu::UnicodeString text = icu::UnicodeString::fromUTF8(bytes);
  for (std::int32_t at = 0; at < text.length(); ++at) {
    const char16_t unit = text[at];
    if (u_charType(unit) == U_CONTROL_CHAR && unit != '\n' && unit != '\t') {
      text.setCharAt(at, u'\uFFFD');
    }
  }
  std::string shown;
  return text.toUTF8String(shown);
}

}  // namespace tenon::examples
