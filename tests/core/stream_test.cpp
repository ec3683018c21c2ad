// Events, callbacks, printing and users' kernels.
#include <array>
#include <future>
#include <thread>

#include "npusim/control.hpp"
#include "tenon/native.hpp"
#include "tenon/ops.hpp"
#include "tenon/runtime.hpp"
#include "tenon/transfer.hpp"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Events, FollowTheirStreamAndOutliveIt) {
  Simulator sim;
  Stream stream = sim.create_stream();
  auto gate = sim.hold(stream);
  const Tensor x = full(stream, {4}, 1);
  const Event event = stream.record();
  stream = {};
  sim.settle();
  EXPECT_FALSE(event.done());
  gate.open();
  event.wait();
  EXPECT_TRUE(event.done());
}

TEST(Events, CoverTheWaitsQueuedBeforeThem) {
  Simulator sim;
  const Stream first = sim.create_stream();
  const Stream relay = sim.create_stream();
  auto gate = sim.hold(first);
  const Tensor x = full(first, {4}, 1);
  relay.record();
  relay.wait(first.record());
  const Event event = relay.record();
  sim.settle();
  EXPECT_FALSE(event.done());
}

TEST(Events, MayOutnumberTheDevicesOwn) {
  Simulator sim("events=16");
  const Stream stream = sim.create_stream();
  auto gate = sim.hold(stream);
  const Tensor x = empty(stream, {4});
  std::vector<Event> events;
  for (int i = 0; i < 200; ++i) {
    fill(stream, x, i);
    events.push_back(stream.record());
  }
  EXPECT_FALSE(events[100].done());
  gate.open();
  events.back().wait();
  for (const Event& event : events) EXPECT_TRUE(event.done());
}

TEST(Streams, PastTheLimitIsAnErrorUntilOneIsDropped) {
  Simulator sim("streams=4");
  std::vector<Stream> streams{sim.create_stream(), sim.create_stream(), sim.create_stream()};
  EXPECT_THAT(thrown_by([&] { sim.create_stream(); }), HasSubstr("all are in use"));
  const Tensor x = full(streams.back(), {1}, 5);
  streams.pop_back();
  EXPECT_THAT(to_vector<float>(sim.create_stream(), x), ElementsAre(5));
}

TEST(Streams, OneThatIsDroppedWithCallbacksPendingMakesRoom) {
  Simulator sim("streams=4");
  std::atomic<int> called = 0;
  for (int round = 0; round < 200; ++round) {
    const Stream stream = sim.device().create_stream();
    full(stream, {4}, 1);
    stream.on_completion([&](const std::exception_ptr&) { ++called; });
  }
  sim.device().synchronize();
  EXPECT_EQ(called, 200);
}

TEST(Streams, ACopyToAnotherDevicesAdoptedMemoryEndsWithItsStream) {
  Simulator near, far("", 1);
  const Stream stream = near.create_stream();
  alignas(512) std::array<float, 256> memory{};
  const Tensor target = adopt_tensor(far.create_stream(), memory.data(), {4}, DType::f32);
  auto gate = far.hold_next_stream();
  const std::jthread opener([&] {
    far.await_count(NPUSIM_BLOCKED_WAITS, 1);
    gate.open();
  });
  copy(stream, full(stream, {4}, 3), target);
  stream.synchronize();
  EXPECT_EQ(memory[3], 3);
  far.device().synchronize();
}

TEST(Streams, ShutdownClosesALostDeviceThatHasBeenOpenedAgain) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  sim.lose_device();
  EXPECT_THAT(thrown_by([&] { full(stream, {4}, 1); }), HasSubstr("lost"));
  const Device again = open_device(sim.device().name());
  EXPECT_NE(again, sim.device());
  EXPECT_EQ(again, open_device(sim.device().name()));
  shutdown();
  EXPECT_EQ(sim.count(NPUSIM_LIVE_HANDLES), 0U);
}

TEST(Streams, AConsumerDoesNotWaitForTheCopyAfterItsOwn) {
  Simulator sim;
  const Stream transfer = sim.create_stream();
  const Stream compute = sim.create_stream();
  const Stream blocker = sim.create_stream();
  auto gate = sim.hold(blocker);
  const Tensor late = full(blocker, {1}, 0);
  const Tensor first = upload(transfer, std::vector{7.0F}, {1});
  const Tensor second = clone(transfer, late);
  EXPECT_THAT(to_vector<float>(compute, first), ElementsAre(7));
}

TEST(Callbacks, RunInOrderAfterTheWorkAndOffTheCallersThread) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Stream other = sim.create_stream();
  auto gate = sim.hold(stream);
  std::vector<int> order;
  const Tensor x = full(stream, {4}, 1);
  for (int i = 0; i < 3; ++i) {
    stream.on_completion(
        [&, i, caller = std::this_thread::get_id()](const std::exception_ptr& error) {
          EXPECT_FALSE(error);
          EXPECT_NE(std::this_thread::get_id(), caller);
          order.push_back(i);
        });
  }
  other.on_completion([&](const std::exception_ptr&) { order.push_back(-1); });
  other.synchronize();
  gate.open();
  stream.synchronize();
  EXPECT_THAT(order, ElementsAre(-1, 0, 1, 2));
}

