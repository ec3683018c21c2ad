#include "runtime/devices.hpp"

#include <c10/util/env.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <mutex>
#include <tenon/runtime.hpp>

#include "profiling/kineto.hpp"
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
  std::atomic<c10::StreamId> last_stream{2};  // the first two are for copies
  std::vector<c10::StreamId> captured;        // under the mutex; the first one's queue serves all
};

// One of torchrun's variables, or 0.
std::size_t from_launcher(const char* name) {
  const std::string text = c10::utils::get_env(name).value_or("");
  std::size_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

const auto first_device = static_cast<c10::DeviceIndex>(from_launcher("LOCAL_RANK") % max_devices);

std::vector<std::string> for_all_ranks(std::vector<std::string> names) {
  const std::size_t ranks =
      std::max<std::size_t>(from_launcher("LOCAL_WORLD_SIZE"), first_device + 1);
  for (std::size_t i = 0; names.size() < std::min<std::size_t>(ranks, max_devices); ++i) {
    names.push_back(names.at(i));
  }
  names.resize(std::min<std::size_t>(names.size(), max_devices));
  return names;
}

struct Devices {
  std::mutex mutex;
  std::vector<std::string> names;
  std::atomic<c10::DeviceIndex> count{0};
  std::atomic<pid_t> opener{0};
  std::atomic<int> captures{0};
  std::array<Slot, max_devices> slots;

  void set(std::vector<std::string> chosen) {
    names = for_all_ranks(std::move(chosen));
    count = static_cast<c10::DeviceIndex>(names.size());
  }
};

// Tensors may be dropped after static objects have been, so this one never is.
Devices& devices = *new Devices;

struct Current {
  c10::DeviceIndex device() const { return chosen < 0 ? first_device : chosen; }

  c10::DeviceIndex chosen = -1;
  const tenon::Stream* queue = nullptr;  // of that device's stream, once it has been looked up
  std::array<c10::StreamId, max_devices> streams{};
};
constinit thread_local Current current;

c10::Stream stream_with_id(c10::DeviceIndex index, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, c10::Device(device_type, index), id);
}

std::size_t usual_place(c10::StreamId id) {
  return id == 0 ? 0 : 1 + static_cast<std::size_t>(id) % (queue_count - 1);
}

std::size_t place_of(const Slot& slot, c10::StreamId id) {
  if (devices.captures == 0) return usual_place(id);
  const std::scoped_lock lock(devices.mutex);
  if (slot.captured.empty()) return usual_place(id);
  const std::size_t taken = usual_place(slot.captured[0]);
  if (std::ranges::count(slot.captured, id) != 0) return taken;
  return usual_place(id) == taken ? (taken + 1) % queue_count : usual_place(id);
}

const tenon::Stream& queue_of(c10::DeviceIndex index, c10::StreamId id) {
  Slot& slot = devices.slots[index];
  const std::size_t place = place_of(slot, id);
  const tenon::Device& opened = device(index);
  std::call_once(slot.starting[place], [&] {
    slot.queues[place] = opened.create_stream(place == 0 ? "default" : c10::str("side ", place));
  });
  return slot.queues[place];
}

}  // namespace

void choose_devices(std::vector<std::string> names) {
  const std::scoped_lock lock(devices.mutex);
  TORCH_CHECK(devices.opener == 0 || for_all_ranks(names) == devices.names,
              "PyTorch is already using ", devices.names[0],
              "; choose the devices before the first tensor goes to one");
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
  if (index < 0) return current.device();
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
    announce_to_torch_profiler(index, slot.device);
  });
  return slot.device;
}

bool is_open(c10::DeviceIndex index) {
  return devices.slots[index < 0 ? current.device() : index].is_open;
}
bool is_in_bad_fork() { return devices.opener != 0 && devices.opener != getpid(); }

c10::DeviceIndex current_device() noexcept { return current.device(); }
void set_current_device(c10::DeviceIndex index) noexcept {
  if (index < 0) return;
  current.chosen = index;
  current.queue = nullptr;
}

c10::Stream default_stream(c10::DeviceIndex index) {
  return stream_with_id(checked_index(index), 0);
}

c10::Stream new_stream(c10::DeviceIndex index) {
  index = checked_index(index);
  return stream_with_id(index, ++devices.slots[index].last_stream);
}

c10::Stream copy_stream(c10::DeviceIndex index, bool uploads) {
  return stream_with_id(checked_index(index), uploads ? 1 : 2);
}

c10::Stream current_stream(c10::DeviceIndex index) {
  index = checked_index(index);
  return stream_with_id(index, current.streams[index]);
}

void set_current_stream(const c10::Stream& stream) {
  current.streams[checked_index(stream.device_index())] = stream.id();
  current.queue = nullptr;
}

CapturedStreams::CapturedStreams() : index_(current.device()) {
  const std::scoped_lock lock(devices.mutex);
  std::vector<c10::StreamId>& captured = devices.slots[index_].captured;
  TORCH_CHECK(captured.empty(), "tenon:", +index_, " is being captured already");
  captured.push_back(current.streams[index_]);
  ++devices.captures;
}

CapturedStreams::~CapturedStreams() {
  const std::scoped_lock lock(devices.mutex);
  devices.slots[index_].captured.clear();
  --devices.captures;
}

bool is_captured(const c10::Stream& stream) {
  if (devices.captures == 0) return false;
  const Slot& slot = devices.slots[checked_index(stream.device_index())];
  const std::scoped_lock lock(devices.mutex);
  return std::ranges::count(slot.captured, stream.id()) != 0;
}

void join_capture(const c10::Stream& stream) {
  Slot& slot = devices.slots[checked_index(stream.device_index())];
  const std::scoped_lock lock(devices.mutex);
  if (!slot.captured.empty()) slot.captured.push_back(stream.id());
}

const tenon::Stream& queue_of(const c10::Stream& stream) {
  return queue_of(checked_index(stream.device_index()), stream.id());
}

const tenon::Stream& stream() {
  Current& now = current;
  const bool is_usual = devices.captures.load(std::memory_order_relaxed) == 0;
  if (now.queue != nullptr && is_usual) return *now.queue;
  const tenon::Stream& queue = queue_of(now.device(), now.streams[now.device()]);
  if (is_usual) now.queue = &queue;
  return queue;
}

}  // namespace torch_tenon
