// One stream's trouble holds up no other.
#include <future>
#include <thread>

#include "core/fixtures.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/native.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

// Each of these tests would hang if it were wrong.

TEST(Locks, WhileOneStreamsQueueIsFullOthersAllocateLaunchAndFree) {
  for (const char* collector : {"", "plugin"}) {
    configure("TENON_GC", collector);
    Simulator sim("queue=8");
    configure("TENON_GC", "");
    const Stream stuck = sim.create_stream(), free = sim.create_stream();
    const Tensor count = full(stuck, {4}, 0);
    stuck.synchronize();
    auto gate = sim.hold(stuck);
    Tensor in_use = full(stuck, {1 << 20}, 0);
    std::jthread producer([&] {
      for (int i = 0; i < 20; ++i) ops::affine(stuck, count, 1, 1, count);
    });
    sim.await_count(NPUSIM_BLOCKED_WAITS, 1);

    in_use = {};
    for (const std::int64_t size : {3, 3 << 20}) {
      const Tensor sum = ops::sum(free, full(free, {size}, 2), 0);
      EXPECT_THAT(to_vector<float>(free, sum), ElementsAre(2 * size));
    }
    const Stream another = sim.create_stream();
    EXPECT_THAT(to_vector<float>(another, full(another, {1}, 7)), ElementsAre(7));
    EXPECT_NO_THROW(empty(stuck, {5}));
    gate.open();
    producer.join();
    EXPECT_THAT(to_vector<float>(free, count), Each(20));
  }
}

TEST(Locks, AStreamThatWaitsForAFullOneStillServesItsOwnConsumers) {
  Simulator sim("queue=4");
  const Stream stuck = sim.create_stream(), relay = sim.create_stream(), last = sim.create_stream();
  const Tensor late = full(stuck, {1}, 0), early = full(relay, {1}, 3), sum = empty(relay, {1});
  stuck.synchronize();
  auto gate = sim.hold(stuck);
  std::jthread producer([&] {
    for (int i = 0; i < 5; ++i) fill(stuck, late, 4);
  });
  sim.await_count(NPUSIM_BLOCKED_WAITS, 1);
  const std::uint64_t compiles = sim.count(NPUSIM_COMPILES);
  std::jthread consumer([&] { ops::add(relay, late, early, sum); });
  sim.await_count(NPUSIM_COMPILES, compiles + 1);
  EXPECT_THAT(to_vector<float>(last, early), ElementsAre(3));
  gate.open();
  consumer.join();
  EXPECT_THAT(to_vector<float>(last, sum), ElementsAre(7));
}

TEST(Locks, ThreadsThatUseEachOthersTensorsAllFinishWithNoRace) {
  Simulator sim("events=16,queue=6");
  const Tensor one = full(sim.create_stream(), {4}, 1), total = full(sim.create_stream(), {4}, 0);
  const std::vector streams{sim.create_stream(), sim.create_stream(), sim.create_stream()};
  {
    std::vector<std::jthread> threads;
    for (std::size_t thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        for (std::size_t i = 0; i < 150; ++i)
          ops::add(streams[(thread + i / 7) % 3], total, one, total);
      });
    }
  }
  EXPECT_THAT(to_vector<float>(streams[0], total), Each(600));
}

TEST(Locks, ACommandWaitsForAUsersKernelThatWantsItsStream) {
  const Device device = open_device("cpu:0");
  const Stream lent = device.create_stream(), other = device.create_stream();
  const Tensor before = full(lent, {1}, 2), written = empty(lent, {1});
  std::future<std::vector<float>> consumer;
  lent.submit("slow", {}, {written}, [&](const NativeHandles& native) {
    consumer = std::async(std::launch::async, [&] { return to_vector<float>(other, written); });
    *native.write(0).pointer<float>() = to_vector<float>(other, before)[0] + 1;
    EXPECT_THAT(thrown_by([&] { fill(other, written, 0); }),
                ::testing::HasSubstr("inside its own"));
  });
  EXPECT_THAT(consumer.get(), ElementsAre(3));
}

TEST(Locks, TheLogSinkHoldsUpNoLaunch) {
  Simulator sim;
  const Stream stream = sim.create_stream(), other = sim.create_stream();
  const Tensor x = full(other, {2}, 1);
  sim.device().end_warmup();
  bool launched = false;
  set_log_sink([&](LogLevel, std::string_view) {
    std::thread([&] { fill(other, empty(other, {2}), 2); }).join();
    launched = true;
  });
  full(stream, {3}, 0);
  set_log_sink({});
  EXPECT_TRUE(launched);
}

TEST(Locks, AnAdoptedTensorIsHandedBackWithoutWaitingForAnUnrelatedStream) {
  Simulator sim;
  const Stream busy = sim.create_stream(), idle = sim.create_stream();
  alignas(512) static float memory[2][128];
  std::promise<void> released;
  auto gate = sim.hold(busy);
  fill(busy, adopt_tensor(busy, memory[0], {4}, DType::f32, [] {}), 1);
  fill(idle, adopt_tensor(idle, memory[1], {4}, DType::f32, [&] { released.set_value(); }), 2);
  released.get_future().get();
  EXPECT_EQ(memory[1][3], 2);
  EXPECT_EQ(memory[0][3], 0);
  gate.open();
  sim.device().synchronize();
}

TEST(Locks, TheProgramWaitsForTheStreamThatABackgroundSaveHasBorrowed) {
  const TempDir dir;
  Simulator sim("streams=4");
  const Stream one = sim.create_stream(), two = sim.create_stream();
  auto gate = sim.hold(one);
  const PendingSave saving =
      save_in_background(one, dir / "w.safetensors", {{"w", full(one, {16}, 1)}});
  auto third = std::async(std::launch::async, [&] { return sim.device().create_stream(); });
  sim.await_count(NPUSIM_BLOCKED_WAITS, 1);
  gate.open();
  EXPECT_TRUE(third.get());
  saving.wait();
}

}  // namespace
}  // namespace tenon::testing
