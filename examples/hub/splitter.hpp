// Cutting text with a tokenizer's regular expression.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "hub/json.hpp"

struct re_pattern_buffer;

namespace tenon::hub {

// Patterns are Oniguruma's, as they are in the `tokenizers` package.
class Splitter {
 public:
  // Throws through `where` for a pattern that is wrong or too long.
  Splitter(std::string_view pattern, const Json& where);

  // Cuts each piece, which is valid UTF-8, before and after each match. Throws if the pattern
  // backtracks out of proportion to the text.
  void split(std::vector<std::string_view>& pieces) const;

 private:
  std::shared_ptr<re_pattern_buffer> pattern_;
};

}  // namespace tenon::hub
