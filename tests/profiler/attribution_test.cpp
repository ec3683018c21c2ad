// What a recording says of each kernel: its work, its place, and whether it was needed.
#include <random>

#include "npusim/control.hpp"
#include "tenon/buckets.hpp"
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
Trace recorded(const Device& device, Body body) {
  const TempDir dir;
  Recording recording(dir / "trace");
  body();
  device.synchronize();
  recording.stop();
  return read_trace(dir / "trace");
}

template <typename Items, typename Value>
double sum(const Items& items, Value value) {
  double total = 0;
  for (const auto& item : items) total += static_cast<double>(std::invoke(value, item));
  return total;
}

template <typename Flag>
std::vector<bool> flags(const Trace& trace, std::string_view name, Flag flag) {
  std::vector<bool> all;
  for (const Slice& slice : slices_of(trace, Kind::kernel, name)) all.push_back(flag(slice));
  return all;
}

void expect_parts_within(const Frame& frame) {
  EXPECT_LE(sum(frame.inner, &Frame::time), frame.time) << frame.name;
  for (const Frame& inner : frame.inner) expect_parts_within(inner);
}

void run_random_program(const Device& device, unsigned seed) {
  std::mt19937 random(seed);
  const std::array streams{device.create_stream("first"), device.create_stream("second")};
  std::vector<Tensor> tensors(4);
  for (Tensor& tensor : tensors) tensor = full(streams[0], {16, 16}, 0.01);
  const Graph graph = capture(streams[0], [&] {
    const trace::Span span("captured");
    for (int i = 0; i < 3; ++i) ops::add(streams[0], tensors[0], tensors[1], tensors[0]);
  });
  for (int i = 0; i < 150; ++i) {
    const Stream& stream = streams[random() % 2];
    const Tensor &a = tensors[random() % 4], &b = tensors[random() % 4];
    const trace::Span span(std::string(1, static_cast<char>('a' + random() % 3)));
    const std::array<std::function<void()>, 7> actions{[&] { ops::linear(stream, a, b); },
                                                       [&] { ops::add(stream, a, b, a); },
                                                       [&] { to_vector<float>(stream, a); },
                                                       [&] { upload(stream, std::vector<float>(256), {256}); },
                                                       [&] { stream.synchronize(); },
                                                       [&] { graph.replay(); },
                                                       [&] { trace::mark_step(); }};
    actions[random() % actions.size()]();
  }
}

TEST(Attribution, TotalsOfRandomProgramsAddUpUnderEachWayOfTiming) {
  load_plugin(build_dir() / "tests/plugins/libtenon_minimal.so");
  for (const auto& [name, timing] : {std::pair{"cpu:0", "plugin"},
                                     {"npusim:0", "plugin"},
                                     {"npusim:0,batch=8", "plugin"},
                                     {"npusim:0,generation=1,events=4096", "events"},
                                     {"npusim:0,generation=1,events=4096,batch=8", "events"},
                                     {"minimal:0", "host"}}) {
    for (unsigned seed = 0; seed < 4; ++seed) {
      SCOPED_TRACE(name + (" " + std::to_string(seed)));
      const Device device = open_device(name);
      const Trace trace = recorded(device, [&] { run_random_program(device, seed); });
      const Report report = analyse(trace);
      const DeviceSummary& summary =
          *std::ranges::find(report.devices, device.name(), &DeviceSummary::name);
      EXPECT_EQ(summary.timing, timing);
      EXPECT_EQ(report.dropped, 0U);
      EXPECT_EQ(summary.busy + sum(summary.idle, &DeviceSummary::Idle::time), summary.window);

      // No lane does two things at once, so no operator takes longer than its streams were busy.
      std::map<TrackId, std::vector<Slice>> lanes;
      for (const Slice& slice : trace.slices) {
        if (is_work(slice.kind) && slice.kind != Kind::graph) lanes[slice.track].push_back(slice);
      }
      for (auto& [track, slices] : lanes) {
        std::ranges::sort(slices, {}, [](const Slice& s) { return std::pair{s.start, s.end}; });
        for (std::size_t i = 1; i < slices.size(); ++i)
          EXPECT_LE(slices[i - 1].end, slices[i].start);
      }
      EXPECT_GT(report.flame.time, 0);
      EXPECT_EQ(sum(report.flame.inner, &Frame::time), report.flame.time);
      EXPECT_EQ(sum(report.places, &Place::time), report.flame.time);
      const auto of_kernels = [](const Row& row) {
        return row.kind == Kind::kernel ? row.time.total : 0;
      };
      EXPECT_EQ(sum(report.shapes, of_kernels), sum(report.operators, of_kernels));
      expect_parts_within(report.flame);
    }
  }
}

