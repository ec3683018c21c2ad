#include <thread>

#include "graph/fixtures.hpp"
#include "tenon/loader.hpp"
#include "tenon/native.hpp"
#include "tenon/training.hpp"

namespace tenon::testing {
namespace {

using Capture = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Devices, Capture, each_device(), device_label);

// Has temporaries of several sizes, views, work in place, a cast and a plain copy.
Tensor network(const Stream& stream, const Tensor& x, const Tensor& weight) {
  const Tensor hidden = ops::linear(stream, x, weight);
  ops::gelu(stream, hidden, hidden);
  const Tensor turned = contiguous(stream, hidden.transpose(0, 1));
  const Tensor rounded = cast(stream, clone(stream, turned.slice(0, 2, 6)), DType::bf16);
  return ops::add(stream, ops::softmax(stream, cast(stream, rounded, DType::f32)),
                  ops::sum(stream, hidden, 1));
}

TEST_P(Capture, AReplayEqualsTheEagerRunBitForBit) {
  const Tensor weight = random_tensor(stream, {12, 10}, 0);
  const Tensor x = empty(stream, {1, 10});
  Tensor y;
  const Graph graph = capture(stream, [&] { y = network(stream, x, weight); });
  for (int seed = 1; seed <= 3; ++seed) {
    copy(stream, random_tensor(stream, {1, 10}, seed), x);
    graph.replay();
    EXPECT_EQ(values(y), values(network(stream, x, weight)));
  }
}

TEST_P(Capture, RunsNothingAndEachReplayRunsOnce) {
  const Tensor count = full(stream, {4}, 0);
  const Graph graph = capture(stream, [&] { ops::affine(stream, count, 1, 1, count); });
  EXPECT_THAT(values(count), Each(0));
  for (int i = 0; i < 5; ++i) graph.replay();
  EXPECT_THAT(values(count), Each(5));
}

TEST_P(Capture, ThreeReplaysOfARandomOperatorEqualThreeEagerCalls) {
  const Tensor graph_state = ops::random_state(stream, 7);
  const Tensor eager_state = ops::random_state(stream, 7);
  const Tensor replayed = empty(stream, {9}), eager = empty(stream, {9});
  const Graph graph = capture(stream, [&] { ops::fill_normal(stream, graph_state, replayed); });
  std::vector<float> previous;
  for (int i = 0; i < 3; ++i) {
    graph.replay();
    ops::fill_normal(stream, eager_state, eager);
    EXPECT_EQ(values(replayed), values(eager));
    EXPECT_NE(values(replayed), std::exchange(previous, values(eager)));
  }
}

TEST_P(Capture, PinnedCopiesReplay) {
  const Tensor in = empty_pinned(device, {2});
  Tensor out;
  const Graph graph =
      capture(stream, [&] { out = download(stream, ops::affine(stream, clone(stream, in), 2)); });
  for (const float value : {1.F, 2.F, 3.F}) {
    std::ranges::fill(in.write<float>(), value);
    graph.replay();
    EXPECT_THAT(out.read<float>(), Each(2 * value));
  }
}

TEST_P(Capture, EmptyGraphsAndEmptyTensorsReplay) {
  capture(stream, [] {}).replay();
  Tensor product;
  capture(stream, [&] {
    product = ops::matmul(stream, empty(stream, {2, 0}), ops::exp(stream, empty(stream, {0, 2})));
  }).replay();
  EXPECT_THAT(values(product), ElementsAre(0, 0, 0, 0));
}

TEST_P(Capture, AGraphKeepsAliveAllThatItUses) {
  const auto record = [&](std::int64_t size, Tensor& out) {
    const Tensor x = full(stream, {size}, 3);
    return capture(stream, [&] {
      out = ops::multiply(stream, ops::affine(stream, x, 2), ops::affine(stream, x, 1, 1));
    });
  };
  for (const bool keep_small : {true, false}) {
    Tensor small_out, large_out;
    Graph small = record(16, small_out);
    small.replay();
    Graph large = record(70000, large_out);
    large.replay();
    (keep_small ? large : small) = {};
    (keep_small ? large_out : small_out) = {};
    device.trim();
    const Tensor clutter[]{full(stream, {16}, -1), full(stream, {70000}, -1)};
    fill(stream, keep_small ? small_out : large_out, 0);
    (keep_small ? small : large).replay();
    EXPECT_THAT(values(keep_small ? small_out : large_out), Each(24));
    for (const Tensor& other : clutter) EXPECT_THAT(values(other), Each(-1));
  }
}

TEST_P(Capture, BadDataInAReplayIsReportedOnce) {
  const Tensor table = random_tensor(stream, {4, 2}, 1);
  const Tensor ids = full(stream, {1}, 9, DType::i32);
  Tensor rows;
  const Graph graph = capture(stream, [&] { rows = ops::gather(stream, table, ids); });
  EXPECT_THAT(thrown_by([&] {
                graph.replay();
                stream.synchronize();
              }),
              HasSubstr("gather"));
  fill(stream, ids, 1);
  graph.replay();
  EXPECT_EQ(values(rows), values(table.select(0, 1)));
}

TEST_P(Capture, WaitsAndPageableCopiesAreErrorsThatLeaveTheStreamWorking) {
  const Tensor x = full(stream, {2}, 1);
  const std::pair<std::string, std::function<void()>> calls[]{
      {"synchronize", [&] { stream.synchronize(); }},
      {"synchronize", [&] { device.synchronize(); }},
      {"upload", [&] { upload(stream, std::vector<float>{1, 2}, {2}); }},
      {"download", [&] { values(x); }},
      {"capture", [&] { capture(stream, [] {}); }},
      {"my own", [] { throw std::runtime_error("my own error"); }}};
  for (const auto& named : calls) {
    const auto body = [&] {
      ops::affine(stream, x, 100, 0, x);
      named.second();
    };
    EXPECT_THAT(thrown_by([&] { capture(stream, body); }), HasSubstr(named.first));
  }
  capture(stream, [&] { ops::affine(stream, x, 2, 0, x); }).replay();
  EXPECT_THAT(values(x), Each(2));
}

TEST_P(Capture, ATensorThatOutlivesAFailedCaptureIsSafeToTouch) {
  Tensor kept;
  EXPECT_THROW(capture(stream,
                       [&] {
                         kept = full(stream, {2}, 1);
                         stream.synchronize();
                       }),
               Error);
  EXPECT_THAT(thrown_by([&] { values(kept); }), HasSubstr("capture"));
}

TEST(CaptureOnCpu, AUsersKernelReplaysBetweenNativeRunsOnTemporaries) {
  const Stream stream = open_device("cpu").create_stream();
  const Tensor x = full(stream, {3}, 1);
  int calls = 0;
  const Graph graph = capture(stream, [&] {
    const Tensor doubled = ops::affine(stream, x, 2);
    const Tensor plus_one = empty(stream, {3});
    stream.submit("plus one", {doubled}, {plus_one}, [&](const NativeHandles& handles) {
      ++calls;
      for (int i = 0; i < 3; ++i) {
        handles.write(0).pointer<float>()[i] = handles.read(0).pointer<float>()[i] + 1;
      }
    });
    ops::affine(stream, plus_one, 10, 0, x);
  });
  EXPECT_EQ(calls, 0);
  graph.replay();
  graph.replay();
  EXPECT_EQ(calls, 2);
  EXPECT_THAT(to_vector<float>(stream, x), Each(610));
}

TEST(CaptureOnSimulator, AReplayIsOneCommandOrderedWithOtherStreams) {
  Simulator sim;
  const Stream writer = sim.create_stream(), replayer = sim.create_stream(),
               reader = sim.create_stream();
  const Tensor x = full(writer, {8}, 0);
  Tensor y;
  Graph graph = capture(replayer, [&] { y = ops::exp(replayer, ops::affine(replayer, x, 1, -5)); });

  auto gate = sim.hold(writer);
  fill(writer, x, 5);
  const std::uint64_t commands = sim.device().statistic(Statistic::commands);
  graph.replay();
  EXPECT_EQ(sim.device().statistic(Statistic::commands), commands + 1);
  graph = {};  // while its launch is pending
  const Tensor seen = download(reader, y);
  fill(reader, x, 9);
  sim.settle();
  gate.open();
  EXPECT_THAT(seen.read<float>(), Each(1));
}

TEST(CaptureOnSimulator, GrowingTheArenaLeavesAPendingReplayWhole) {
  Simulator sim;
  const Stream stream = sim.create_stream(), other = sim.create_stream();
  const auto record = [&](const Tensor& x) {
    return capture(stream, [&] { ops::affine(stream, ops::affine(stream, x, 2), 3, 0, x); });
  };
  const Tensor small_x = full(stream, {8}, 1), large_x = full(stream, {4096}, 1);
  const Graph small = record(small_x);
  auto gate = sim.hold(stream);
  small.replay();
  const Graph large = record(large_x);
  large.replay();
  small.replay();
  const Tensor clutter = full(other, {8}, -1);
  sim.settle();
  gate.open();
  EXPECT_THAT(to_vector<float>(stream, small_x), Each(36));
  EXPECT_THAT(to_vector<float>(stream, large_x), Each(6));
  EXPECT_THAT(to_vector<float>(stream, clutter), Each(-1));
}

TEST(CaptureOnSimulator, WhenThePluginHasNoRoomForAGraphTheCoreReplaysIt) {
  Simulator sim("graphs=1");
  const Stream stream = sim.create_stream();
  const Tensor x = full(stream, {4}, 1);
  Graph twice = capture(stream, [&] { ops::affine(stream, x, 2, 0, x); });
  const Graph thrice = capture(stream, [&] { ops::affine(stream, x, 3, 0, x); });
  twice.replay();
  thrice.replay();
  EXPECT_EQ(sim.device().statistic(Statistic::eager_runs), 1U);
  EXPECT_THAT(to_vector<float>(stream, x), Each(6));
  twice = {};
  thrice.replay();
  EXPECT_EQ(sim.device().statistic(Statistic::eager_runs), 1U);
  EXPECT_THAT(to_vector<float>(stream, x), Each(18));
}

TEST_P(Capture, OneThatBeginsAndEndsByCallsRecordsEveryThread) {
  const Tensor x = full(stream, {2}, 1);
  const auto open = begin_capture(stream);
  const Tensor twice = ops::affine(stream, x, 2);
  Graph graph;
  std::thread([&] {
    ops::add(stream, twice, ops::affine(stream, twice, 2), x);
    EXPECT_THAT(thrown_by([&] { stream.synchronize(); }), HasSubstr("being captured"));
    EXPECT_THAT(thrown_by([&] { capture(stream, [] {}); }), HasSubstr("being captured already"));
    graph = open.end();
  }).join();
  EXPECT_THAT(thrown_by([&] { open.end(); }), HasSubstr("has ended"));
  EXPECT_THAT(values(x), Each(1));
  graph.replay();
  graph.replay();
  EXPECT_THAT(values(x), Each(36));
  EXPECT_THAT(values(twice), Each(12));
}

TEST_P(Capture, OneThatIsDroppedHasQueuedNothing) {
  const Tensor x = full(stream, {2}, 1);
  {
    const auto open = begin_capture(stream);
    fill(stream, x, 5);
  }
  EXPECT_THAT(values(x), Each(1));
}

TEST(CaptureOnSimulator, AGraphWithMoreChecksThanOneCommandTakesReportsEach) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor table = full(stream, {2, 1}, 0), ids = upload(stream, std::vector{0, 0, 9}, {3});
  const Graph graph = capture(stream, [&] {
    for (int i = 0; i < 600; ++i) {
      ops::gather(stream, table, ids.slice(0, i == 300 ? 1 : 0, i == 300 || i == 599 ? 3 : 1));
    }
  });
  for (int round = 0; round < 2; ++round) {
    graph.replay();
    EXPECT_THAT(thrown_by([&] { stream.synchronize(); }),
                ::testing::AllOf(HasSubstr("row 1"), HasSubstr("row 2")));
  }
}

