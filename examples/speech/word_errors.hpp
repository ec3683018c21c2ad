#pragma once

#include <string>
#include <vector>

namespace tenon::speech {

// All word edits over all reference words. In every script it ignores case, how a character is
// encoded, and punctuation but an apostrophe inside a word; and tags such as <s>. In scripts that
// put no spaces between words, such as Chinese and Thai, each character counts as a word.
double word_error_rate(const std::vector<std::string>& references,
                       const std::vector<std::string>& hypotheses);

}  // namespace tenon::speech