TEST(Callbacks, MayUseTheirStream) {
  const Stream stream = open_device("cpu:0").create_stream();
  std::vector<float> seen;
  stream.on_completion([&](const std::exception_ptr&) {
    seen = to_vector<float>(stream, full(stream, {1}, 2));
    stream.synchronize();
  });
  stream.synchronize();
  EXPECT_THAT(seen, ElementsAre(2));
}

TEST(Callbacks, HearOfALostDevice) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  auto gate = sim.hold(stream);
  const Tensor x = full(stream, {4}, 1);
  std::promise<std::string> heard;
  stream.on_completion([&](const std::exception_ptr& error) {
    heard.set_value(error ? thrown_by([&] { std::rethrow_exception(error); }) : "no error");
  });
  sim.lose_device();
  EXPECT_THAT(heard.get_future().get(), HasSubstr("is lost"));
  EXPECT_THAT(thrown_by([&] { empty(stream, {1}); }), HasSubstr("is lost"));
}

TEST(Print, ShowsItsPlaceInTheStreamWithoutStalling) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  auto gate = sim.hold(stream);
  const Tensor x = full(stream, {2}, 1.5);
  std::string line;
  print(stream, "x", x, [&](const std::string& text) { line = text; });
  fill(stream, x, 9);
  gate.open();
  stream.synchronize();
  EXPECT_EQ(line, "x: " + sim.device().name() + " f32[2] [1.5, 1.5]");
}

TEST(UserKernels, AreOrderedLikeOperators) {
  const Device device = open_device("cpu:0");
  const Stream a = device.create_stream();
  const Stream b = device.create_stream();
  const Tensor big = full(a, {300, 300}, 1);
  const Tensor x = ops::matmul(a, big, big).select(0, 299).slice(0, 10, 12);
  const Tensor y = empty(a, {2});
  b.submit("halve", {x}, {y}, [](const NativeHandles& native) {
    EXPECT_EQ(native.api(), "host");
    for (int i = 0; i < 2; ++i) {
      native.write(0).pointer<float>()[i] = native.read(0).pointer<float>()[i] / 2;
    }
  });
  EXPECT_THAT(to_vector<float>(a, ops::add(a, x, y)), ElementsAre(450, 450));
}

TEST(UserKernels, MistakesLeaveTheStreamWorking) {
  const Stream stream = open_device("cpu:0").create_stream();
  const Tensor x = full(stream, {1}, 3);
  const auto failure = [&](const Tensor& operand,
                           std::function<void(const NativeHandles&)> kernel) {
    return thrown_by([&] { stream.submit("k", {operand}, {}, std::move(kernel)); });
  };
  EXPECT_THAT(failure(x, [](auto& native) { native.write(0); }),
              HasSubstr("entry 0 of its 0 writes"));
  EXPECT_THAT(failure(x, [&](auto&) { fill(stream, x, 0); }), HasSubstr("inside its own"));
  EXPECT_THAT(failure(download(stream, x), [](auto&) {}), HasSubstr("pinned"));
  EXPECT_THAT(to_vector<float>(stream, x), ElementsAre(3));
}

TEST(MemoryLimit, CountsWhatIsOnItsWayBack) {
  configure("TENON_GC", "plugin");
  for (const char* options : {"generation=1", "generation=2"}) {
    Simulator sim(options);
    sim.device().set_memory_limit(1 << 20);
    EXPECT_EQ(sim.device().memory_limit(), 1U << 20);
    const Stream stream = sim.create_stream();
    auto gate = sim.hold(stream);
    const std::jthread worker([&] {
      for (int i = 0; i < 20; ++i) full(stream, {1 << 16}, 0);
    });
    sim.await_count(NPUSIM_BLOCKED_WAITS, 1);
    EXPECT_LE(sim.count(NPUSIM_DEVICE_BYTES), 1U << 20);
    gate.open();
  }
  configure("TENON_GC", "");
}

TEST(Check, NamesBothCommandsAndTheMissingWait) {
  configure("TENON_CHECK", "1");
  Simulator sim;
  configure("TENON_CHECK", "");
  const Stream producer = sim.create_stream("producer", Ordering::manual);
  const Stream consumer = sim.create_stream("consumer", Ordering::manual);
  const Tensor out = full(consumer, {4, 4}, 0);
  const Tensor x = empty(producer, {4, 4});
  auto gate = sim.hold(producer);
  fill(producer, x.slice(0, 0, 2), 1);
  fill(consumer, x.slice(0, 2, 4), 2);  // other bytes, so no conflict
  EXPECT_THAT(thrown_by([&] { ops::exp(consumer, x, out); }),
              AllOf(HasSubstr("exp (command 3 of stream 'consumer') reads"),
                    HasSubstr("fill (command 1 of stream 'producer') writes"),
                    HasSubstr("'consumer' must wait for an event recorded on 'producer'")));
  consumer.wait(producer.record());
  ops::exp(consumer, x, out);
}

}  // namespace
}  // namespace tenon::testing
