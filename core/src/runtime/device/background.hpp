// For work that the core does on the program's behalf, such as a loader's or a background save's.
#pragma once

#include <future>
#include <string_view>
#include <thread>

#include "tenon/device.hpp"

namespace tenon::detail {

// Manual streams wait for it unasked. Making it never waits for the program's own code.
Stream create_hidden_stream(const Device& device, std::string_view name);

// Stream::on_completion. A callback of the core's own leaves bad data to the program's.
void add_callback(const Stream& stream, std::function<void(std::exception_ptr)> callback,
                  bool hears_of_bad_data);

// The core holds tensors or a stream on that thread until `returned` is ready. A request that
// finds no memory or no stream waits for that, unless the borrower may be waiting for it.
void note_loan(const Device& device, std::thread::id borrower, std::shared_future<void> returned);

// While it exists, a thread of the core's own is using the device, and tenon::shutdown waits.
class BackgroundTask {
 public:
  // Throws once shutdown has begun.
  explicit BackgroundTask(const Device& device);
  BackgroundTask(const BackgroundTask&) = delete;
  BackgroundTask& operator=(const BackgroundTask&) = delete;
  ~BackgroundTask();

 private:
  DeviceState& device_;
};

void refuse_in_callback(std::string_view call);

// The two halves of tenon::shutdown. The first refuses new tasks, and waits for those under way.
// Neither may be called on a callback's thread.
void finish_background_tasks();
void close_devices();

}  // namespace tenon::detail
