#include "word_errors.hpp"

#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/uscript.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "tenon/error.hpp"

namespace tenon::speech {
namespace {

using Words = std::vector<std::u32string>;

std::string without_tags(std::string text) {
  for (std::size_t at = 0; (at = text.find('<', at)) != std::string::npos;) {
    const std::size_t end = text.find_first_of("<> ", at + 1);
    if (end != std::string::npos && text[end] == '>') std::fill(&text[at], &text[end], ' ');
    at = end;
  }
  return text;
}

icu::UnicodeString folded(const std::string& text) {
  icu::UnicodeString units = icu::UnicodeString::fromUTF8(text);
  // These serve as apostrophes.
  for (std::int32_t at = 0; at < units.length(); ++at) {
    if (std::u16string_view(u"\u2019\u02bc\u00b4").find(units[at]) != std::u16string_view::npos)
      units.setCharAt(at, '\'');
  }
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* const folding = icu::Normalizer2::getNFKCCasefoldInstance(status);
  if (folding != nullptr) units = folding->normalize(units, status);
  if (U_FAILURE(status)) throw Error(ErrorCode::bad_data, u_errorName(status));
  return units;
}

Words words_of(const std::string& text) {
  const icu::UnicodeString units = folded(without_tags(text));
  Words words(1);
  bool stands_alone = false;
  for (std::int32_t at = 0; at < units.length(); at = units.moveIndex32(at, 1)) {
    const UChar32 c = units.char32At(at);
    // Turkish pairs I with a dotless i, and a dotted I with i. Armenian marks a question in a word.
    if ((c == u'\u0307' && words.back().ends_with('i')) || (c >= u'\u055b' && c <= u'\u055e'))
      continue;
    const bool is_letter = (U_GET_GC_MASK(c) & (U_GC_L_MASK | U_GC_N_MASK)) != 0;
    const bool goes_on = (U_GET_GC_MASK(c) & U_GC_M_MASK) != 0 ||
                         (c == '\'' && !stands_alone && u_isalpha(units.char32At(at + 1)) != 0);
    if (!goes_on) {
      UErrorCode ignored = U_ZERO_ERROR;
      const bool after_one = std::exchange(
          stands_alone, uscript_breaksBetweenLetters(uscript_getScript(c, &ignored)) != 0);
      if ((!is_letter || stands_alone || after_one) && !words.back().empty()) words.emplace_back();
    }
    if (is_letter || (goes_on && !words.back().empty())) {
      words.back() += static_cast<char32_t>(c == u'\u0131' ? 'i' : c);
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

std::size_t edit_distance(const Words& a, const Words& b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const std::u32string& word : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t best =
          std::min({row[j] + 1, row[j + 1] + 1, diagonal + (word == b[j] ? 0 : 1)});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

}  // namespace

double word_error_rate(const std::vector<std::string>& references,
                       const std::vector<std::string>& hypotheses) {
  std::size_t edits = 0;
  std::size_t words = 0;
  for (std::size_t i = 0; i < references.size(); ++i) {
    const Words reference = words_of(references[i]);
    edits += edit_distance(reference, words_of(hypotheses.at(i)));
    words += reference.size();
  }
  return static_cast<double>(edits) / static_cast<double>(std::max<std::size_t>(words, 1));
}

}  // namespace tenon::speech
