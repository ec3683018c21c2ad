#include "word_errors.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace tenon::speech {
namespace {

std::vector<std::string> words_of(const std::string& text) {
  std::vector<std::string> words(1);
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto c = static_cast<unsigned char>(text[at]);
    if (c == '<' && text.find('>', at) < text.find(' ', at)) at = text.find('>', at);
    // U+2000 to U+203F are spaces, dashes and quotes; U+2019 serves as an apostrophe.
    if (text.compare(at, 2, "\xe2\x80") == 0) {
      if (text.compare(at, 3, "\u2019") == 0) {
        words.back() += '\'';
      } else {
        words.emplace_back();
      }
      at += 2;
    } else if (c >= 0x80 || std::isalnum(c) != 0 || c == '\'') {
      words.back() += static_cast<char>(std::tolower(c));
    } else {
      words.emplace_back();
    }
  }
  std::erase(words, "");
  return words;
}

std::size_t edit_distance(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const std::string& word : a) {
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
    const std::vector<std::string> reference = words_of(references[i]);
    edits += edit_distance(reference, words_of(hypotheses.at(i)));
    words += reference.size();
  }
  return static_cast<double>(edits) / static_cast<double>(std::max<std::size_t>(words, 1));
}

}  // namespace tenon::speech
