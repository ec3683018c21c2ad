#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "services/loader/bookmark.hpp"

namespace tenon::detail {

struct LoaderSettings {
  std::int64_t batch_size = 1;
  std::optional<std::int64_t> seed;
  std::int64_t epochs = 1;
  int depth = 2;
  int workers = 1;
  bool pads = false;
  int rank = 0;
  int ranks = 1;
  std::optional<Bookmark> start;
};

// Throws, naming the loader's setting, if `value` is less.
void require_at_least(std::string_view name, std::int64_t value, std::int64_t least);

}  // namespace tenon::detail
