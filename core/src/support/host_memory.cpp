// The linker sends each of the core's calls of `operator new` here, so that none of its
// allocations, however small, throws anything but a tenon::Error. The program's own are untouched.
#include <new>

#include "support/fail.hpp"

namespace tenon::detail {
namespace {

// Made while there is memory. Copying it needs none.
const HostMemoryError& shortage() {
  alignas(HostMemoryError) static std::byte place[sizeof(HostMemoryError)];
  static const HostMemoryError& error = *new (place) HostMemoryError;
  return error;
}

[[maybe_unused]] const HostMemoryError& made_at_load = shortage();

}  // namespace

void fail_for_host_memory() { throw HostMemoryError(shortage()); }

void* plain_new(std::size_t bytes) __asm__("__real__Znwm");
void* checked_new(std::size_t bytes) __asm__("__wrap__Znwm");

void* checked_new(std::size_t bytes) try {
  return plain_new(bytes);
} catch (const std::bad_alloc&) {
  fail_for_host_memory();
}

}  // namespace tenon::detail
