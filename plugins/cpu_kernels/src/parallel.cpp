#include "parallel.hpp"

#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <vector>

#include "cpu_kernels/host.hpp"
#include "exit_gate.hpp"
#include "room.hpp"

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

// Null if there is no memory.
Block allocate(std::size_t bytes) {
  const std::lock_guard lock(room_mutex());
  return Block(
      static_cast<std::byte*>(operator new(bytes, std::align_val_t{alignment}, std::nothrow)));
}

struct Stack {
  Block memory;
  std::size_t used = 0;
  std::vector<Block> overflows;  // requests that did not fit
};
thread_local Stack stack;

// Helpers spin long after each command, on cores that the program needs. So a small command gets
// them only while commands that can be divided fill much of the time.
class Demand {
 public:
  void expect(Index work) { is_large_ = work >= 64 * least_work_per_thread; }

  // Of the command that begins now.
  bool wants_team() {
    begin_ = Clock::now();
    const Clock::duration window = begin_ - window_begin_;
    const bool is_high = work_ > window / 2 && work_ > std::chrono::milliseconds(1);
    if (window > std::chrono::milliseconds(8)) {
      was_high_ = is_high;
      window_begin_ = begin_;
      work_ = {};
    }
    return is_large_ || is_high || was_high_;
  }
  void end(int threads) { work_ += (Clock::now() - begin_) * threads; }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point window_begin_, begin_;
  Clock::duration work_{};
  bool is_large_ = false, was_high_ = false;
};
thread_local Demand demand;

thread_local bool has_team = false;
thread_local bool is_in_part = false;

struct InPart {
  bool before = std::exchange(is_in_part, true);
  ~InPart() { is_in_part = before; }
};

// LLVM's OpenMP frees its state in its library's destructor. If it was preloaded, that runs before
// this library's, so an exit handler closes the gate.
// Clang calls OpenMP on entering a function with a parallel region, so none of those is inlined.
constinit ExitGate openmp;

[[gnu::constructor]] void watch_for_exit_and_fork() {
  std::atexit(leave_openmp);
  pthread_atfork(nullptr, nullptr, [] { openmp.forget_threads(); });
}

// OpenMP ends the process if it cannot start a thread.
[[gnu::noinline]] bool start_team() {
  const std::lock_guard lock(room_mutex());
  if (!has_room_for_threads(thread_count() - 1)) return false;
#pragma omp parallel num_threads(thread_count())
  prepare_thread();
  return has_team = true;
}

[[gnu::noinline]] void run_parts_in_team(int parts, Callback<int, int> body) {
  std::exception_ptr failure;
  // The team always has one size: OpenMP ends the threads that a smaller team leaves out.
#pragma omp parallel for schedule(static, 1) num_threads(thread_count())
  for (int part = 0; part < parts; ++part) {
    const ExitGate::Pass pass(openmp);  // so that a helper that calls exit does not wait for itself
    const InPart in_part;
    try {
      body(part, parts);
    } catch (...) {
#pragma omp critical(tenon_cpu_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

// The parts are those that a team would get, so the results are too.
void run_parts_alone(int parts, Callback<int, int> body) {
  const InPart in_part;
  for (int part = 0; part < parts; ++part) body(part, parts);
}

}  // namespace

int thread_count() {
#ifdef __SANITIZE_THREAD__
  return 1;  // ThreadSanitizer cannot see OpenMP's barriers
#else
  static const int count = [] {
    const ExitGate::Pass pass(openmp);
    return pass ? omp_get_max_threads() : 1;
  }();
  return count;
#endif
}

void leave_openmp() { openmp.close(); }

void require_room_to_prepare_thread() {
  if (!has_room_for_mappings(2)) throw std::bad_alloc();
}

void prepare_thread() {
  const Scratch scratch;
  [[maybe_unused]] const volatile int exceptions = std::uncaught_exceptions();
  if (const ExitGate::Pass pass(openmp); pass) omp_set_num_threads(omp_get_max_threads());
}

void dismiss_helpers() {
  const ExitGate::Pass pass(openmp);
  if (pass && std::exchange(has_team, false)) omp_pause_resource_all(omp_pause_soft);
}

int parts_for(Index work, Index limit) {
  if (work < 2 * least_work_per_thread || limit < 2 || is_in_part) return 1;
  demand.expect(work);
  return static_cast<int>(std::min({work / least_work_per_thread, limit, Index{thread_count()}}));
}

void run_parts(int parts, Callback<int, int> body) {
  if (parts == 1) return body(0, 1);
  if (demand.wants_team()) {
    const ExitGate::Pass pass(openmp);
    if (pass && omp_in_parallel() == 0 && (has_team || start_team())) {
      run_parts_in_team(parts, body);
      return demand.end(parts);
    }
  }
  run_parts_alone(parts, body);
  demand.end(1);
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
  if (!own.memory) own.memory = allocate(stack_bytes);
  if (!own.memory || bytes > stack_bytes - own.used) {
    if (std::byte* const block = own.overflows.emplace_back(allocate(bytes)).get()) return block;
    throw std::bad_alloc();
  }
  return own.memory.get() + std::exchange(own.used, own.used + bytes);
}

}  // namespace tenon::cpu
