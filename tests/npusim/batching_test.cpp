// The core, with a plugin that holds work back until it is flushed.
#include "npusim/control.hpp"
#include "support/flush_clock.hpp"
#include "tenon/graph.hpp"
#include "tenon/native.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using ::testing::Each;

class Batching : public ::testing::Test {
 protected:
  ~Batching() override { clock.run_freely(); }

  Tensor filled(float value) const { return upload(stream, std::vector<float>(4, value), {4}); }
  // How many of the commands that `body` queues need no barrier.
  template <typename Body>
  std::uint64_t independent_in(const Body& body) const {
    const std::uint64_t before = sim.count(NPUSIM_INDEPENDENT);
    body();
    return sim.count(NPUSIM_INDEPENDENT) - before;
  }

  const FlushClock clock;
  Simulator sim{"batch=128"};
  Stream stream = sim.create_stream();
};

TEST_F(Batching, TheTimerStartsHeldWorkAndThenRests) {
  EXPECT_EQ(clock.sleeps(), 0);
  const Tensor x = filled(1);
  sim.settle();
  EXPECT_EQ(sim.count(NPUSIM_SUBMISSIONS), 0U);
  clock.tick();
  sim.await_count(NPUSIM_SUBMISSIONS, 1);

  // It looks once more, and finds nothing. If it went on, no clock would hold it now.
  clock.run_freely();
  for (int i = 0; i < 2000; ++i) sim.device().synchronize();
  stream = {};
  EXPECT_LE(clock.sleeps(), 2);
}

TEST_F(Batching, TheTimerTriesAgainAfterAFailure) {
  const Tensor x = filled(1);
  sim.fail_call(1, TENON_OUT_OF_MEMORY);
  clock.tick();
  sim.await_count(NPUSIM_FAULTS, 1);
  clock.tick();
  sim.await_count(NPUSIM_SUBMISSIONS, 1);
  EXPECT_THAT(to_vector<float>(stream, x), Each(1));
}

TEST_F(Batching, WhoeverWaitsFlushesFirst) {
  const Stream other = sim.create_stream();
  const Tensor pinned = download(stream, filled(2));
  const Tensor x = clone(stream, pinned);
  EXPECT_THAT(to_vector<float>(other, ops::add(other, x, x)), Each(4));

  const Event event = (ops::add(stream, x, x, x), stream.record());
  sim.settle();
  EXPECT_TRUE(event.done());
}

TEST_F(Batching, SmallUploadsTakeNoPinnedMemoryAndShareSubmissions) {
  const Tensor sum = filled(0);
  for (int round = 0; round < 500; ++round) ops::add(stream, sum, filled(1), sum);
  EXPECT_EQ(sim.count(NPUSIM_PINNED_BYTES), 0U);
  EXPECT_EQ(sim.count(NPUSIM_SUBMISSIONS), 1001U / 128);
  EXPECT_THAT(to_vector<float>(stream, sum), Each(500));
}

TEST_F(Batching, ACommandIsIndependentUnlessItConflictsOrMightDo) {
  const Tensor x = filled(1), a = filled(0), b = filled(0);
  ops::add(stream, x, x, a);
  EXPECT_EQ(independent_in([&] { ops::add(stream, x, x, b); }), 1U);
  EXPECT_EQ(independent_in([&] { ops::add(stream, a, a, b); }), 0U);  // reads what was written
  EXPECT_EQ(independent_in([&] { ops::add(stream, x, x, a); }), 0U);  // writes what was read

  float memory[4]{};
  const Tensor first = adopt_tensor(stream, memory, {4}, DType::f32);
  const Tensor second = adopt_tensor(stream, memory, {4}, DType::f32);
  EXPECT_EQ(independent_in([&] {
              copy(stream, x, first);
              copy(stream, second, b);
              ops::add(stream, x, x, a);
            }),
            0U);
  stream.synchronize();
}

// The simulator checks each claim.
TEST_F(Batching, AGraphsTemporariesShareMemoryWithBarriersBetweenThem) {
  const Tensor x = filled(1), out = filled(0);
  const Graph graph = capture(stream, [&] {
    Tensor value = x;
    for (int i = 0; i < 5; ++i) {
      value = ops::add(stream, ops::add(stream, value, x), ops::multiply(stream, value, x));
    }
    copy(stream, value, out);
  });
  graph.replay();
  EXPECT_THAT(to_vector<float>(stream, out), Each(63));
}

}  // namespace
}  // namespace tenon::testing
