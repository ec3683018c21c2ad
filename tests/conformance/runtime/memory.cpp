// Allocation, copies and the "gc" table.
#include <algorithm>

#include "runtime/support.hpp"
#include "tenon/hal/gc.h"

namespace tenon::conform {
namespace {

void expect_address(const Device& device, const void* address, bool pinned) {
  EXPECT_EQ(address != nullptr, pinned || device.has(TENON_TRAIT_HOST_ADDRESSABLE));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(address) % 64, 0U);
}

std::vector<std::uint64_t> too_large(const Device& device) {
  std::vector<std::uint64_t> sizes{UINT64_MAX, UINT64_MAX - 100, std::uint64_t{1} << 62};
  if (device.info().max_allocation_bytes != 0) {
    sizes.push_back(device.info().max_allocation_bytes + 1);
  }
  return sizes;
}

TEST(Memory, addresses_are_given_as_the_traits_say) {
  Device device;
  for (const int kind : {TENON_MEMORY_DEVICE, TENON_MEMORY_PINNED}) {
    for (const std::uint64_t bytes : {1, 3, 63, 100, 4097, 300001}) {
      Buffer buffer;
      void* address = &buffer;  // it must be set even where it is NULL
      require_ok(api.allocate(device.handle(), kind, bytes, &buffer.handle, &address), "allocate");
      device.own(buffer);
      ASSERT_NE(address, &buffer);
      expect_address(device, address, kind == TENON_MEMORY_PINNED);
    }
  }
}

TEST(Memory, what_is_free_is_within_the_whole) {
  if (api.free_memory == nullptr) GTEST_SKIP() << "free_memory is NULL";
  const Device device;
  std::uint64_t bytes = 0;
  require_ok(api.free_memory(device.handle(), &bytes), "free_memory");
  EXPECT_GT(bytes, 0U);
  if (device.info().memory_bytes != 0) {
    EXPECT_LE(bytes, device.info().memory_bytes);
  }
}

TEST(Memory, buffers_do_not_overlap) {
  Device device;
  std::vector<Buffer> buffers;
  for (std::uint64_t i = 0; i < 24; ++i) {
    buffers.push_back(filled(device, pattern(1 + i * i * 37, i)));
    device.deallocate(filled(device, pattern(1 + i * 101, 99)));
  }
  for (std::uint64_t i = 0; i < buffers.size(); ++i) {
    EXPECT_TRUE(holds(device.read(buffers[i]), pattern(buffers[i].bytes, i))) << "buffer " << i;
  }
}

TEST(Memory, too_large_a_request_harms_nothing) {
  Device device;
  tenon_buffer* buffer = nullptr;
  void* address = nullptr;
  for (const std::uint64_t bytes : too_large(device)) {
    EXPECT_TRUE(
        refused(api.allocate(device.handle(), TENON_MEMORY_DEVICE, bytes, &buffer, &address),
                TENON_OUT_OF_MEMORY))
        << bytes << " bytes";
  }
  EXPECT_TRUE(
      refused(api.allocate(device.handle(), TENON_MEMORY_PINNED, UINT64_MAX, &buffer, &address),
              TENON_OUT_OF_MEMORY));
  EXPECT_TRUE(holds(device.read(filled(device, pattern(99, 1))), pattern(99, 1)));
}

TEST(Memory, what_is_freed_can_be_allocated_again) {
  Device device;
  const tenon_device_info& info = device.info();
  std::uint64_t bytes = std::min<std::uint64_t>(info.memory_bytes / 8, 256 << 20);
  if (info.max_allocation_bytes != 0) bytes = std::min(bytes, info.max_allocation_bytes);
  const std::uint64_t rounds = info.memory_bytes / bytes + 2;
  if (settings.small) GTEST_SKIP() << "left out by --small";
  for (std::uint64_t i = 0; i < rounds; ++i) device.deallocate(device.allocate(bytes));
}

TEST(Memory, the_host_shares_addressable_memory) {
  Device device;
  if (!device.has(TENON_TRAIT_HOST_ADDRESSABLE)) GTEST_SKIP() << "the device lacks the trait";
  const Buffer buffer = filled(device, pattern(1001, 1));
  EXPECT_TRUE(holds(contents(buffer), pattern(1001, 1)));
  std::memcpy(buffer.address, pattern(1001, 2).data(), 1001);
  EXPECT_TRUE(holds(device.read(buffer), pattern(1001, 2)));
}

// Copies odd ranges from one kind of buffer to another, and checks every byte of the target.
void check_ranges(bool from_pinned, bool to_pinned) {
  Device device;
  const auto make = [&](bool pinned, const Bytes& bytes) {
    return pinned ? device.pinned(bytes) : filled(device, bytes);
  };
  const std::uint64_t longest = settings.small ? 70001 : 5'000'003;
  for (const auto [to, from, bytes] : {std::array<std::uint64_t, 3>{0, 0, 1},
                                       {0, 0, 4096},
                                       {3, 0, 61},
                                       {0, 5, 64},
                                       {129, 1027, 4099},
                                       {7, 2, longest}}) {
    const Bytes source_bytes = pattern(from + bytes + 70, 1);
    Bytes expected = pattern(to + bytes + 70, 2);
    const Buffer source = make(from_pinned, source_bytes);
    const Buffer target = make(to_pinned, expected);
    queue(device.stream(), copy_of(target, to, source, from, bytes));
    finish(device.stream());
    std::memcpy(&expected[to], &source_bytes[from], bytes);
    EXPECT_TRUE(holds(to_pinned ? contents(target) : device.read(target), expected))
        << bytes << " bytes from offset " << from << " to offset " << to;
    EXPECT_TRUE(holds(from_pinned ? contents(source) : device.read(source), source_bytes));
    device.deallocate(source);
    device.deallocate(target);
  }
}

TEST(Copies, any_range_is_uploaded) { check_ranges(true, false); }
TEST(Copies, any_range_is_downloaded) { check_ranges(false, true); }
TEST(Copies, any_range_is_copied_on_the_device) { check_ranges(false, false); }

TEST(Copies, one_buffer_may_be_source_and_target) {
  Device device;
  Bytes expected = pattern(2001, 1);
  const Buffer buffer = filled(device, expected);
  queue(device.stream(), copy_of(buffer, 1001, buffer, 1, 1000));
  std::memcpy(&expected[1001], &expected[1], 1000);
  EXPECT_TRUE(holds(device.read(buffer), expected));
}

TEST(Copies, offsets_have_64_bits) {
  Device device;
  const Buffer buffer = huge_buffer(device);
  if (buffer.handle == nullptr) GTEST_SKIP() << "no buffer of over 4 GiB";
  device.write(buffer, pattern(3000, 1));
  device.write(buffer, pattern(1000, 2), four_gibibytes + 3);
  queue(device.stream(), copy_of(buffer, four_gibibytes + 1003, buffer, four_gibibytes + 3, 1000));
  EXPECT_TRUE(holds(device.read(buffer, four_gibibytes + 1003, 1000), pattern(1000, 2)));
  EXPECT_TRUE(holds(device.read(buffer, 0, 3000), pattern(3000, 1)));
}

TEST(Copies, a_longer_command_is_taken_and_not_kept) {
  Device device;
  const Delay delay(device);
  const Buffer source = device.pinned(pattern(500, 1));
  const Buffer target = device.allocate(500);
  delay.queue_on(device.stream());
  Longer<tenon_copy> copy(copy_of(target, 0, source, 0, 500));
  queue(device.stream(), copy.known);
  scribble(copy);
  EXPECT_TRUE(holds(device.read(target), pattern(500, 1)));
}

TEST(Copies, pinned_memory_is_read_when_the_copy_runs) {
  Device device;
  const Delay delay(device);
  const Buffer source = filled(device, pattern(500, 1));
  const Buffer between = device.pinned(pattern(500, 2));
  const Buffer target = device.allocate(500);
  delay.queue_on(device.stream());
  queue_copy(device.stream(), between, source);
  queue_copy(device.stream(), target, between);
  EXPECT_TRUE(holds(device.read(target), pattern(500, 1)));
}

class GcTable : public TableCheck<tenon_gc_table> {
 protected:
  GcTable() : TableCheck(TENON_GC_TABLE, TENON_GC_VERSION) {}

