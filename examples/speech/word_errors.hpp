#pragma once

#include <string>
#include <vector>

namespace tenon::speech {

// All word edits over all reference words. ASCII case and punctuation but the apostrophe, and tags
// such as <s>, are ignored.
double word_error_rate(const std::vector<std::string>& references,
                       const std::vector<std::string>& hypotheses);

}  // namespace tenon::speech
