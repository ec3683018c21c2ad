// The devices and streams that PyTorch knows by number, and each thread's current ones.
#pragma once

#include <c10/core/Stream.h>

#include <string>
#include <tenon/device.hpp>
#include <vector>

namespace torch_tenon {

inline constexpr c10::DeviceType device_type = c10::DeviceType::PrivateUse1;
inline constexpr c10::DeviceIndex max_devices = 64;

// Sets the names of tenon:0, tenon:1 and so on. Throws once a device has been opened. Under a
// launcher they repeat until each local rank has one, which is its current device at first.
void choose_devices(std::vector<std::string> names);
// Opens none.
std::vector<std::string> device_names();
c10::DeviceIndex device_count();

// An index of -1 means the current device. Throws if there is no such device.
c10::DeviceIndex checked_index(c10::DeviceIndex index);
// Opens the device if need be.
const tenon::Device& device(c10::DeviceIndex index = -1);
bool is_open(c10::DeviceIndex index);
// Whether this process was forked from one that had opened a device.
bool is_in_bad_fork();

c10::DeviceIndex current_device() noexcept;
void set_current_device(c10::DeviceIndex index) noexcept;

// Makes a device current while it lives.
class OnDevice {
 public:
  explicit OnDevice(c10::DeviceIndex index) : before_(current_device()), moves_(index != before_) {
    if (moves_) set_current_device(checked_index(index));
  }
  ~OnDevice() {
    if (moves_) set_current_device(before_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  c10::DeviceIndex before_;
  bool moves_;
};

c10::Stream default_stream(c10::DeviceIndex index);
c10::Stream new_stream(c10::DeviceIndex index);
// For Tenon's own copies between the device and the host.
c10::Stream copy_stream(c10::DeviceIndex index, bool uploads);
c10::Stream current_stream(c10::DeviceIndex index);
void set_current_stream(const c10::Stream& stream);

// While it lives, the current stream is being captured, and so is each that joins it. They share
// its queue, and no other stream does.
class CapturedStreams {
 public:
  CapturedStreams();
  CapturedStreams(const CapturedStreams&) = delete;
  CapturedStreams& operator=(const CapturedStreams&) = delete;
  ~CapturedStreams();

 private:
  c10::DeviceIndex index_;
};
bool is_captured(const c10::Stream& stream);
// Does nothing unless a stream of its device is being captured.
void join_capture(const c10::Stream& stream);

const tenon::Stream& queue_of(const c10::Stream& stream);
// The current stream of the current device, on which kernels queue their work.
const tenon::Stream& stream();

}  // namespace torch_tenon
