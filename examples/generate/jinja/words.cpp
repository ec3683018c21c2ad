// From a template's source to its words, with white space removed where Jinja removes it.
#include <unicode/uchar.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <algorithm>

#include "generate/jinja/syntax.hpp"

namespace tenon::generate::jinja {
namespace {

constexpr auto nowhere = std::string_view::npos;

class Reader {
 public:
  explicit Reader(std::string_view source) : rest_(source) {}

  std::vector<Word> read() {
    while (!rest_.empty()) {
      std::size_t tag = rest_.find('{');
      while (tag != nowhere && rest_.substr(tag + 1, 1).find_first_of("{%#") == nowhere) {
        tag = rest_.find('{', tag + 1);
      }
      const bool starts_line = after_newline_;
      std::string_view text = take(tag);
      const std::string opening(take(2));
      if (skip("-")) {
        text = strip(text, false, true);
      } else if (!skip("+") && (opening == "{%" || opening == "{#")) {
        const std::size_t indent = text.rfind('\n') + 1;
        if ((indent > 0 || starts_line) && strip(text.substr(indent), true, false).empty()) {
          text = text.substr(0, indent);
        }
      }
      if (!text.empty()) add(Word::text, text);
      if (opening == "{#") {
        skip_comment();
      } else if (!opening.empty()) {
        add(Word::sign, opening);
        read_tag(opening == "{{" ? "}}" : "%}");
      }
    }
    add(Word::end, "");
    return std::move(words_);
  }

 private:
  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) after_newline_ = taken.back() == '\n';
    return taken;
  }
  bool skip(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void skip_space() { take(rest_.size() - strip(rest_, true, false).size()); }
  void add(Word::Kind kind, std::string_view text) {
    words_.push_back({kind, std::string(text), line_});
  }

  bool skip_closing(const std::string& closing) {
    const bool block = closing != "}}";
    if (skip("-" + closing)) {
      skip_space();
    } else if (skip(closing)) {
      if (block) skip("\n");
    } else {
      return block && skip("+" + closing);
    }
    return true;
  }

  void skip_comment() {
    while (!skip_closing("#}")) {
      if (take(1).empty()) fail(line_, "ends inside a comment");
    }
  }

  void read_tag(const std::string& closing) {
    constexpr std::string_view letters =
        "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    int braces = 0;
    for (skip_space(); braces > 0 || !skip_closing(closing); skip_space()) {
      if (rest_.empty()) fail(line_, "ends before its " + closing);
      const char first = rest_[0];
      if (first == '\'' || first == '"') {
        read_string();
      } else if (const std::size_t letter = letters.find(first); letter != nowhere) {
        add(letter < 10 ? Word::number : Word::name, take(rest_.find_first_not_of(letters)));
      } else {
        constexpr std::string_view pairs[]{"==", "!=", "<=", ">=", "//", "**"};
        add(Word::sign, take(std::ranges::count(pairs, rest_.substr(0, 2)) + 1));
        braces += first == '{' ? 1 : first == '}' ? -1 : 0;
      }
    }
    add(Word::sign, closing);
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!skip(quote)) {
      if (rest_.empty()) fail(line_, "ends inside a string");
      if (!skip("\\")) {
        text += take(1);
      } else if (skip("u")) {
        const std::string digits(take(4));
        const bool hex =
            digits.size() == 4 && digits.find_first_not_of("0123456789abcdefABCDEF") == nowhere;
        const UChar32 point = hex ? std::stoi(digits, nullptr, 16) : -1;
        if (!hex || U_IS_SURROGATE(point)) fail(line_, "has the escape \\u" + digits);
        icu::UnicodeString(point).toUTF8String(text);
      } else {
        const std::string_view escape = take(1);
        const std::size_t known = std::string_view("ntr\\'\"").find(escape);
        if (known == nowhere) fail(line_, "has the escape \\" + std::string(escape));
        text += "\n\t\r\\'\""[known];
      }
    }
    add(Word::string, text);
  }

  std::string_view rest_;
  std::vector<Word> words_;
  int line_ = 1;
  bool after_newline_ = true;
};

}  // namespace

std::string_view strip(std::string_view text, bool left, bool right) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  std::int32_t begin = 0, end = static_cast<std::int32_t>(text.size());
  UChar32 point = 0;
  for (std::int32_t next = 0; left && begin < end; begin = next) {
    U8_NEXT(bytes, next, end, point);  // NOLINT(bugprone-inc-dec-in-conditions): ICU's macro
    if (u_isspace(point) == 0) break;
  }
  for (std::int32_t next = end; right && begin < end; end = next) {
    U8_PREV(bytes, begin, next, point);
    if (u_isspace(point) == 0) break;
  }
  return text.substr(begin, end - begin);
}

std::vector<Word> read_words(std::string_view source) {
  std::string plain;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") plain += source[at] == '\r' ? '\n' : source[at];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return Reader(plain).read();
}

}  // namespace tenon::generate::jinja
