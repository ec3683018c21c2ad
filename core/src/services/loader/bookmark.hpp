#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tenon::detail {

// A loader's position, with all that decides which examples come after it.
struct Bookmark {
  std::int64_t position = 0;
  std::int64_t example_count = 0;
  std::int64_t batch_size = 1;
  std::optional<std::int64_t> seed;

  // Programs store this text, so every release must read it.
  std::string text() const;
  static Bookmark parse(std::string_view text);

  // Throws, naming each difference, unless `loader` gives the same batches.
  void require_order_of(const Bookmark& loader) const;
};

}  // namespace tenon::detail