TEST(CaptureOnSimulator, ALoaderOnAnotherThreadNeitherBreaksACaptureNorEndsUpInIt) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Loader loader(sim.device(), 20, [](BatchBuilder& batch) {
    batch.add<float>("x", {1})[0] = static_cast<float>(batch.indices()[0]);
  });
  const Tensor total = full(stream, {1}, 0);
  const Graph graph = capture(stream, [&] {
    const Tensor doubled = ops::affine(stream, total, 2);
    // Even what another thread queues on this very stream runs at once.
    std::thread([&] {
      while (const Batch batch = loader.next()) ops::add(stream, total, batch.at("x"), total);
      EXPECT_THAT(to_vector<float>(stream, total), Each(190));
    }).join();
    copy(stream, doubled, total);
  });
  graph.replay();
  EXPECT_THAT(to_vector<float>(stream, total), Each(380));
}

TEST(CaptureOnSimulator, TwoThreadsCaptureOneStreamAtOnceButOneThreadCannotNest) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor x = full(stream, {1}, 3);
  Graph adds;
  const Graph doubles = capture(stream, [&] {
    std::thread([&] {
      EXPECT_NO_THROW(adds = capture(stream, [&] { ops::affine(stream, x, 1, 1, x); }));
    }).join();
    EXPECT_THAT(thrown_by([&] { capture(stream, [] {}); }), HasSubstr("being captured already"));
    ops::affine(stream, x, 2, 0, x);
  });
  for (const Graph& graph : {adds, doubles}) graph.replay();
  EXPECT_THAT(to_vector<float>(stream, x), Each(8));
}

