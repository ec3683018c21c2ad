// Single things done many times, which show leaks too small for the short soak to notice.
#include <thread>

#include "gauges.hpp"
#include "npusim/control.hpp"
#include "record/recorder.hpp"
#include "rings/attach.hpp"
#include "tenon/graph.hpp"
#include "tenon/ops.hpp"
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

TEST(Repetition, ErrorsThatWereThrownDoNotPileUpOnEachStream) {
  const Device device = open_device("cpu");
  std::vector<Stream> streams(12);
  for (Stream& stream : streams) stream = device.create_stream();
  const Tensor table = full(streams[0], {1, 1}, 1), id = upload(streams[0], std::array{1}, {1});
  const auto meet_bad_data = [&] {
    for (const Stream& stream : streams) {
      ops::gather(stream, table, id);
      EXPECT_THROW(stream.synchronize(), Error);
    }
  };
  EXPECT_LT(heap_growth(1000, meet_bad_data), 2 << 20);
}

TEST(Repetition, SmallUploadsDoNotPileUp) {
  const testing::Simulator sim;
  const Stream stream = sim.device().create_stream();
  const auto upload_one = [&] {
    upload(stream, std::array{1.0F}, {1});
    stream.synchronize();
  };
  EXPECT_LT(heap_growth(2000, upload_one), 64 << 10);
}

TEST(Repetition, FortyThousandShapesLeaveMemoryFlatAndTheKernelsInUseCompiled) {
  const testing::Simulator sim("lag=0");
  const Stream stream = sim.device().create_stream();
  const Tensor room = empty(stream, {200 * 200}), in_use = empty(stream, {3});
  const Graph graph = capture(stream, [&] { fill(stream, in_use.view({1, 1, 3}), 2); });
  std::int64_t shape = 0;
  const auto use_new_shapes = [&](int count) {
    for (const std::int64_t end = shape + count; shape < end; ++shape) {
      fill(stream, room.as_strided({1 + shape % 200, 1 + shape / 200}, {1 + shape / 200, 1}, 0), 1);
      if (shape % 100 != 99) continue;
      fill(stream, in_use, 1);
      stream.synchronize();
    }
    return std::pair(static_cast<std::int64_t>(heap_bytes()), sim.count(NPUSIM_LIVE_HANDLES));
  };
  const auto [early_bytes, early_handles] = use_new_shapes(10'000);
  const auto [late_bytes, late_handles] = use_new_shapes(30'000);
  EXPECT_LT(late_bytes - early_bytes, 256 << 10);
  EXPECT_LT(late_handles, early_handles + 100);
  graph.replay();
  EXPECT_EQ(to_vector<float>(stream, in_use)[2], 2);
  EXPECT_EQ(sim.count(NPUSIM_COMPILES), 40'002U);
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
