#include "services/loader/bookmark.hpp"

#include <charconv>
#include <vector>

#include "support/fail.hpp"

namespace tenon::detail {
namespace {

std::string seed_text(std::optional<std::int64_t> seed) {
  return seed ? std::to_string(*seed) : "none";
}

// Takes `label` and the number after it from the front of `text`, if they are there.
std::optional<std::int64_t> take_number(std::string_view& text, std::string_view label) {
  if (!text.starts_with(label)) return std::nullopt;
  std::int64_t number = 0;
  const auto [end, error] =
      std::from_chars(text.data() + label.size(), text.data() + text.size(), number);
  if (error != std::errc{}) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

}  // namespace

std::string Bookmark::text() const {
  return concat("position=", position, ",examples=", example_count, ",batch_size=", batch_size,
                ",seed=", seed_text(seed));
}

Bookmark Bookmark::parse(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("\r\n") + 1);  // it may have been a file's line
  std::string_view rest = text;
  const Bookmark read{.position = take_number(rest, "position=").value_or(-1),
                      .example_count = take_number(rest, ",examples=").value_or(0),
                      .batch_size = take_number(rest, ",batch_size=").value_or(0),
                      .seed = take_number(rest, ",seed=")};
  if (read.position < 0 || read.text() != text) {
    refuse("start_at takes what Loader::bookmark gave, such as \"",
           Bookmark{12, 1000, 64, 7}.text(), "\", and this text is of another form");
  }
  return read;
}

void Bookmark::require_order_of(const Bookmark& loader) const {
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view name, const std::string& was, const std::string& is) {
    if (was != is) differences.push_back(concat("the ", name, " was ", was, " (now ", is, ")"));
  };
  compare("example count", concat(example_count), concat(loader.example_count));
  compare("batch size", concat(batch_size), concat(loader.batch_size));
  compare("seed", seed_text(seed), seed_text(loader.seed));
  if (differences.empty()) return;
  refuse("the loader cannot resume at position ", position, ": ", listed(differences),
         ", so it would repeat some examples and skip others");
}

}  // namespace tenon::detail
