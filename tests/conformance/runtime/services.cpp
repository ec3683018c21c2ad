// The "profiler", "storage" and "interop" tables.
#include <fcntl.h>
#include <unistd.h>

#include <ctime>
#include <map>

#include "runtime/support.hpp"
#include "tenon/hal/interop.h"
#include "tenon/hal/profiler.h"
#include "tenon/hal/storage.h"

namespace tenon::conform {
namespace {

std::int64_t boot_time() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

class ProfilerTable : public TableCheck<tenon_profiler_table> {
 protected:
  using Records = std::multimap<std::uint64_t, tenon_profile_record>;  // by correlation

  ProfilerTable() : TableCheck(TENON_PROFILER_TABLE, TENON_PROFILER_VERSION) {}

  void start() {
    const char* const options[]{"no_such_option=1", nullptr};
    require_ok(table.start(device.handle(), options), "profiler.start");
  }
  void stop() { require_ok(table.stop(device.handle()), "profiler.stop"); }

  // Runs a command to its end.
  void run(tenon_stream* on, std::uint64_t correlation) {
    tenon_copy copy = copy_of(target_, 0, source_, 0, source_.bytes);
    copy.correlation = correlation;
    queue(on, copy);
    finish(on);
  }

  // Leaves out the records with no correlation.
  Records collect() {
    struct Sink {
      Records records;
      std::thread::id thread = std::this_thread::get_id();
    } sink;
    const auto take = [](void* user, const tenon_profile_record* given) {
      auto& to = *static_cast<Sink*>(user);
      EXPECT_TRUE(to.thread == std::this_thread::get_id()) << "the sink ran on another thread";
      tenon_profile_record record{};
      read_growable(given, &record, sizeof record);
      EXPECT_LE(record.start, record.end);
      if (record.correlation != 0) to.records.emplace(record.correlation, record);
    };
    std::uint64_t dropped = 1;
    require_ok(table.collect(device.handle(), take, &sink, &dropped), "profiler.collect");
    EXPECT_EQ(dropped, 0U);
    return sink.records;
  }

  struct Reading {
    std::int64_t device_time = 0;
    std::int64_t uncertainty = 0;  // how long the call took
  };
  Reading read_clocks() {
    Reading reading;
    std::int64_t host_time = 0;
    const std::int64_t before = boot_time();
    require_ok(table.read_clocks(device.handle(), &reading.device_time, &host_time),
               "profiler.read_clocks");
    const std::int64_t after = boot_time();
    EXPECT_TRUE(before <= host_time && host_time <= after)
        << "the host's time is not CLOCK_BOOTTIME";
    reading.uncertainty = after - before;
    return reading;
  }

