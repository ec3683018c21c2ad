// What a framework's back end builds on: timed events, subscriptions, host steps and strided views.
#include <thread>

#include "core/fixtures.hpp"
#include "support/devices.hpp"
#include "tenon/graph.hpp"
#include "tenon/host_step.hpp"
#include "tenon/ops.hpp"
#include "tenon/runtime.hpp"
#include "tenon/subscription.hpp"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(TimedEvents, GiveIntervalsThatAddUp) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  std::vector<Event> events;
  for (int i = 0; i < 3; ++i) {
    full(stream, {64}, i);
    events.push_back(stream.record_timed());
  }
  const auto first = events[1].time_since(events[0]), second = events[2].time_since(events[1]);
  EXPECT_GT(first.count(), 0);
  EXPECT_EQ(first + second, events[2].time_since(events[0]));
  EXPECT_THAT(thrown_by([&] { stream.record().time_since(events[0]); }), HasSubstr("record_timed"));
  EXPECT_THAT(thrown_by([] { fresh_minimal().create_stream().record_timed(); }),
              HasSubstr("cannot time"));
}

TEST(TimedEvents, LeaveEventsForOrderingAndAreGivenBack) {
  Simulator sim("events=16");
  const Stream stream = sim.create_stream();
  std::vector<Event> events;
  EXPECT_THAT(thrown_by([&] {
                while (events.size() < 16) events.push_back(stream.record_timed());
              }),
              HasSubstr("timed events at once"));
  EXPECT_THAT(to_vector<float>(sim.create_stream(), full(stream, {1}, 2)), ElementsAre(2));
  events.pop_back();
  events.push_back(stream.record_timed());
  shutdown();
  EXPECT_EQ(sim.count(NPUSIM_LIVE_HANDLES), 0U);
}

using Subscriptions = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Devices, Subscriptions,
                         ::testing::Values("cpu", "npusim", "npusim_generation_1"), device_label);

TEST_P(Subscriptions, HearOfEachCommandOnceByTheNameOfItsCall) {
  const Tensor x = full(stream, {4, 4}, 1);
  const Graph graph = capture(stream, [&] { ops::exp(stream, x, x); });
  std::vector<FinishedCommand> heard;
  Subscription subscription(device,
                            [&](const FinishedCommand& command) { heard.push_back(command); });
  download(stream, ops::linear(stream, x, x));
  subscription.flush();
  ASSERT_EQ(heard.size(), 2U);
  EXPECT_EQ(heard[0].name, "linear");
  EXPECT_EQ(heard[1].name, "copy");
  for (const FinishedCommand& command : heard) {
    EXPECT_EQ(command.stream, stream.name());
    EXPECT_EQ(command.thread, std::this_thread::get_id());
    ASSERT_TRUE(command.start && command.end);
    EXPECT_LE(command.start, command.end);
  }
  graph.replay();
  subscription = {};
  fill(stream, x, 0);
  stream.synchronize();
  EXPECT_EQ(heard.size(), 3U);
}

TEST(SubscriptionsOnSimulator, HearOfACommandOnlyOnceItHasRunAndWithNoFurtherCall) {
  Simulator sim;
  const Stream held = sim.create_stream("held"), other = sim.create_stream("other");
  std::atomic<int> count = 0;
  std::vector<std::string> streams;
  const Subscription subscription(sim.device(), [&](const FinishedCommand& command) {
    streams.push_back(command.stream);
    ++count;
    count.notify_all();
  });
  auto gate = sim.hold(held);
  full(held, {1}, 0);
  full(other, {1}, 0);
  count.wait(0);
  gate.open();
  subscription.flush();
  EXPECT_THAT(streams, ElementsAre("other", "held"));
}

TEST(HostSteps, RunAtOnceOrAtEachReplay) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor x = upload(stream, std::vector<float>{3, 1, 2}, {3});
  const auto sorted = [&](const Tensor& input) {
    Tensor result = empty(stream, input.shape());
    host_step(stream, "sort", {input}, {result},
              [](const Stream& on, std::span<const Tensor> in, std::span<const Tensor> out) {
                std::vector<float> values = to_vector<float>(on, in[0]);
                std::ranges::sort(values);
                upload_bytes(on, std::as_bytes(std::span(values)), out[0]);
              });
    return result;
  };
  EXPECT_THAT(to_vector<float>(stream, sorted(x)), ElementsAre(1, 2, 3));
  const Graph graph = capture(stream, [&] { copy(stream, sorted(ops::affine(stream, x, -2)), x); });
  graph.replay();
  graph.replay();
  EXPECT_THAT(to_vector<float>(stream, x), ElementsAre(4, 8, 12));
  EXPECT_EQ(sim.device().statistic(Statistic::host_steps), 3U);
}

