// Streams, events, threads, and the loss of a device.
#include <algorithm>

#include "runtime/support.hpp"

namespace tenon::conform {
namespace {

constexpr std::uint64_t bytes = 4096;
constexpr int rounds = 6;  // of a check that a wrong plugin could pass by luck

// The supervisor ends a wait that lasts too long.
void poll_until(const std::function<bool()>& done) {
  while (!done()) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

tenon_status poll(tenon_event* event) {
  tenon_status status = TENON_BUSY;
  poll_until([&] { return (status = api.query_event(event)) != TENON_BUSY; });
  return status;
}

void wait(tenon_event* event) { require_ok(api.wait_event(event), "wait_event"); }

void hold_back(tenon_stream* stream, tenon_event* event) {
  require_ok(api.stream_wait_event(stream, event), "stream_wait_event");
}

// Data that goes from the host to the device and back, late.
struct RoundTrip {
  RoundTrip(Device& device, int seed)
      : data(pattern(bytes, seed)),
        source(device.pinned(data)),
        middle(filled(device, Bytes(bytes))),
        result(device.pinned(Bytes(bytes))) {}

  void queue_on(tenon_stream* stream) const {
    queue_copy(stream, middle, source);
    queue_copy(stream, result, middle);
  }
  testing::AssertionResult arrived() const { return holds(contents(result), data); }

  Bytes data;
  Buffer source, middle, result;
};

TEST(Streams, commands_run_in_order) {
  constexpr std::uint64_t steps = 100;
  Device device;
  const Delay delay(device);
  const Buffer source = device.pinned(pattern(steps * 64, 1));
  const Buffer result = device.pinned(Bytes(steps * 64));
  const Buffer first = device.allocate(64);
  const Buffer second = device.allocate(64);
  delay.queue_on(device.stream());
  for (std::uint64_t i = 0; i < steps; ++i) {
    queue(device.stream(), copy_of(first, 0, source, i * 64, 64));
    queue_copy(device.stream(), second, first);
    queue(device.stream(), copy_of(result, i * 64, second, 0, 64));
  }
  finish(device.stream());
  EXPECT_TRUE(holds(contents(result), contents(source)));
}

TEST(Streams, as_many_as_described_work_and_can_be_replaced) {
  Device device;
  const std::uint32_t limit = device.info().max_streams;
  const std::uint32_t count = limit == 0 ? 12 : std::min(limit, 64U);
  const RoundTrip trip(device, 1);
  for (int round = 0; round < 2; ++round) {
    std::vector<tenon_stream*> streams(count - 1);  // the device has one already
    for (tenon_stream*& stream : streams) stream = device.create_stream();
    for (tenon_stream* stream : streams) {
      std::memset(trip.result.address, 0, bytes);
      trip.queue_on(stream);
      finish(stream);
      EXPECT_TRUE(trip.arrived());
      device.destroy(stream);
    }
  }
}

TEST(Streams, parts_of_one_buffer_are_used_at_once) {
  constexpr std::uint64_t part = 1001;
  Device device;
  const Buffer source = device.pinned(pattern(3 * part, 1));
  const Buffer result = device.pinned(Bytes(3 * part));
  const Buffer whole = device.allocate(3 * part);
  const bool divisible = device.has(TENON_TRAIT_DIVISIBLE_BUFFERS);
  std::vector<tenon_stream*> streams;
  for (std::uint64_t at = 0; at < 3 * part; at += part) {
    const Buffer middle = divisible ? whole : device.allocate(3 * part);
    streams.push_back(device.create_stream());
    queue(streams.back(), copy_of(middle, at, source, at, part));
    queue(streams.back(), copy_of(result, at, middle, at, part));
  }
  for (tenon_stream* stream : streams) finish(stream);
  EXPECT_TRUE(holds(contents(result), contents(source)));
}

TEST(Streams, calls_on_different_streams_may_overlap) {
  Device device;
  on_threads(3, [&](int thread) {
    for (int round = 0; round < 20; ++round) {
      const Bytes data = pattern(bytes + round, thread * 100 + round);
      const Buffer buffers[]{device.pinned(data), device.allocate(data.size()),
                             device.pinned(Bytes(data.size()))};
      tenon_stream* stream = device.create_stream();
      queue_copy(stream, buffers[1], buffers[0]);
      queue_copy(stream, buffers[2], buffers[1]);
      finish(stream);
      EXPECT_TRUE(holds(contents(buffers[2]), data));
      device.destroy(stream);
      for (const Buffer& buffer : buffers) device.deallocate(buffer);
    }
  });
}

TEST(Streams, each_call_may_come_from_another_thread) {
  const auto elsewhere = [](const std::function<void()>& call) {
    on_threads(1, [&](int) { call(); });
    return !testing::Test::HasFailure();
  };
  std::unique_ptr<Device> device;
  std::unique_ptr<RoundTrip> trip;
  tenon_event* event = nullptr;
  const bool all_worked = elsewhere([&] { device = std::make_unique<Device>(); }) &&
                          elsewhere([&] { trip = std::make_unique<RoundTrip>(*device, 1); }) &&
                          elsewhere([&] { trip->queue_on(device->stream()); }) &&
                          elsewhere([&] { event = device->record(device->stream()); }) &&
                          elsewhere([&] { wait(event); });
  ASSERT_TRUE(all_worked);
  EXPECT_TRUE(trip->arrived());
  elsewhere([&] { device.reset(); });
}

class Events : public testing::Test {
 protected:
  // Queues a late round trip, and gives the event behind it.
  tenon_event* start(const RoundTrip& trip, tenon_stream* on) {
    delay.queue_on(on);
    trip.queue_on(on);
    return device.record(on);
  }

  // Has `other` read what the first stream writes late. `order` places the wait.
  void check_stream_wait(const std::function<void(tenon_stream*, tenon_event*)>& order) {
    tenon_stream* other = device.create_stream();
    for (int round = 0; round < rounds; ++round) {
      const RoundTrip trip(device, round);
      delay.queue_on(stream);
      queue_copy(stream, trip.middle, trip.source);
      order(other, device.record(stream));
      queue_copy(other, trip.result, trip.middle);
      finish(other);
      ASSERT_TRUE(trip.arrived()) << "round " << round;
    }
  }

  Device device;
  tenon_stream* const stream = device.stream();
  const Delay delay{device};
};

TEST_F(Events, a_wait_ends_when_the_work_has) {
  for (int round = 0; round < rounds; ++round) {
    const RoundTrip trip(device, round);
    tenon_event* event = start(trip, stream);
    wait(event);
    ASSERT_TRUE(trip.arrived());
    EXPECT_EQ(api.query_event(event), TENON_OK);
    EXPECT_EQ(api.wait_event(event), TENON_OK);
  }
}

TEST_F(Events, a_query_says_done_when_the_work_is) {
  for (int round = 0; round < rounds; ++round) {
    const RoundTrip trip(device, round);
    ASSERT_EQ(poll(start(trip, stream)), TENON_OK);
    ASSERT_TRUE(trip.arrived());
  }
}

TEST_F(Events, one_on_an_empty_stream_completes) {
  EXPECT_EQ(poll(device.record(device.create_stream())), TENON_OK);
}

TEST_F(Events, one_that_is_done_stays_done) {
  tenon_event* event = device.record(stream);
  wait(event);
  delay.queue_on(stream);
  device.record(stream);
  EXPECT_EQ(api.query_event(event), TENON_OK);
}

TEST_F(Events, work_before_one_runs_with_no_further_call) {
  const RoundTrip trip(device, 1);
  tenon_event* event = start(trip, stream);
  // Watching the last bytes arrive is the only way to tell without calling the plugin.
  const auto* last =
      reinterpret_cast<const volatile std::uint64_t*>(trip.result.address + bytes) - 1;
  poll_until([&] { return *last != 0; });
  wait(event);
  EXPECT_TRUE(trip.arrived());
}

TEST_F(Events, one_outlives_its_stream) {
  const RoundTrip trip(device, 1);
  tenon_stream* other = device.create_stream();
  tenon_event* event = start(trip, other);
  finish(other);
  device.destroy(other);
  delay.queue_on(device.create_stream());  // it may get the same handle
  EXPECT_EQ(api.query_event(event), TENON_OK);
  EXPECT_EQ(api.wait_event(event), TENON_OK);
  hold_back(stream, event);
  finish(stream);
}

TEST_F(Events, several_threads_wait_for_one) {
  const RoundTrip trip(device, 1);
  tenon_event* event = start(trip, stream);
  on_threads(3, [&](int) {
    wait(event);
    EXPECT_TRUE(trip.arrived());
  });
}

TEST_F(Events, a_stream_waits_for_one) { check_stream_wait(hold_back); }

TEST_F(Events, a_wait_holds_after_the_release) {
  tenon_stream* idle = device.create_stream();
  check_stream_wait([&](tenon_stream* other, tenon_event* event) {
    hold_back(other, event);
    device.release(event);
    finish(idle);  // its event may reuse the one that was released
  });
}

TEST_F(Events, waits_pass_through_a_stream_with_no_work) {
  tenon_stream* relay = device.create_stream();
  check_stream_wait([&](tenon_stream* other, tenon_event* event) {
    hold_back(relay, event);
    hold_back(other, device.record(relay));
  });
}

TEST_F(Events, a_stream_may_wait_for_its_own) {
  const RoundTrip trip(device, 1);
  hold_back(stream, start(trip, stream));
  finish(stream);
  EXPECT_TRUE(trip.arrived());
}

TEST_F(Events, released_ones_do_not_count_against_the_limit) {
  const std::uint32_t limit = device.info().max_events;
  delay.queue_on(stream);
  for (std::uint32_t i = 0; i < (limit == 0 ? 300 : limit + 8); ++i) {
    device.release(device.record(stream));
  }
}

TEST_F(Events, the_limit_is_as_described) {
  const std::uint32_t limit = device.info().max_events;
  std::vector<tenon_event*> events(limit == 0 ? 300 : limit);
  for (tenon_event*& event : events) event = device.record(stream);
  if (limit != 0) {
    tenon_event* extra = nullptr;
    EXPECT_TRUE(refused(api.record_event(stream, 0, &extra), TENON_OUT_OF_MEMORY));
  }
  for (tenon_event* event : events) {
    wait(event);
    device.release(event);
  }
}

TEST_F(Events, a_timed_one_completes_like_any_other) {
  const RoundTrip trip(device, 1);
  trip.queue_on(stream);
  wait(device.record(stream, TENON_EVENT_TIMED));
  EXPECT_TRUE(trip.arrived());
}

TEST_F(Events, elapsed_time_is_in_nanoseconds) {
  if (api.elapsed_time == nullptr) GTEST_SKIP() << "there is no elapsed_time";
  using Clock = std::chrono::steady_clock;
  const auto before = Clock::now();
  tenon_event* first = device.record(stream, TENON_EVENT_TIMED);
  wait(first);
  const auto after_first = Clock::now();
  delay.queue_on(stream);
  finish(stream);
  const auto before_second = Clock::now();
  tenon_event* second = device.record(stream, TENON_EVENT_TIMED);
  wait(second);
  const auto after = Clock::now();
  std::int64_t elapsed = -1;
  require_ok(api.elapsed_time(first, second, &elapsed), "elapsed_time");
  // The bounds hold however busy the machine is, and leave room for a coarse or drifting clock.
  EXPECT_GE(elapsed, std::chrono::nanoseconds(before_second - after_first).count() / 2 - 2000);
  EXPECT_LE(elapsed, std::chrono::nanoseconds(after - before).count() * 2 + 2000);
}

TEST(Loss, every_wait_returns_and_every_release_succeeds) {
  if (!settings.losing_options) GTEST_SKIP() << "it needs --losing-options";
  Device device(*settings.losing_options);
  const Buffer source = device.pinned(pattern(bytes, 1));
  const Buffer target = device.allocate(bytes);
  const tenon_copy copy = copy_of(target, 0, source, 0, bytes);
  tenon_stream* other = device.create_stream();
  const auto is_lost = [](tenon_status status) {
    if (status != TENON_DEVICE_LOST) require_ok(status, "a call on a failing device");
    return status == TENON_DEVICE_LOST;
  };
  bool lost = false;
  for (int copies = 0; copies < 1000 && !lost;) {
    std::vector<tenon_event*> events;
    for (int i = 0; i < 4; ++i, ++copies) {
      lost |= is_lost(api.copy(device.stream(), &copy));
      for (tenon_stream* stream : {device.stream(), other}) {
        if (!events.empty()) lost |= is_lost(api.stream_wait_event(stream, events.back()));
        tenon_event* event = nullptr;
        lost |= is_lost(api.record_event(stream, 0, &event));
        if (event != nullptr) events.push_back(event);
      }
    }
    for (tenon_event* event : events) {
      const bool failed = is_lost(api.wait_event(event));
      const bool still_failed = is_lost(api.query_event(event));
      EXPECT_TRUE(still_failed || !failed) << "an event failed, and then was done";
      lost |= failed;
      api.release_event(event);
    }
  }
  ASSERT_TRUE(lost) << "the device was not lost within 1,000 copies";
  EXPECT_THROW(finish(device.stream()), std::runtime_error) << "new work succeeds on a lost device";
}

}  // namespace
}  // namespace tenon::conform
