// Timing work on a stream.
#pragma once

#include <benchmark/benchmark.h>

#include <chrono>

#include "tenon/stream.hpp"

namespace tenon::bench {

// Times `call` and the wait for it, in milliseconds. A first call warms up.
template <typename Call>
void time_milliseconds(benchmark::State& state, const Stream& stream, const Call& call) {
  using Clock = std::chrono::steady_clock;
  call();
  stream.synchronize();
  const Clock::time_point start = Clock::now();
  while (state.KeepRunning()) {
    call();
    stream.synchronize();
  }
  const std::chrono::duration<double, std::milli> elapsed = Clock::now() - start;
  state.counters["result"] = {elapsed.count(), benchmark::Counter::kAvgIterations};
}

}  // namespace tenon::bench