 private:
  const Buffer source_ = device.pinned(pattern(100'000, 1));
  const Buffer target_ = device.allocate(source_.bytes);
};

TEST_F(ProfilerTable, each_command_is_recorded_once_on_streams_old_and_new) {
  const std::uint64_t wide = (std::uint64_t{1} << 40) + 7;
  start();
  run(stream, 5);
  Records records = collect();
  run(stream, 0);
  run(device.create_stream(), wide);
  stop();
  records.merge(collect());
  EXPECT_EQ(records.size(), 2U);
  EXPECT_EQ(records.count(5), 1U);
  EXPECT_EQ(records.count(wide), 1U);
  for (const auto& [correlation, record] : records) EXPECT_EQ(record.graph_node, 0U);
  EXPECT_EQ(collect().size(), 0U) << "records were handed out twice";
}

TEST_F(ProfilerTable, records_lie_between_the_clock_readings) {
  constexpr std::int64_t resolution = 100'000;
  start();
  const Reading before = read_clocks();
  run(stream, 1);
  run(stream, 2);
  const Reading after = read_clocks();
  stop();
  const Records records = collect();
  ASSERT_TRUE(records.contains(1) && records.contains(2));
  const tenon_profile_record& first = records.find(1)->second;
  const tenon_profile_record& second = records.find(2)->second;
  EXPECT_GE(first.start, before.device_time - before.uncertainty - resolution);
  EXPECT_GE(second.start, first.end - resolution);
  EXPECT_LE(second.end, after.device_time + after.uncertainty + resolution);
}

TEST_F(ProfilerTable, only_what_runs_between_start_and_stop_is_recorded) {
  for (const std::uint64_t correlation : {10, 20}) {
    run(stream, correlation - 1);
    start();
    run(stream, correlation);
    stop();
    run(stream, correlation + 1);
    const Records records = collect();
    EXPECT_EQ(records.size(), 1U);
    EXPECT_TRUE(records.contains(correlation));
  }
}

TEST_F(ProfilerTable, stopping_with_work_pending_is_safe) {
  const Delay delay(device);
  const Buffer source = device.pinned(pattern(100, 1));
  const Buffer target = device.allocate(100);
  tenon_copy copy = copy_of(target, 0, source, 0, 100);
  copy.correlation = 1;
  start();
  delay.queue_on(stream);
  queue(stream, copy);
  stop();
  EXPECT_TRUE(holds(device.read(target), pattern(100, 1)));
}

class StorageTable : public TableCheck<tenon_storage_table> {
 protected:
  static constexpr off_t position = 11;

  StorageTable() : TableCheck(TENON_STORAGE_TABLE, TENON_STORAGE_VERSION) {}
  ~StorageTable() override { std::fclose(file_); }

  int file() const { return fileno(file_); }

  void set_file(const Bytes& data) const {
    ASSERT_EQ(pwrite(file(), data.data(), data.size(), 0), std::ssize(data));
    lseek(file(), position, SEEK_SET);
  }

  tenon_file_transfer transfer(std::uint64_t file_offset, const Buffer& buffer,
                               std::uint64_t buffer_offset, std::uint64_t count) {
    const auto observe = [](void* user, const void* data, std::uint64_t size) {
      auto& self = *static_cast<StorageTable*>(user);
      EXPECT_TRUE(self.thread_ == std::this_thread::get_id()) << "observed on another thread";
      const auto* first = static_cast<const unsigned char*>(data);
      self.observed.insert(self.observed.end(), first, first + size);
    };
    return {sizeof(tenon_file_transfer),
            file(),
            file_offset,
            buffer.handle,
            buffer_offset,
            count,
            observe,
            this};
  }

  const std::uint64_t bytes = settings.small ? 70001 : 9'000'001;
  const Bytes in_file = pattern(bytes + 100, 1);
  const Bytes on_device = pattern(bytes + 100, 2);
  Bytes observed;

 private:
  std::FILE* file_ = std::tmpfile();
  std::thread::id thread_ = std::this_thread::get_id();
};

TEST_F(StorageTable, a_range_is_read_and_shown) {
  set_file(in_file);
  const Buffer buffer = filled(device, on_device);
  const Longer<tenon_file_transfer> request(transfer(37, buffer, 5, bytes));
  require_ok(table.read(device.handle(), &request.known), "storage.read");
  Bytes expected = on_device;
  std::memcpy(&expected[5], &in_file[37], bytes);
  EXPECT_TRUE(holds(device.read(buffer), expected));
  EXPECT_TRUE(holds(observed, {&in_file[37], &in_file[37 + bytes]}));
  EXPECT_EQ(lseek(file(), 0, SEEK_CUR), position);
}

TEST_F(StorageTable, a_range_is_written_and_shown) {
  set_file(in_file);
  const tenon_file_transfer request = transfer(37, filled(device, on_device), 5, bytes);
  require_ok(table.write(device.handle(), &request), "storage.write");
  Bytes expected = in_file;
  std::memcpy(&expected[37], &on_device[5], bytes);
  Bytes actual(expected.size() + 1);
  actual.resize(pread(file(), actual.data(), actual.size(), 0));
  EXPECT_TRUE(holds(actual, expected));
  EXPECT_TRUE(holds(observed, {&on_device[5], &on_device[5 + bytes]}));
  EXPECT_EQ(lseek(file(), 0, SEEK_CUR), position);
}

TEST_F(StorageTable, transfers_overlap_and_need_no_observer) {
  set_file(in_file);
  const Buffer buffers[]{device.allocate(50'000), device.allocate(50'000), device.allocate(50'000)};
  on_threads(3, [&](int i) {
    tenon_file_transfer request = transfer(i, buffers[i], 0, 50'000);
    request.observe = nullptr;
    require_ok(table.read(device.handle(), &request), "storage.read");
  });
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(holds(device.read(buffers[i]), {&in_file[i], &in_file[i + 50'000]}));
  }
}

TEST_F(StorageTable, a_short_read_is_an_error) {
  set_file(Bytes(999));
  const tenon_file_transfer request = transfer(0, device.allocate(1000), 0, 1000);
  EXPECT_TRUE(refused(table.read(device.handle(), &request), TENON_IO_ERROR));
}

TEST_F(StorageTable, a_failed_write_gives_errno) {
  tenon_file_transfer request = transfer(0, filled(device, Bytes(1000)), 0, 1000);
  request.file = open("/dev/full", O_WRONLY | O_CLOEXEC);
  if (request.file < 0) GTEST_SKIP() << "there is no /dev/full";
  EXPECT_EQ(table.write(device.handle(), &request), TENON_IO_ERROR);
  EXPECT_EQ(take_explanation().vendor_code, ENOSPC);
  close(request.file);
}

class InteropTable : public TableCheck<tenon_interop_table> {
 protected:
  std::pair<std::uintptr_t, std::uint64_t> place_of(const Buffer& buffer) const {
    void* parent = nullptr;
    const std::uint64_t offset = table.locate_buffer(buffer.handle, &parent);
    return {reinterpret_cast<std::uintptr_t>(parent), offset};
  }

  InteropTable() : TableCheck(TENON_INTEROP_TABLE, TENON_INTEROP_VERSION) {}

  tenon_native_stream native_stream() {
    Longer<tenon_native_stream> native({});
    require_ok(table.begin_native(stream, 0, &native.known), "begin_native");
    require_ok(table.end_native(stream), "end_native");
    return native.known;
  }

  bool is_host() const { return std::string_view(table.api) == "host"; }

  const Bytes data = pattern(1000, 1);
};

TEST_F(InteropTable, the_handles_fit_the_api) {
  ASSERT_NE(table.api, nullptr);
  const tenon_native_stream native = native_stream();
  if (is_host()) {
    EXPECT_TRUE(native.context == nullptr && native.device == nullptr && native.queue == nullptr);
  } else if (table.api == std::string_view("opencl") || table.api == std::string_view("cuda")) {
    EXPECT_TRUE(native.context != nullptr && native.queue != nullptr);
  }
  const Buffer first = device.allocate(100);
  const Buffer second = device.allocate(100);
  EXPECT_NE(table.native_memory(first.handle), nullptr);
  EXPECT_NE(table.native_memory(first.handle), table.native_memory(second.handle));
}

TEST_F(InteropTable, a_shorter_struct_is_not_overrun) {
  tenon_native_stream native{.size = offsetof(tenon_native_stream, queue), .queue = &native};
  require_ok(table.begin_native(stream, 0, &native), "begin_native");
  require_ok(table.end_native(stream), "end_native");
  EXPECT_EQ(native.queue, &native);
}

TEST_F(InteropTable, host_code_takes_its_place_in_the_stream) {
  if (!is_host()) GTEST_SKIP() << "native work needs the " << table.api << " API";
  const Delay delay(device);
  const Buffer source = device.pinned(data);
  const Buffer buffer = filled(device, Bytes(data.size()));
  delay.queue_on(stream);
  queue_copy(stream, buffer, source);
  tenon_native_stream native{.size = sizeof native};
  require_ok(table.begin_native(stream, 0, &native), "begin_native");
  auto* memory = static_cast<unsigned char*>(table.native_memory(buffer.handle));
  EXPECT_TRUE(holds({memory, memory + data.size()}, data));
  std::memset(memory, 7, data.size());
  require_ok(table.end_native(stream), "end_native");
  EXPECT_TRUE(holds(device.read(buffer), Bytes(data.size(), 7)));
}

// The plugin's own handles stand in for a caller's: they must survive their adopter's release.

TEST_F(InteropTable, an_adopted_buffer_stays_its_owners) {
  if (table.adopt_buffer == nullptr) GTEST_SKIP() << "there is no adopt_buffer";
  const Buffer owner = filled(device, data);
  Buffer adopted{.bytes = owner.bytes};
  void* address = nullptr;
  require_ok(table.adopt_buffer(device.handle(), table.native_memory(owner.handle), owner.bytes,
                                &adopted.handle, &address),
             "adopt_buffer");
  device.own(adopted);
  EXPECT_EQ(address, owner.address);
  EXPECT_EQ(table.native_memory(adopted.handle), table.native_memory(owner.handle));
  if (table.locate_buffer != nullptr) {
    EXPECT_EQ(place_of(adopted), place_of(owner));
  }
  EXPECT_TRUE(holds(device.read(adopted), data));
  device.write(adopted, pattern(1000, 2));
  device.deallocate(adopted);
  filled(device, data);
  EXPECT_TRUE(holds(device.read(owner), pattern(1000, 2)));
}

TEST_F(InteropTable, two_buffers_are_located_apart) {
  if (table.locate_buffer == nullptr) GTEST_SKIP() << "there is no locate_buffer";
  const Buffer owner = filled(device, data), other = filled(device, data);
  const auto [low, high] = std::minmax({place_of(owner), place_of(other)});
  EXPECT_TRUE(low.first != high.first || low.second + data.size() <= high.second);
}

TEST_F(InteropTable, an_adopted_stream_stays_its_owners) {
  if (table.adopt_stream == nullptr) GTEST_SKIP() << "there is no adopt_stream";
  const Delay delay(device);
  const Buffer source = device.pinned(data);
  const Buffer result = device.pinned(Bytes(data.size()));
  const Buffer middle = filled(device, Bytes(data.size()));
  tenon_stream* adopted = nullptr;
  require_ok(table.adopt_stream(device.handle(), native_stream().queue, &adopted), "adopt_stream");
  device.own(adopted);
  delay.queue_on(stream);
  queue_copy(stream, middle, source);
  queue_copy(adopted, result, middle);  // one queue, so it needs no wait
  finish(adopted);
  EXPECT_TRUE(holds(contents(result), data));
  device.destroy(adopted);
  EXPECT_TRUE(holds(device.read(middle), data));
}

TEST_F(InteropTable, an_adopted_context_stays_its_owners) {
  if (table.adopt_device == nullptr) GTEST_SKIP() << "there is no adopt_device";
  EXPECT_NE(api.find_table(nullptr, TENON_INTEROP_TABLE, TENON_INTEROP_VERSION), nullptr)
      << "the host looks for adopt_device with no device";
  const tenon_native_stream native = native_stream();
  std::uint32_t index = UINT32_MAX;
  tenon_device* handle = nullptr;
  require_ok(table.adopt_device(native.context, native.device, &index, &handle), "adopt_device");
  EXPECT_EQ(index, settings.device);
  {
    Device adopted(handle, index);
    EXPECT_TRUE(holds(adopted.read(filled(adopted, data)), data));
  }
  EXPECT_TRUE(holds(device.read(filled(device, data)), data));
}

}  // namespace
}  // namespace tenon::conform