TEST(CaptureOnSimulator, AFallbackSplitsTheGraphAndReplays) {
  Simulator sim("operators=softmax+unary+map+copy");
  const Stream stream = sim.create_stream();
  const Tensor logits = full(stream, {1, 3, 4}, 0), labels = full(stream, {1, 2}, 1, DType::i32);
  const Tensor frames = full(stream, {1}, 3, DType::i32), length = full(stream, {1}, 2, DType::i32);
  Tensor loss;
  const Graph graph = capture(stream, [&] {
    loss = ops::affine(stream,
                       ops::ctc_loss(stream, ops::log_softmax(stream, logits), labels, frames,
                                     length, {}, ops::LossReduction::none),
                       1 / std::log(4));
  });
  graph.replay();
  graph.replay();
  EXPECT_NEAR(to_vector<float>(stream, loss)[0], 3, 1e-5);
  EXPECT_EQ(sim.device().statistic(Statistic::host_fallbacks), 2U);
  EXPECT_EQ(sim.count(NPUSIM_GRAPH_LAUNCHES), 4U);
}

TEST(CaptureOnSimulator, AHundredLearningRatesCompileNothing) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Tensor weight = full(stream, {4}, 0), gradient = full(stream, {4}, 1);
  const Tensor mean = full(stream, {4}, 0), variance = full(stream, {4}, 0);
  const GraphCache step(stream, [&](const std::vector<Tensor>& in) {
    ops::adamw(stream, weight, gradient, mean, variance, in[0], in[1], 0);
    return std::vector<Tensor>{};
  });
  step.prepare({full(stream, {}, 0), full(stream, {}, 1, DType::i32)});
  const std::uint64_t compiles = sim.count(NPUSIM_COMPILES);
  for (int i = 1; i <= 100; ++i)
    step({full(stream, {}, i * 1e-3), full(stream, {}, i, DType::i32)});
  EXPECT_THAT(to_vector<float>(stream, weight), Each(::testing::FloatNear(-5.05F, 1e-3F)));
  EXPECT_EQ(sim.count(NPUSIM_COMPILES), compiles);
  EXPECT_EQ(sim.count(NPUSIM_GRAPH_BUILDS), 1U);
}

