#include "core/counted_new.hpp"

#include <cstdlib>
#include <new>

void* operator new(std::size_t bytes) {
  using namespace tenon::testing;
  if (++allocations == failing_allocation) throw std::bad_alloc();
  if (void* const memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
