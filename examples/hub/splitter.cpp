#include "hub/splitter.hpp"

#define ONIG_ESCAPE_UCHAR_COLLISION
#include <oniguruma.h>

#include <array>
#include <climits>
#include <stdexcept>
#include <utility>

namespace tenon::hub {
namespace {

constexpr std::size_t longest_pattern = 16 << 10;
// Each search may backtrack a little. What goes beyond that is taken from the text's allowance.
constexpr std::size_t free_retries = 256;
constexpr std::size_t retries_per_byte = 1024;

const OnigUChar* bytes_of(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.data());
}

class Search {
 public:
  explicit Search(OnigRegex pattern) : pattern_(pattern) {}

  void begin(std::string_view text) {
    text_ = text;
    allowance_ = retries_per_byte * (text.size() + 16);
  }

  // The first match from `from` on, or else the empty one at the end.
  std::pair<std::size_t, std::size_t> next(std::size_t from) {
    const OnigUChar* end = bytes_of(text_) + text_.size();
    for (std::size_t retries = free_retries; retries <= allowance_; allowance_ -= retries) {
      onig_set_retry_limit_in_match_of_match_param(limits_.get(), ULONG_MAX);
      onig_set_retry_limit_in_search_of_match_param(limits_.get(), retries);
      const int status =
          onig_search_with_param(pattern_, bytes_of(text_), end, bytes_of(text_) + from, end,
                                 match_.get(), ONIG_OPTION_NONE, limits_.get());
      if (status >= 0) return {match_->beg[0], match_->end[0]};
      if (status == ONIG_MISMATCH) return {text_.size(), text_.size()};
      retries *= 4;
      if (status != ONIGERR_RETRY_LIMIT_IN_SEARCH_OVER || retries > allowance_) break;
    }
    throw std::runtime_error("the tokenizer's pattern backtracks past the limit of " +
                             std::to_string(retries_per_byte) + " steps for each byte of text");
  }

 private:
  OnigRegex pattern_;
  std::string_view text_;
  std::size_t allowance_ = 0;
  std::shared_ptr<OnigRegion> match_{onig_region_new(),
                                     [](OnigRegion* region) { onig_region_free(region, 1); }};
  std::shared_ptr<OnigMatchParam> limits_{onig_new_match_param(), onig_free_match_param};
};

}  // namespace

Splitter::Splitter(std::string_view pattern, const Json& where) {
  static OnigEncoding utf8 = ONIG_ENCODING_UTF8;
  [[maybe_unused]] static const int started = onig_initialize(&utf8, 1);
  if (pattern.size() > longest_pattern) where.refuse("the limit for a pattern is 16 KiB");
  OnigRegex compiled = nullptr;
  OnigErrorInfo details{};
  const int status = onig_new(&compiled, bytes_of(pattern), bytes_of(pattern) + pattern.size(),
                              ONIG_OPTION_NONE, utf8, ONIG_SYNTAX_DEFAULT, &details);
  if (status != ONIG_NORMAL) {
    std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> reason{};
    const int length = onig_error_code_to_str(reason.data(), status, &details);
    where.refuse("it is no pattern: " + std::string(reason.data(), reason.data() + length));
  }
  pattern_.reset(compiled, onig_free);
}

void Splitter::split(std::vector<std::string_view>& pieces) const {
  Search search(pattern_.get());
  for (const std::string_view text : std::exchange(pieces, {})) {
    search.begin(text);
    for (std::size_t done = 0, from = 0; done < text.size();) {
      const auto [begin, end] = search.next(from);
      for (const std::size_t cut : {begin, end}) {
        if (cut <= done) continue;
        pieces.push_back(text.substr(done, cut - done));
        done = cut;
      }
      // An empty match cuts too, and the search then goes on from the next character.
      const bool stuck = end <= from && from < text.size();
      from = stuck ? from + ONIGENC_MBC_ENC_LEN(ONIG_ENCODING_UTF8, bytes_of(text) + from) : end;
    }
  }
}

}  // namespace tenon::hub