TEST(CaptureOnSimulator, AGraphHeldAtShutdownIsReleasedAndRefusesToReplay) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const GraphCache cache(stream, [&](const std::vector<Tensor>& in) {
    return std::vector{ops::exp(stream, ops::exp(stream, in[0]))};
  });
  cache({full(stream, {4}, 0)});
  shutdown();
  EXPECT_EQ(sim.count(NPUSIM_LIVE_HANDLES), 0U);
  EXPECT_THAT(thrown_by([&] { cache.graphs()[0].replay(); }), HasSubstr("shutdown"));
}

TEST(CaptureOnSimulator, ThreadsReplayGraphsThatShareAnArena) {
  Simulator sim("graphs=1");
  const Stream stream = sim.create_stream();
  std::vector<Tensor> counts;
  std::vector<Graph> graphs;
  for (int i = 0; i < 3; ++i) {
    const Tensor& count = counts.emplace_back(full(stream, {4}, 1000 * i));
    graphs.push_back(
        capture(stream, [&] { copy(stream, ops::affine(stream, count, 1, 1), count); }));
  }
  {
    std::vector<std::jthread> threads;
    for (const Graph& graph : graphs) {
      threads.emplace_back([&] {
        for (int i = 0; i < 50; ++i) graph.replay();
      });
    }
  }
  for (int i = 0; i < 3; ++i) EXPECT_THAT(to_vector<float>(stream, counts[i]), Each(1000 * i + 50));
}

TEST(CaptureOnSimulator, AFailureOfAnyCallLeavesAWorkingStreamAndNoMemory) {
  for (std::uint64_t nth = 1;; ++nth) {
    Simulator sim;
    const Stream stream = sim.create_stream();
    const Tensor x = full(stream, {4}, 1);
    const auto use = [&] {
      Tensor y;
      capture(stream, [&] { y = ops::affine(stream, ops::affine(stream, x, 2), 3); }).replay();
      EXPECT_THAT(to_vector<float>(stream, y), Each(6));
    };
    stream.synchronize();
    const std::uint64_t live = sim.device().statistic(Statistic::live_bytes);
    sim.fail_call(nth);
    const bool failed = thrown_by(use) != "nothing was thrown";
    sim.fail_call(0);
    use();
    EXPECT_EQ(sim.device().statistic(Statistic::live_bytes), live) << "call " << nth;
    if (!failed) {
      EXPECT_GT(nth, 3U);
      break;
    }
  }
}

}  // namespace
}  // namespace tenon::testing
