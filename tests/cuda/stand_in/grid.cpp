#include "grid.hpp"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstring>
#include <numeric>
#include <random>
#include <span>

#include "machine.hpp"
#include "tenon/hal/dtype.hpp"

namespace stand_in {
namespace {

namespace context = boost::context;

enum class Stop : std::uint8_t { finished, barrier, shuffle };

struct Thread {
  context::fiber fiber;      // while it is stopped
  context::fiber scheduler;  // while it runs
  Stop stop = Stop::finished;
  unsigned apart = 0, given = 0, received = 0;
};

// The machine's mutex guards this. The fibers live as long as the process.
struct Block {
  std::deque<Thread> threads;
  Thread* running = nullptr;
  StandInKernel* kernel = nullptr;
  void* const* arguments = nullptr;
  std::mt19937 random{static_cast<unsigned>(setting("STAND_IN_SEED", 1))};
};

Block& block() {
  static auto* const only = new Block;
  return *only;
}

void pause(Thread& self, Stop stop) {
  self.stop = stop;
  self.scheduler = std::move(self.scheduler).resume();
}

unsigned shuffle(unsigned mask, unsigned word, unsigned apart) {
  demand(mask == ~0U && apart < warp_size, "a shuffle must be among the threads of one whole warp");
  Thread& self = *block().running;
  self.given = word;
  self.apart = apart;
  pause(self, Stop::shuffle);
  return self.received;
}

void add_thread() {
  Thread& self = block().threads.emplace_back();
  self.fiber = context::fiber(std::allocator_arg, context::protected_fixedsize_stack(256 << 10),
                              [&self](context::fiber&& scheduler) -> context::fiber {
                                self.scheduler = std::move(scheduler);
                                for (;;) {
                                  block().kernel->call(block().arguments);
                                  pause(self, Stop::finished);
                                }
                              });
}

std::vector<unsigned> in_some_order(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0U);
  std::ranges::shuffle(order, block().random);
  return order;
}

// Until it has finished or stands at a barrier.
Stop run_warp(unsigned first, std::span<const unsigned> lanes) {
  Block& state = block();
  for (;;) {
    for (const unsigned lane : lanes) {
      state.kernel->thread.x = first + lane;
      state.running = &state.threads[first + lane];
      state.running->fiber = std::move(state.running->fiber).resume();
    }
    const Stop stop = state.threads[first].stop;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      Thread& thread = state.threads[first + lane];
      demand(thread.stop == stop, "only some threads of a warp reach a barrier or a shuffle");
      thread.received = state.threads[first + (lane ^ thread.apart)].given;
    }
    if (stop != Stop::shuffle) return stop;
  }
}

}  // namespace

unsigned running_thread() { return block().kernel->thread.x; }
void barrier() { pause(*block().running, Stop::barrier); }
void meet_warp() { shuffle(~0U, 0, 0); }

void run_grid(StandInKernel& kernel, unsigned blocks, unsigned threads, void* const* arguments) {
  demand(threads % warp_size == 0, "the stand-in runs only whole warps");
  Block& state = block();
  while (state.threads.size() < threads) add_thread();
  state.kernel = &kernel;
  state.arguments = arguments;
  kernel.barrier = barrier;
  kernel.shuffle = shuffle;
  const std::vector<unsigned> lanes = in_some_order(warp_size);
  std::vector<unsigned> warps = in_some_order(threads / warp_size);
  for (const unsigned number : in_some_order(blocks)) {
    kernel.block.x = number;
    std::fill(kernel.shared_begin, kernel.shared_end, '\xff');
    for (std::size_t waiting = warps.size(); waiting > 0;) {
      std::ranges::shuffle(warps, state.random);
      waiting = std::ranges::count_if(
          warps, [&](unsigned warp) { return run_warp(warp * warp_size, lanes) == Stop::barrier; });
      demand(waiting % warps.size() == 0, "only some warps of a block reach a barrier");
    }
  }
}

}  // namespace stand_in

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier): NVRTC's own functions
extern "C" float __nv_half2float(std::uint16_t word) { return tenon::hal::f16_to_float(word); }
extern "C" std::uint16_t __nv_float2half_rn(float real) { return tenon::hal::float_to_f16(real); }
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)
