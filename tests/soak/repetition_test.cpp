// Single things done many times, which show leaks too small for the short soak to notice.
#include <thread>

#include "gauges.hpp"
#include "npusim/control.hpp"
#include "record/recorder.hpp"
#include "rings/attach.hpp"
#include "tenon/profiler.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"

namespace tenon::soak {
namespace {

// What the heap gains over `count` calls, after a few to warm up.
std::int64_t heap_growth(int count, const std::function<void()>& step) {
  for (int i = 0; i < 4; ++i) step();
  const std::uint64_t before = heap_bytes();
  for (int i = 0; i < count; ++i) step();
  return static_cast<std::int64_t>(heap_bytes() - before);
}

TEST(Repetition, TheSimulatorForgetsStreamsThatHaveEnded) {
  const testing::Simulator sim;
  const Tensor x = empty(sim.device().create_stream(), {4});
  const auto use_a_new_stream = [&] {
    const Stream stream = sim.device().create_stream();
    fill(stream, x, 1);
    stream.synchronize();
  };
  EXPECT_LT(heap_growth(500, use_a_new_stream), 64 << 10);
}

TEST(Repetition, ARecordingLeavesNothingBehind) {
  const testing::TempDir folder;
  const std::vector<testing::Simulator> simulators(48);
  const auto record = [&] { profiler::Recording(folder / "trace").stop(); };
  EXPECT_LT(heap_growth(48, record), 32 << 10);
}

TEST(Repetition, EndedThreadsLeaveFewRingsToARecorderThatHasStalled) {
  const testing::TempDir folder;
  profiler::Recorder recorder(folder / "trace", {.buffer_bytes = 0});
  recorder.start();
  ASSERT_EQ(detail::trace_attach(recorder.folder()), "");
  for (int i = 0; i < 1030; ++i) std::thread(trace::mark_step).join();
  detail::trace_detach();
  EXPECT_EQ(recorder.finish(0).kept, 1024U);
}

}  // namespace
}  // namespace tenon::soak
