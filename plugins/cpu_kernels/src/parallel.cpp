#include "parallel.hpp"

#include <omp.h>

#include <atomic>
#include <exception>
#include <memory>
#include <new>
#include <vector>

#include "cpu_kernels/host.hpp"

namespace tenon::cpu {
namespace {

// Less than this takes about as long as waking a thread.
constexpr Index least_work_per_thread = 16384;

constexpr std::size_t alignment = 64;
constexpr std::size_t stack_bytes = 16 << 20;  // pages that are never touched cost nothing

struct AlignedDelete {
  void operator()(std::byte* memory) const { operator delete(memory, std::align_val_t{alignment}); }
};
using Block = std::unique_ptr<std::byte, AlignedDelete>;

Block allocate(std::size_t bytes) {
  return Block(static_cast<std::byte*>(operator new(bytes, std::align_val_t{alignment})));
}

struct Stack {
  Block memory;
  std::size_t used = 0;
  std::vector<Block> overflows;  // requests that did not fit
};
thread_local Stack stack;

}  // namespace

int parts_for(Index work, Index limit) {
  if (work < 2 * least_work_per_thread || limit < 2 || omp_in_parallel() != 0) return 1;
  return static_cast<int>(std::min({work / least_work_per_thread, limit, Index{thread_count()}}));
}

void run_parts(int parts, Callback<int, int> body) {
  if (parts == 1) return body(0, 1);
  std::exception_ptr failure;
  // The team always has one size: OpenMP ends the threads that a smaller team leaves out.
#pragma omp parallel for schedule(static, 1) num_threads(thread_count())
  for (int part = 0; part < parts; ++part) {
    try {
      body(part, parts);
    } catch (...) {
#pragma omp critical(tenon_cpu_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void for_ranges(Index count, Index cost, Callback<Index, Index> body) {
  const int wanted = parts_for(count * cost, count);
  if (wanted == 1) return body(0, count);
  run_parts(wanted, [&](int part, int parts) {
    const auto [begin, end] = share(count, part, parts);
    body(begin, end);
  });
}

void for_items(Index count, Index cost, Callback<Index> body) {
  std::atomic<Index> next{0};
  run_parts(parts_for(count * cost, count), [&](int, int) {
    for (Index item = 0; (item = next.fetch_add(1, std::memory_order_relaxed)) < count;) body(item);
  });
}

Scratch::Scratch() : used_(stack.used), overflows_(stack.overflows.size()) {}

Scratch::~Scratch() {
  stack.used = used_;
  stack.overflows.resize(overflows_);
}

void* Scratch::take_bytes(std::size_t bytes) {
  Stack& own = stack;
  bytes = (bytes + alignment - 1) / alignment * alignment;
  if (bytes > stack_bytes - own.used) return own.overflows.emplace_back(allocate(bytes)).get();
  if (!own.memory) own.memory = allocate(stack_bytes);
  return own.memory.get() + std::exchange(own.used, own.used + bytes);
}

}  // namespace tenon::cpu