  Buffer allocate(tenon_stream* on, std::uint64_t bytes) {
    Buffer buffer{.bytes = bytes};
    void* address = nullptr;
    require_ok(table.allocate(on, bytes, &buffer.handle, &address), "gc.allocate");
    expect_address(device, address, false);
    return device.own(buffer);
  }

  void release(tenon_stream* on, const Buffer& buffer) {
    require_ok(table.release(on, buffer.handle), "gc.release");
    device.disown(buffer);
  }

  std::uint64_t usage() {
    std::uint64_t bytes = 0;
    require_ok(table.usage(device.handle(), &bytes), "gc.usage");
    return bytes;
  }

  void trim() { require_ok(table.trim(device.handle()), "gc.trim"); }
};

TEST_F(GcTable, a_buffer_serves_what_is_ordered_after_it) {
  const Buffer source = device.pinned(pattern(3001, 1));
  const Buffer result = device.pinned(Bytes(3001));
  tenon_stream* other = device.create_stream();
  const Buffer buffer = allocate(other, 3001);
  require_ok(api.stream_wait_event(stream, device.record(other)), "stream_wait_event");
  queue_copy(stream, buffer, source);
  queue_copy(stream, result, buffer);
  finish(stream);
  EXPECT_TRUE(holds(contents(result), pattern(3001, 1)));
  device.deallocate(buffer);
}

TEST_F(GcTable, pending_uses_outlive_the_release) {
  constexpr std::uint64_t bytes = 300'000;
  const Delay delay(device);
  const Buffer data = device.pinned(pattern(bytes, 1));
  const Buffer noise = device.pinned(pattern(bytes, 2));
  tenon_stream* other = device.create_stream();
  for (int round = 0; round < 4; ++round) {
    const Buffer result = device.pinned(Bytes(bytes));
    const Buffer buffer = round % 2 == 0 ? allocate(stream, bytes) : device.allocate(bytes);
    queue_copy(stream, buffer, data);
    finish(stream);
    delay.queue_on(stream);
    queue_copy(stream, result, buffer);
    release(stream, buffer);
    // Whoever gets the memory next must not spoil the pending copy.
    trim();
    const Buffer next = round < 2 ? allocate(other, bytes) : device.allocate(bytes);
    queue_copy(other, next, noise);
    finish(other);
    finish(stream);
    EXPECT_TRUE(holds(contents(result), pattern(bytes, 1))) << "round " << round;
  }
}

TEST_F(GcTable, usage_rises_and_trim_lowers_it) {
  const std::uint64_t bytes = std::min<std::uint64_t>(device.info().memory_bytes / 8, 64 << 20);
  const Buffer first = allocate(stream, bytes);
  const Buffer second = device.allocate(bytes);
  EXPECT_GE(usage(), 2 * bytes);
  release(stream, first);
  release(stream, second);
  finish(stream);
  trim();
  EXPECT_LT(usage(), bytes);
}

TEST_F(GcTable, too_large_a_request_harms_nothing) {
  for (const std::uint64_t bytes : too_large(device)) {
    tenon_buffer* buffer = nullptr;
    void* address = nullptr;
    EXPECT_TRUE(refused(table.allocate(stream, bytes, &buffer, &address), TENON_OUT_OF_MEMORY))
        << bytes << " bytes";
  }
  const Buffer buffer = allocate(stream, 99);
  device.write(buffer, pattern(99, 1));
  EXPECT_TRUE(holds(device.read(buffer), pattern(99, 1)));
}

TEST_F(GcTable, a_release_may_outlive_its_stream) {
  tenon_stream* other = device.create_stream();
  release(other, allocate(other, 1 << 20));
  finish(other);
  device.destroy(other);
  trim();
  EXPECT_LT(usage(), 1U << 20);
}

}  // namespace
}  // namespace tenon::conform
