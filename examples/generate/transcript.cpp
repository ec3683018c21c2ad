#include "generate/transcript.hpp"

#include <cstdio>

#include "common/text.hpp"

namespace tenon::generate {

const char* ending_name(Ending ending) {
  constexpr const char* names[]{"stop_token", "stop_string", "max_tokens", "context_full", "error"};
  return names[static_cast<std::size_t>(ending)];
}

Transcript::Transcript(std::size_t inputs, bool shown, bool numbered)
    : texts(inputs),
      endings(inputs),
      errors(inputs),
      unfinished_(inputs),
      shown_(shown),
      numbered_(numbered) {}

void Transcript::append(std::size_t input, std::string_view bytes) {
  unfinished_[input] += bytes;
  texts[input] += examples::take_whole_characters(unfinished_[input]);
}

void Transcript::end(std::size_t input, Ending ending) {
  texts[input] += examples::repair_utf8(unfinished_[input]);
  endings[input] = ending_name(ending);
}

void Transcript::fail(std::size_t input, const std::string& error) {
  endings[input] = "error";
  errors[input] = error;
  std::fprintf(stderr, "tenon-generate: %s\n", examples::printable(error).c_str());
}

void Transcript::show() {
  for (; shown_ && current_ < texts.size(); ++current_) {
    if (numbered_ && !begun_) std::printf("[%zu] ", current_ + 1);
    begun_ = true;
    std::fputs(examples::printable(texts[current_].substr(written_)).c_str(), stdout);
    written_ = texts[current_].size();
    if (endings[current_].empty()) break;
    if (numbered_ || errors[current_].empty()) std::putchar('\n');
    begun_ = false;
    written_ = 0;
  }
  std::fflush(stdout);
}

}  // namespace tenon::generate
