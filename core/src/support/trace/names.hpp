// The process's interned texts, and the file that declares them to a recorder. Its lock is taken
// after every other.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "rings/ring_format.hpp"

namespace tenon::detail::rings {

struct Interned {
  std::string_view text;  // lives as long as the process
  std::uint32_t id = 0;
};

Interned intern(std::string_view text);

// Takes over `file`, writes every text so far to it, and later ones as they come. -1 closes it.
// A failed write is noted in `control`.
void declare_to(int file, std::shared_ptr<Control> control = nullptr);

void declare(Declared what, std::uint32_t id, std::uint32_t parent, std::string_view text);

}  // namespace tenon::detail::rings
