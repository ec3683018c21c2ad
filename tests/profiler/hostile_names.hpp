#pragma once

#include <string>
#include <vector>

namespace tenon::testing {

// Names that must stay text wherever they go. Only the last is not valid UTF-8.
inline std::vector<std::string> hostile_names() {
  return {"say \"hi\" \\ 'there'",
          "two\nlines",
          "</script><script>console.error('ran')</script><!--",
          "<img src=x onerror=console.error('ran')> &amp; {{data}}",
          std::string("\x1b[31m\a\0\xc2\x9b", 9),
          "__proto__",
          "caf\xc3\xa9 \xf0\x9f\x90\x8c",
          "bad \xff\xed\xa0\x80\xc3"};
}

inline constexpr const char* invalid_name_as_shown = R"(bad \xff\xed\xa0\x80\xc3)";

}  // namespace tenon::testing