TEST(HostFallbacks, AreCountedLoggedOnceAndCanBeForbidden) {
  std::vector<std::string> lines;
  set_log_sink([&](LogLevel, std::string_view line) { lines.emplace_back(line); });
  const Stream stream = fresh_minimal().create_stream();
  int runs = 0;
  const auto fall_back = [&](const Stream& on) {
    host_fallback(on, std::string("theirs"), "it is rare", [&] { ++runs; });
  };
  fall_back(stream);
  fall_back(stream);
  set_log_sink({});
  EXPECT_THAT(lines, ElementsAre(HasSubstr("no kernel for theirs (it is rare)")));
  EXPECT_EQ(stream.device().statistic(Statistic::host_fallbacks), 2U);
  EXPECT_THAT(thrown_by([&] { capture(stream, [&] { fall_back(stream); }); }), HasSubstr("theirs"));

  configure("TENON_FALLBACK", "error");
  Simulator sim;
  const Stream strict = sim.create_stream();
  configure("TENON_FALLBACK", "");
  EXPECT_THAT(thrown_by([&] { fall_back(strict); }), HasSubstr("TENON_FALLBACK=error"));
  EXPECT_EQ(runs, 2);
}

TEST(WaitChecks, EndEachKindOfWaitAndLeaveTheWorkToFinish) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  auto gate = sim.hold(stream);
  const Tensor x = full(stream, {2}, 3);
  set_wait_check([] { throw Error(ErrorCode::busy, "interrupted"); });
  EXPECT_EQ(thrown_by([&] { stream.synchronize(); }), "interrupted");
  EXPECT_EQ(thrown_by([&] { stream.record().wait(); }), "interrupted");
  EXPECT_EQ(thrown_by([&] { stream.device().synchronize(); }), "interrupted");
  EXPECT_EQ(thrown_by([&] { to_vector<float>(stream, x); }), "interrupted");
  set_wait_check([] {});
  gate.open();
  EXPECT_THAT(to_vector<float>(stream, ops::add(stream, x, x)), ElementsAre(6, 6));
  set_wait_check(nullptr);
  shutdown();
  EXPECT_EQ(sim.count(NPUSIM_LIVE_HANDLES), 0U);
}

TEST(DeviceChoices, AreAllOfAPluginsUnlessTheNameHasAnIndex) {
  EXPECT_THAT(device_choices("npusim,seed=3"), ElementsAre("npusim:0,seed=3", "npusim:1,seed=3"));
  EXPECT_THAT(device_choices("npusim:1"), ElementsAre("npusim:1"));
  EXPECT_THAT(thrown_by([] { device_choices("chip"); }), HasSubstr("no plugin named 'chip'"));
}

TEST(AsStrided, ReadsBytesAsAnotherDtypeAndAWholeWriteClearsTheirBadData) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor bytes = empty(stream, {8}, DType::u8);
  const Tensor floats = bytes.as_strided(DType::f32, {2, 1}, {1, 1}, 0);
  EXPECT_THAT(thrown_by([&] { bytes.as_strided(DType::f32, {2}, {1}, 1); }),
              HasSubstr("2 elements"));
  ops::gather(stream, full(stream, {1, 1}, 1), full(stream, {2}, 5, DType::i32), floats);
  EXPECT_THAT(thrown_by([&] { stream.synchronize(); }), HasSubstr("out of range"));
  fill(stream, floats, 2);
  EXPECT_THAT(to_vector<float>(sim.create_stream(), bytes.as_strided(DType::f32, {}, {}, 1)),
              ElementsAre(2));
}

TEST(AsStrided, ViewsAnyPartOfTheSharedMemoryAndNoMore) {
  const Stream stream = open_device("cpu:0").create_stream();
  const Tensor all = upload(stream, std::vector<float>{0, 1, 2, 3, 4, 5}, {6});
  const Tensor tail = all.slice(0, 4, 6);
  EXPECT_EQ(tail.storage_offset(), 4);
  const Tensor windows = tail.as_strided({2, 3}, {2, 1}, 1);
  EXPECT_THAT(to_vector<float>(stream, windows), ElementsAre(1, 2, 3, 3, 4, 5));
  EXPECT_THAT(thrown_by([&] { fill(stream, windows, 0); }), HasSubstr("elements repeat"));
  EXPECT_THAT(thrown_by([&] { copy(stream, windows.select(0, 0), windows); }),
              HasSubstr("elements repeat"));
  fill(stream, all.as_strided({2, 2}, {1, 3}, 0), 9);
  EXPECT_THAT(to_vector<float>(stream, all), ElementsAre(9, 9, 2, 9, 9, 5));
  EXPECT_EQ(all.as_strided({0, 9}, {9, 1}, 7).element_count(), 0);
  for (const auto& [strides, offset] : std::vector<std::pair<Shape, std::int64_t>>{
           {{2, 1}, 2}, {{2, 1}, -1}, {{-1, 1}, 3}, {{1}, 0}, {{INT64_MAX, INT64_MAX}, 0}}) {
    EXPECT_THAT(thrown_by([&, &strides = strides, offset = offset] {
                  all.as_strided({2, 3}, strides, offset);
                }),
                HasSubstr("within the 6 elements"));
  }
}

}  // namespace
}  // namespace tenon::testing
