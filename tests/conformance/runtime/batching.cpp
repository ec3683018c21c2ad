// What a plugin may ask for so that its driver can batch: lazy events, independent commands, and
// copies that carry their bytes.
#include <algorithm>

#include "runtime/support.hpp"

namespace tenon::conform {
namespace {

constexpr std::uint64_t bytes = 256;

class Batching : public testing::Test {
 protected:
  void SetUp() override {
    if (!device.has(TENON_TRAIT_BATCHES)) GTEST_SKIP() << "the device does not batch";
    ASSERT_NE(api.flush, nullptr) << "TENON_TRAIT_BATCHES needs `flush`";
  }

  Device device;
  tenon_stream* const stream = device.stream();
};

TEST_F(Batching, a_lazy_event_completes_after_a_flush_with_no_further_call) {
  const Buffer source = filled(device, pattern(bytes, 1));
  const Buffer result = device.pinned(Bytes(bytes));
  queue_copy(stream, result, source);
  tenon_event* const event = device.record(stream, TENON_EVENT_LAZY);
  const tenon_status early = api.query_event(event);
  EXPECT_TRUE(early == TENON_BUSY || early == TENON_OK) << status_name(early);
  require_ok(api.flush(stream), "flush");
  // The supervisor ends a wait that lasts too long.
  while (api.query_event(event) == TENON_BUSY) std::this_thread::yield();
  require_ok(api.query_event(event), "query_event");
  EXPECT_TRUE(holds(contents(result), pattern(bytes, 1)));
}

TEST_F(Batching, an_event_that_is_not_lazy_flushes) {
  const Buffer source = filled(device, pattern(bytes, 2));
  const Buffer result = device.pinned(Bytes(bytes));
  queue_copy(stream, result, source);
  tenon_event* const lazy = device.record(stream, TENON_EVENT_LAZY);
  device.record(stream);
  require_ok(api.wait_event(lazy), "wait_event");
  EXPECT_TRUE(holds(contents(result), pattern(bytes, 2)));
}

TEST_F(Batching, another_stream_can_wait_for_a_flushed_event) {
  const Delay delay(device);
  const Buffer source = device.pinned(pattern(bytes, 3));
  const Buffer middle = filled(device, Bytes(bytes));
  const Buffer result = device.pinned(Bytes(bytes));
  tenon_stream* const other = device.create_stream();
  delay.queue_on(stream);
  queue_copy(stream, middle, source);
  tenon_event* const event = device.record(stream, TENON_EVENT_LAZY);
  require_ok(api.flush(stream), "flush");
  require_ok(api.stream_wait_event(other, event), "stream_wait_event");
  device.release(event);
  queue_copy(other, result, middle);
  finish(other);
  EXPECT_TRUE(holds(contents(result), pattern(bytes, 3)));
}

TEST_F(Batching, lazy_events_can_be_released_and_an_idle_stream_flushed) {
  const Buffer source = filled(device, pattern(bytes, 4));
  const Buffer result = device.pinned(Bytes(bytes));
  require_ok(api.flush(stream), "flush");
  for (int i = 0; i < 300; ++i) {
    queue_copy(stream, result, source);
    device.release(device.record(stream, TENON_EVENT_LAZY));
  }
  finish(stream);
  require_ok(api.flush(stream), "flush");
  EXPECT_TRUE(holds(contents(result), pattern(bytes, 4)));
}

// The command after a run of independent ones must see them all, and so must an event.
TEST_F(Batching, what_follows_independent_commands_waits_for_them_all) {
  constexpr std::uint64_t parts = 200;
  const Delay delay(device);
  const Buffer source = device.pinned(pattern(parts * bytes, 5));
  const Buffer middle = filled(device, Bytes(parts * bytes));
  const Buffer last = filled(device, Bytes(parts * bytes));
  const Buffer result = device.pinned(Bytes(parts * bytes));
  const auto queue_in_parts = [&](const Buffer& to, const Buffer& from) {
    for (std::uint64_t i = 0; i < parts; ++i) {
      tenon_copy copy = copy_of(to, i * bytes, from, i * bytes, bytes);
      copy.flags = i == 0 ? 0 : TENON_COMMAND_INDEPENDENT;
      queue(stream, copy);
    }
  };
  delay.queue_on(stream);
  queue_in_parts(middle, source);
  queue_copy(stream, last, middle);
  queue_in_parts(result, last);
  finish(stream);
  EXPECT_TRUE(holds(contents(result), contents(source)));
}

TEST(InlineCopies, take_their_bytes_during_the_call_and_keep_their_order) {
  Device device;
  const std::uint64_t most = std::min<std::uint64_t>(device.info().max_inline_bytes, 1 << 16);
  if (most == 0) GTEST_SKIP() << "the device takes no bytes inside a copy";
  const Delay delay(device);
  Bytes expected = pattern(2 * most + 64, 6);
  const Buffer target = filled(device, expected);
  delay.queue_on(device.stream());
  for (const std::uint64_t offset : {0, 1, 6, 16, 37}) {
    for (const std::uint64_t wanted : {most, most - most / 3, std::uint64_t{7}, std::uint64_t{1}}) {
      Bytes data = pattern(std::min(wanted, most), offset + wanted);
      std::ranges::copy(data, expected.data() + offset);
      tenon_copy copy = copy_of(target, offset, {}, 0, data.size());
      copy.data = data.data();
      queue(device.stream(), copy);
      std::ranges::fill(data, 0xA5);
    }
  }
  EXPECT_TRUE(holds(device.read(target), expected));
}

}  // namespace
}  // namespace tenon::conform
