// The profiler's rows. rows/profiler.py runs some of these under `tenon-prof record`.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "file/writer.hpp"
#include "tenon/ops.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"
#include "workloads.hpp"

namespace tenon::bench {
namespace {

// Nanoseconds per call in the median of several bursts. Events come faster here than a recorder
// can encode them, and a dropped one would be cheaper than a kept one, so it gets time to catch up.
template <typename Burst>
void time_bursts(benchmark::State& state, std::int64_t calls, const Burst& burst) {
  std::vector<double> times;
  while (state.KeepRunning()) {
    const auto start = std::chrono::steady_clock::now();
    burst();
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    times.push_back(took.count() / static_cast<double>(calls));
    std::this_thread::sleep_for(std::chrono::milliseconds(trace::recording() ? 150 : 10));
  }
  std::ranges::sort(times);
  state.counters["result"] = times[times.size() / 2];
}

constexpr std::int64_t span_count = 100'000;
constexpr int bursts = 7;

void span(benchmark::State& state) {
  time_bursts(state, span_count, [] {
    for (std::int64_t i = 0; i < span_count; ++i) const trace::Span traced("forward pass");
  });
}
BENCHMARK(span)->Iterations(bursts);

void two_clock_reads(benchmark::State& state) {
  time_bursts(state, span_count, [] {
    timespec time{};
    for (std::int64_t i = 0; i < 2 * span_count; ++i) clock_gettime(CLOCK_MONOTONIC, &time);
  });
}
BENCHMARK(two_clock_reads)->Iterations(bursts);

void launch(benchmark::State& state) {
  const Stream stream = open_device("cpu:0").create_stream();
  const Tensor a = upload(stream, random_floats(16, 1), {16});
  const Tensor b = upload(stream, random_floats(16, 2), {16});
  const Tensor out = empty(stream, {16});
  time_bursts(state, launch_count, [&] {
    for (std::int64_t i = 0; i < launch_count; ++i) ops::add(stream, a, b, out);
    stream.synchronize();
  });
}
BENCHMARK(launch)->Iterations(bursts);

// Writes ten million events shaped like a training run to the file named by TRACE.
void write_long_trace(benchmark::State& state) {
  using namespace profiler;
  const char* path = std::getenv("TRACE");
  if (path == nullptr) return state.SkipWithError("TRACE is not set");
  TraceWriter writer(path, 0);
  const auto process = writer.add_process(1, {"long run"});
  const auto thread = writer.add_thread(1, 1, "main");
  const auto device = writer.add_device(process, "test:0", "Synthetic", "plugin");
  const auto lane = writer.add_lane(device, "compute");
  const auto live = writer.add_counter(device, "live memory", true);
  const auto cached = writer.add_counter(device, "cached memory", true);
  std::vector<TraceWriter::Name> names;
  for (int i = 0; i < 40; ++i) names.push_back(writer.intern("name " + std::to_string(i)));
  std::minstd_rand random(1);
  std::int64_t now = 0;
  const auto memory = [&](std::int64_t bytes) {
    writer.instant(thread, now, Kind::memory, names[0],
                   {{Key::track, static_cast<std::int64_t>(device)},
                    {Key::id, 1},
                    {Key::bytes, bytes},
                    {Key::live, 4096 + bytes},
                    {Key::reserved, 8192}});
    writer.counter(live, now, static_cast<double>(4096 + bytes));
    writer.counter(cached, now, static_cast<double>(4096 - bytes));
  };
  while (state.KeepRunning()) {
    // Each round is ten events: a mark or a span, three launches and their kernels, a wait, and an
    // allocation with its free.
    for (std::uint64_t round = 0; round < 1'000'000; ++round) {
      const bool marks = round % 100 == 0;
      if (marks) writer.instant(thread, now, Kind::step, names[0]);
      if (!marks) writer.begin(thread, now, Kind::span, names[round % 8]);
      memory(1024);
      for (std::uint64_t flow = 3 * round + 1; flow <= 3 * round + 3; ++flow) {
        const auto name = names[random() % names.size()];
        writer.begin(thread, now, Kind::launch, name,
                     {{Key::track, static_cast<std::int64_t>(lane)}}, flow);
        writer.end(thread, now + 200);
        writer.begin(lane, now + 1000, Kind::kernel, name, {}, flow);
        writer.end(lane, now += 1500 + static_cast<std::int64_t>(random() % 3000));
      }
      writer.begin(thread, now, Kind::host_wait, names[1],
                   {{Key::track, static_cast<std::int64_t>(lane)}});
      writer.end(thread, now += 300);
      memory(-1024);
      if (!marks) writer.end(thread, now);
    }
  }
  writer.finish(now, {});
}
BENCHMARK(write_long_trace)->Iterations(1);

}  // namespace
}  // namespace tenon::bench
