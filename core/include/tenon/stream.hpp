#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/error.hpp"

namespace tenon {

namespace detail {
struct Access;
class DeviceState;
class StreamOwner;
struct EventState;
}  // namespace detail

class Device;
class NativeHandles;
class Tensor;

enum class Ordering : int {
  automatic,  // Tenon places the waits that the stream's commands need
  manual,     // the program places them, with Stream::wait; reuse of memory stays safe
};

// A point in a stream. It may outlive the stream.
class TENON_API Event {
 public:
  Event() = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }

  // Never blocks. Throws if the device is lost.
  bool done() const;
  // Blocks until the stream has passed this point. Throws as Stream::synchronize does.
  void wait() const;
  // The device's time between two events from Stream::record_timed. Waits for both.
  std::chrono::nanoseconds time_since(const Event& earlier) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::EventState> state_;
};

// A shared handle to an in-order queue. Once it is dropped its work still finishes; the drop waits
// for that only if nothing else holds the device.
class TENON_API Stream {
 public:
  Stream() = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }
  friend bool operator==(const Stream&, const Stream&) = default;

  Device device() const;
  const std::string& name() const;

  // Waits for this stream only. Throws, once, for bad data that its commands met or read.
  void synchronize() const;

  // The point after everything queued so far.
  Event record() const;
  // The same, noting the device's time there. Throws if the device cannot, or has no event to
  // spare.
  Event record_timed() const;
  // Holds later commands back until `event`. An event of another device is awaited by the caller.
  void wait(const Event& event) const;

  // Calls `callback` on a thread of Tenon's when everything queued so far has finished. It is given
  // an error if the device was lost, or if the commands since the stream's previous callback met or
  // read bad data. One stream's callbacks run in order; they may call Tenon. Exit waits for them,
  // and one that throws makes the program's status 1.
  void on_completion(std::function<void(std::exception_ptr)> callback) const;

  // Runs the program's own kernel as a command of this stream: ordered, profiled and replayed like
  // an operator. `kernel` is called on this thread, with handles that are valid inside it (see
  // native.hpp), and must not use this stream through Tenon.
  void submit(std::string_view name, const std::vector<Tensor>& reads,
              const std::vector<Tensor>& writes,
              std::function<void(const NativeHandles&)> kernel) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::StreamOwner> state_;
};

}  // namespace tenon
