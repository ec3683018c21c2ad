#include "runtime/devices.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <mutex>
#include <tenon/runtime.hpp>

#include "runtime/errors.hpp"

namespace torch_tenon {
namespace {

// A device may have only four streams, and a background save takes one. So PyTorch's streams share
// a few, which orders more than was asked for and never less.
constexpr std::size_t queue_count = 3;

struct Slot {
  std::once_flag opening;
  tenon::Device device;
  std::atomic<bool> is_open{false};
  std::array<std::once_flag, queue_count> starting;
  std::array<tenon::Stream, queue_count> queues;
  std::atomic<c10::StreamId> last_stream{0};
};

struct Devices {
  std::mutex mutex;
  std::vector<std::string> names;
  std::atomic<c10::DeviceIndex> count{0};
  std::atomic<pid_t> opener{0};
  std::array<Slot, max_devices> slots;

  void set(std::vector<std::string> chosen) {
    names = std::move(chosen);
    names.resize(std::min<std::size_t>(names.size(), max_devices));
    count = static_cast<c10::DeviceIndex>(names.size());
  }
};

// Tensors may be dropped after static objects have been, so this one never is.
Devices& devices = *new Devices;

struct Current {
  c10::DeviceIndex device = 0;
  const tenon::Stream* queue = nullptr;  // of that device's stream, once it has been looked up
  std::array<c10::StreamId, max_devices> streams{};
};
constinit thread_local Current current;

c10::Stream stream_with_id(c10::DeviceIndex index, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, c10::Device(device_type, index), id);
}

const tenon::Stream& queue_of(c10::DeviceIndex index, c10::StreamId id) {
  const std::size_t place = id == 0 ? 0 : 1 + static_cast<std::size_t>(id) % (queue_count - 1);
  Slot& slot = devices.slots[index];
  const tenon::Device& opened = device(index);
  std::call_once(slot.starting[place], [&] {
    slot.queues[place] = opened.create_stream(place == 0 ? "default" : c10::str("side ", place));
  });
  return slot.queues[place];
}

}  // namespace

void choose_devices(std::vector<std::string> names) {
  const std::scoped_lock lock(devices.mutex);
  TORCH_CHECK(devices.opener == 0 || names == devices.names, "PyTorch is already using ",
              devices.names[0], "; choose the devices before the first tensor goes to one");
  devices.set(std::move(names));
}

std::vector<std::string> device_names() {
  const std::scoped_lock lock(devices.mutex);
  if (devices.names.empty()) devices.set(translating([] { return tenon::device_choices(); }));
  return devices.names;
}

c10::DeviceIndex device_count() {
  if (devices.count == 0) device_names();
  return devices.count;
}

c10::DeviceIndex checked_index(c10::DeviceIndex index) {
  if (index < 0) return current.device;
  TORCH_CHECK(index < device_count(), "there is no device tenon:", +index, ": Tenon's devices are ",
              c10::Join(" and ", device_names()), ", which TENON_DEVICE or tenon.use chooses");
  return index;
}

const tenon::Device& device(c10::DeviceIndex index) {
  index = checked_index(index);
  Slot& slot = devices.slots[index];
  std::call_once(slot.opening, [&] {
    slot.device = translating([&] { return tenon::open_device(device_names()[index]); });
    devices.opener = getpid();
    slot.is_open = true;
  });
  return slot.device;
}

bool is_open(c10::DeviceIndex index) {
  return devices.slots[index < 0 ? current.device : index].is_open;
}
bool is_in_bad_fork() { return devices.opener != 0 && devices.opener != getpid(); }

c10::DeviceIndex current_device() noexcept { return current.device; }
void set_current_device(c10::DeviceIndex index) noexcept {
  if (index < 0) return;
  current.device = index;
  current.queue = nullptr;
}

c10::Stream default_stream(c10::DeviceIndex index) {
  return stream_with_id(checked_index(index), 0);
}

c10::Stream new_stream(c10::DeviceIndex index) {
  index = checked_index(index);
  return stream_with_id(index, ++devices.slots[index].last_stream);
}

c10::Stream current_stream(c10::DeviceIndex index) {
  index = checked_index(index);
  return stream_with_id(index, current.streams[index]);
}

void set_current_stream(const c10::Stream& stream) {
  current.streams[checked_index(stream.device_index())] = stream.id();
  current.queue = nullptr;
}

const tenon::Stream& queue_of(const c10::Stream& stream) {
  return queue_of(checked_index(stream.device_index()), stream.id());
}

const tenon::Stream& stream() {
  Current& now = current;
  if (now.queue == nullptr) now.queue = &queue_of(now.device, now.streams[now.device]);
  return *now.queue;
}

}  // namespace torch_tenon
