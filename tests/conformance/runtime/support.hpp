// What the checks of the runtime and of the optional tables share.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <thread>

#include "tool/device.hpp"
#include "tool/settings.hpp"

namespace tenon::conform {

// Work that takes a while, so that what is queued behind it is still pending when a check goes on.
class Delay {
 public:
  explicit Delay(Device& device)
      : first_(device.allocate(settings.small ? 1 << 16 : 4 << 20)),
        second_(device.allocate(first_.bytes)) {
    device.write(first_, Bytes(first_.bytes));
  }

  void queue_on(tenon_stream* stream) const {
    for (int i = 0; i < 2; ++i) {
      queue_copy(stream, second_, first_);
      queue_copy(stream, first_, second_);
    }
  }

 private:
  Buffer first_;
  Buffer second_;
};

// A device buffer that holds `bytes`.
inline Buffer filled(Device& device, const Bytes& bytes) {
  const Buffer buffer = device.allocate(bytes.size());
  device.write(buffer, bytes);
  return buffer;
}

inline testing::AssertionResult holds(const Bytes& actual, const Bytes& expected) {
  const std::string text = difference(actual, expected);
  return text.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << text;
}

// Whether a call failed with that status, and told the host why.
inline testing::AssertionResult refused(tenon_status actual, tenon_status expected) {
  const Explanation explanation = take_explanation();
  if (actual != expected) {
    return testing::AssertionFailure() << status_name(actual) << ", not " << status_name(expected);
  }
  if (explanation.status == actual && !explanation.text.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the plugin did not explain the error through `fail`";
}

// Runs `body(i)` on that many threads at once.
inline void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&, i] {
      try {
        body(i);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "on thread " << i << ": " << error.what();
      }
    });
  }
}

// A struct as a later version of the ABI might have it.
template <typename Growable>
struct Longer {
  explicit Longer(const Growable& value) : known(value) { known.size = sizeof(Longer); }
  Growable known;
  std::uint64_t later[3]{};
};

// Makes memory useless that a plugin has no more right to read.
template <typename Value>
void scribble(Value& value) {
  std::memset(static_cast<void*>(&value), 0xA5, sizeof value);
}

inline constexpr std::uint64_t four_gibibytes = std::uint64_t{1} << 32;

// A buffer a little past 4 GiB; one with no handle if the device cannot give that.
inline Buffer huge_buffer(Device& device) {
  const std::uint64_t bytes = four_gibibytes + (1 << 16);
  const tenon_device_info& info = device.info();
  const std::uint64_t limit =
      info.max_allocation_bytes != 0 ? info.max_allocation_bytes : info.memory_bytes;
  Buffer buffer{.bytes = bytes};
  void* address = nullptr;
  if (settings.small || bytes > limit ||
      api.allocate(device.handle(), TENON_MEMORY_DEVICE, bytes, &buffer.handle, &address) !=
          TENON_OK) {
    return {};
  }
  return device.own(buffer);
}

// The checks of an optional table. They count as not offered without it.
template <typename Table>
class TableCheck : public testing::Test {
 protected:
  TableCheck(const char* name, std::uint32_t version)
      : table(device.table<Table>(name, version)), name_(name) {}

  void SetUp() override {
    if (table.size == 0) GTEST_SKIP() << "there is no " << name_ << " table";
  }

  Device device;
  tenon_stream* const stream = device.stream();
  const Table table;

 private:
  const char* name_;
};

}  // namespace tenon::conform
