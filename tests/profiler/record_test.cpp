// What a recording holds. These record a region of the test program itself.
#include <optional>

#include "npusim/control.hpp"
#include "render/render.hpp"
#include "rings/ring.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/error.hpp"
#include "tenon/graph.hpp"
#include "tenon/ops.hpp"
#include "tenon/profiler.hpp"
#include "tenon/runtime.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"
#include "traces.hpp"

namespace tenon::profiler {
namespace {

using tenon::testing::Simulator;

template <typename Body>
Trace recorded(Body body) {
  const TempDir dir;
  Recording recording(dir / "trace");
  body();
  recording.stop();
  return read_trace(dir / "trace");
}

// Fills `count` times, waiting for each, and checks where the kernels lie.
Trace expect_kernels_between_launch_and_wait(const Stream& stream, std::size_t count) {
  const Tensor x = full(stream, {4096}, 1);
  stream.synchronize();
  Trace trace = recorded([&] {
    for (std::size_t i = 0; i < count; ++i) {
      fill(stream, x, 2);
      const trace::Span span("wait");
      stream.synchronize();
    }
  });
  const auto launches = slices_of(trace, Kind::launch, "fill");
  const auto kernels = slices_of(trace, Kind::kernel, "fill");
  const auto waits = slices_of(trace, Kind::span, "wait");
  EXPECT_THAT((std::vector{launches.size(), kernels.size(), waits.size()}), ::testing::Each(count));
  for (std::size_t i = 0; i < std::min(kernels.size(), waits.size()); ++i) {
    EXPECT_LE(launches.at(i).start, kernels[i].start) << i;
    EXPECT_LT(kernels[i].start, kernels[i].end) << i;
    EXPECT_LE(kernels[i].end, waits[i].end) << i;
  }
  return trace;
}

const Track& device_track(const Trace& trace) {
  return trace.tracks[trace.device_of(slices_of(trace, Kind::kernel).at(0))];
}

TEST(Record, AProgramThatGoesOnHasNoExitStatus) {
  const Trace trace = recorded([] { trace::mark_step(); });
  EXPECT_TRUE(trace.complete);
  EXPECT_THAT(to_json(analyse(trace)), HasSubstr(R"("exit_status": null)"));
}

TEST(Record, KernelsLieBetweenLaunchAndWaitOnAWrongClock) {
  for (const std::string clock :
       {"clock_offset=3600,clock_drift=200", "clock_offset=-3600,clock_drift=-200"}) {
    for (const std::string form : {"generation=2", "late_records=1", "engines=1", "generation=1"}) {
      SCOPED_TRACE(clock + "," + form);
      Simulator sim(clock + "," + form);
      const Trace trace = expect_kernels_between_launch_and_wait(sim.create_stream(), 300);
      EXPECT_EQ(device_track(trace).timing, form == "generation=1" ? "events" : "plugin");
    }
  }
}

// So fast that an uncorrected drift would show within the first few kernels.
TEST(Record, DriftIsCorrectedAndNotOnlyTheOffset) {
  Simulator sim("clock_drift=100000,late_records=1");
  expect_kernels_between_launch_and_wait(sim.create_stream(), 300);
}

TEST(Record, ADeviceThatCannotTimeIsMarked) {
  load_plugin(build_dir() / "tests/plugins/libtenon_minimal.so");
  const Stream stream = open_device("minimal:0").create_stream("plain");
  const Trace trace = recorded([&] {
    upload(stream, std::vector<float>(100), {100});
    stream.synchronize();
  });
  const auto uploads = slices_of(trace, Kind::upload);
  ASSERT_EQ(uploads.size(), 1U);
  EXPECT_EQ(uploads[0].value, 400);
  EXPECT_EQ(trace.tracks[uploads[0].track].name, "plain (host time)");
  EXPECT_THAT(analyse(trace).warnings, ElementsAre(HasSubstr("cannot time its work")));
}

TEST(Record, NoTracingCallReachesThePluginBeforeOrAfter) {
  for (const char* options : {"generation=1", "generation=2"}) {
    Simulator sim(options);
    const Stream stream = sim.create_stream();
    const auto work = [&] { to_vector<float>(stream, full(stream, {8}, 1)); };
    work();
    EXPECT_EQ(sim.count(NPUSIM_TRACING_CALLS), 0U);
    recorded(work);
    const std::uint64_t calls = sim.count(NPUSIM_TRACING_CALLS);
    EXPECT_GT(calls, 0U);
    work();
    EXPECT_FALSE(trace::recording());
    EXPECT_EQ(sim.count(NPUSIM_TRACING_CALLS), calls);
  }
}

TEST(Record, TimingWithEventsNeverStarvesTheProgramOfThem) {
  Simulator sim("generation=1,events=16");
  const Stream stream = sim.create_stream();
  const Tensor x = full(stream, {8}, 1);
  const Trace trace = recorded([&] {
    auto gate = sim.hold(stream);
    for (int i = 0; i < 50; ++i) ops::add(stream, x, x, x);
    gate.open();
    EXPECT_EQ(to_vector<float>(stream, x)[0], 0x1p50F);
  });
  EXPECT_GT(trace.dropped, 0U);
  EXPECT_EQ(slices_of(trace, Kind::kernel).size() + slices_of(trace, Kind::download).size() +
                trace.dropped,
            slices_of(trace, Kind::launch).size());
}

TEST(Record, HoldsWaitsCompilesMemoryAndFiles) {
  Simulator sim;
  const Stream compute = sim.create_stream("compute");
  const Stream transfer = sim.create_stream("transfer");
  const TempDir dir;
  const Trace trace = recorded([&] {
    const trace::Span span("region");
    auto gate = sim.hold(transfer);
    const Tensor x = upload(transfer, std::vector<float>(1024), {32, 32});
    const Tensor y = ops::matmul(compute, x, x);
    gate.open();
    trace::counter("loss", 2.5);
    to_vector<float>(compute, y);
    save(compute, dir / "y.safetensors", {{"y", y}});
    load(compute, dir / "y.safetensors");
    compute.synchronize();
  });
  EXPECT_EQ(slices_of(trace, Kind::inserted_wait, "compute waits for transfer").size(), 1U);
  EXPECT_EQ(trace.texts[slices_of(trace, Kind::compile, "matmul").at(0).span], "region");
  EXPECT_EQ(trace.tracks[slices_of(trace, Kind::kernel, "matmul").at(0).track].name, "compute");
  EXPECT_EQ(trace.tracks[slices_of(trace, Kind::upload).at(0).track].name, "transfer");
  EXPECT_TRUE(slices_of(trace, Kind::host_wait, host_read_name).at(0).drains);
  EXPECT_GE(slices_of(trace, Kind::save).at(0).value, 4096);
  EXPECT_GE(slices_of(trace, Kind::load).at(0).value, 4096);
  EXPECT_EQ(trace.counters.at(0).value, 2.5);
  EXPECT_EQ(analyse(trace).devices.at(0).peak_live,
            sim.device().statistic(Statistic::peak_live_bytes));
}

TEST(Record, NamesTheNodesOfAGraphBuiltBeforehand) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor x = full(stream, {8, 8}, 1);
  const Graph graph = capture(stream, [&] {
    const Tensor twos = full(stream, {8, 8}, 2);
    ops::matmul(stream, twos, twos, {}, x);
  });
  graph.replay();
  stream.synchronize();
  const Trace trace = recorded([&] {
    graph.replay();
    stream.synchronize();
  });
  EXPECT_EQ(slices_of(trace, Kind::replay).at(0).value, 2);
  EXPECT_LE(slices_of(trace, Kind::graph_node, "fill").at(0).end,
            slices_of(trace, Kind::graph_node, "matmul").at(0).start);
  const std::vector<Row> rows = analyse(trace).operators;
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_DOUBLE_EQ(rows[0].share + rows[1].share, 1);
}

TEST(Record, SpansMayCrossTheEdgesOfRecordings) {
  std::optional<trace::Span> crossing;
  EXPECT_EQ(slices_of(recorded([&] { crossing.emplace("crossing"); }), Kind::span).size(), 1U);
  const Trace second = recorded([&] {
    crossing.reset();
    std::string name = "first";
    {
      const trace::Span span(name);
    }
    name = "other";  // other bytes at the same address
    const trace::Span span(name);
  });
  EXPECT_EQ(second.slices.size(), 2U);
  EXPECT_EQ(slices_of(second, Kind::span, "other").at(0).depth, 0);
}

TEST(Record, ASecondRecordingIsRefusedAndSparesTheFirst) {
  const TempDir dir;
  EXPECT_THAT(thrown_by([&] { const Recording recording(dir / "absent/trace"); }),
              HasSubstr("absent/trace"));
  {
    const Recording recording(dir / "trace");
    trace::mark_step();
    EXPECT_THAT(thrown_by([&] { const Recording again(dir / "trace"); }),
                HasSubstr("already being recorded"));
  }
  EXPECT_EQ(read_trace(dir / "trace").event_count(), 1U);
}

TEST(Ring, DropsAndCountsWhenFullButEndsAllThatItBegan) {
  namespace rings = detail::rings;
  struct Memory {
    rings::RingHeader header{.capacity = 16};
    std::array<rings::Record, 16> records;
  };
  const auto memory = std::make_shared<Memory>();
  const auto control = std::make_shared<rings::Control>();
  rings::Ring ring(control, {memory, &memory->header});
  for (int depth = 0; depth < 20; ++depth) ring.begin({.type = rings::Type::span});
  ring.add({.type = rings::Type::step});
  for (int depth = 0; depth < 20; ++depth) ring.end();
  EXPECT_EQ(memory->header.head, 16U);
  EXPECT_EQ(std::ranges::count(memory->records, rings::Type::end, &rings::Record::type), 8);
  EXPECT_EQ(control->dropped, 13U);
}

}  // namespace
}  // namespace tenon::profiler