TEST(Attribution, AKernelHasItsShapesWorkAndPlaceInAGraphToo) {
  for (const bool replayed : {false, true}) {
    Simulator sim;
    const Stream stream = sim.create_stream();
    const Tensor x = full(stream, {4, 8}, 1), weight = full(stream, {16, 8}, 1);
    const Tensor y = empty(stream, {4, 16});
    const auto layer = [&] {
      const trace::Span span("layer");
      ops::linear(stream, x, weight, {}, y);
    };
    const Graph graph = capture(stream, layer);
    const Report report = analyse(recorded(stream.device(), [&] {
      const trace::Span span("model");
      replayed ? graph.replay() : layer();
    }));
    const auto row =
        std::ranges::find_if(report.shapes, [](auto& each) { return each.operations > 0; });
    ASSERT_NE(row, report.shapes.end());
    EXPECT_EQ(row->operations, 2 * 4 * 8 * 16);
    EXPECT_EQ(row->bytes, 4 * (4 * 8 + 16 * 8 + 4 * 16));
    EXPECT_EQ(row->shapes, "f32[1, 4, 8], f32[1, 16, 8] -> f32[1, 4, 16]");
    EXPECT_THAT(report.places, ::testing::Contains(::testing::Field(
                                   &Place::frames, ElementsAre("model", "layer"))));
  }
}

TEST(Attribution, WorkIsRepeatedOnlyWhileItsInputsAndNumbersAreUnchanged) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor x = full(stream, {8, 8}, 1);
  const Trace trace = recorded(stream.device(), [&] {
    ops::affine(stream, x, 2, 0);
    ops::affine(stream, x, 2, 0);
    ops::affine(stream, x, 3, 0);
    ops::affine(stream, x.slice(0, 0, 4), 2, 0);
    ops::affine(stream, x.slice(0, 4, 8), 2, 0);
    fill(stream, x.slice(0, 0, 1), 5);
    ops::affine(stream, x, 2, 0);
    // Each of these has the memory of the one before.
    for (int i = 0; i < 2; ++i) ops::affine(stream, full(stream, {8, 8}, i), 2, 0);
  });
  EXPECT_THAT(flags(trace, "affine", [](const Slice& slice) { return slice.repeated; }),
              ElementsAre(false, true, false, false, false, false, false, false));
}

TEST(Attribution, PaddingGoesToTheKernelsOfThatManyRows) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Trace trace = recorded(stream.device(), [&] {
    const std::int64_t rows = Buckets({128}).fit(19);
    ops::gelu(stream, full(stream, {2, rows, 8}, 1));
    ops::gelu(stream, full(stream, {512, 8}, 1));
  });
  const auto kernels = slices_of(trace, Kind::kernel, "gelu");
  ASSERT_EQ(kernels.size(), 2U);
  EXPECT_EQ(trace.calls[kernels[0].call].used, 19);
  EXPECT_EQ(trace.calls[kernels[0].call].padded, 128);
  EXPECT_EQ(trace.calls[kernels[1].call].padded, 0);
}

TEST(Attribution, PaddingThatIsNotRenewedEndsWithTheNextStep) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor x = full(stream, {64, 8}, 1);
  const Trace trace = recorded(stream.device(), [&] {
    trace::padding(10, 64);
    for (int step = 0; step < 3; ++step) {
      trace::mark_step();
      ops::gelu(stream, x);
    }
  });
  EXPECT_THAT(
      flags(trace, "gelu", [&](const Slice& slice) { return trace.calls[slice.call].padded != 0; }),
      ElementsAre(true, false, false));
}

TEST(Attribution, TheWorkListHasTheLoweringsOfAGraphThatWasCapturedEarlier) {
  Simulator sim("operators=general");
  const Stream stream = sim.create_stream();
  const Tensor x = full(stream, {4, 8}, 1), y = empty(stream, {4, 8});
  const Graph graph = capture(stream, [&] { ops::softmax(stream, x, y); });
  const Report report = analyse(recorded(stream.device(), [&] { graph.replay(); }));
  EXPECT_THAT(report.work_list, ElementsAre(::testing::Field(&MissingKernel::name, "softmax")));
}

TEST(Attribution, TheWorkListHasFallbacksAndLoweringsWithTheirShapes) {
  for (const auto& [options, route] :
       {std::pair{"generation=1", "fallback"}, {"operators=general", "lowering"}}) {
    Simulator sim(options);
    const Stream stream = sim.create_stream();
    const Tensor x = full(stream, {4, 8}, 1), gain = full(stream, {8}, 1);
    const Report report =
        analyse(recorded(stream.device(), [&] { ops::rms_norm(stream, x, gain); }));
    ASSERT_EQ(report.work_list.size(), 1U) << options;
    EXPECT_EQ(report.work_list[0].name, "rms_norm");
    EXPECT_EQ(report.work_list[0].route, route);
    EXPECT_THAT(report.work_list[0].shapes, ::testing::ContainsRegex(R"(f32\[4, ?8\])"));
    EXPECT_GT(report.work_list[0].time, 0);
  }
}

}  // namespace
}  // namespace tenon::profiler
