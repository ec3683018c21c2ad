// Fuzzes the reader of a loader's bookmark: what it takes must be what it would write.
#include "services/loader/bookmark.hpp"

#include <cstdlib>

#include "tenon/error.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using tenon::detail::Bookmark;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  try {
    const Bookmark read = Bookmark::parse(text);
    if (read.position < 0 || !text.starts_with(read.text())) std::abort();
    read.require_order_of({0, 1000, 64, 7});
    if (read.example_count != 1000 || read.batch_size != 64 || read.seed != 7) std::abort();
  } catch (const tenon::Error&) {
    return 0;
  }
  return 0;
}
