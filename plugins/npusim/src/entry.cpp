#include "entry.hpp"

#include <pthread.h>

namespace npusim {
namespace {

constexpr std::array<const char*, 6> type_names{"device", "buffer", "stream",
                                                "event",  "kernel", "graph"};

struct Slot {
  std::shared_ptr<Object> object;
  std::shared_ptr<Panel> panel;  // outlasts the object, to hear of uses after release
};

struct Registry {
  std::mutex mutex;  // taken after a panel's
  std::array<std::vector<Slot>, type_names.size()> slots;
  std::array<std::vector<std::size_t>, type_names.size()> free_slots;
  std::map<std::string, std::shared_ptr<Panel>> panels;
};

// Never destroyed, since a host may call while the process exits.
Registry& registry() {
  static Registry* const instance = [] {
    const auto unlock = [] { registry().mutex.unlock(); };
    pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
    return new Registry;
  }();
  return *instance;
}

// Bits 4 to 7 of a handle hold its type, and the bits above them its slot, from 1.
std::size_t type_of(const void* handle) {
  return (reinterpret_cast<std::uintptr_t>(handle) >> 4) & 15;
}
std::size_t slot_of(const void* handle) {
  return (reinterpret_cast<std::uintptr_t>(handle) >> 8) - 1;
}

Slot read_slot(const void* handle, Type type) {
  const auto index = static_cast<std::size_t>(type);
  const std::lock_guard lock(registry().mutex);
  const std::vector<Slot>& slots = registry().slots[index];
  return type_of(handle) == index && slot_of(handle) < slots.size() ? slots[slot_of(handle)]
                                                                    : Slot{};
}

[[noreturn]] void refuse_handle(Type type, const char* problem) {
  throw Violation(std::string("the ") + type_names[static_cast<std::size_t>(type)] + problem);
}

// Counts the call, and springs the fault that is armed for it.
void admit(Device& device, Mode mode) {
  if (mode == Mode::quiet) return;
  Panel& panel = *device.panel;
  const std::uint64_t call = ++panel.counters[NPUSIM_CALLS];
  if (call == panel.lose_at) {
    ++panel.counters[NPUSIM_FAULTS];
    device.lose();
  }
  if (device.lost) {
    if (mode == Mode::working) throw_lost();
  } else if (panel.fail_at != 0 && call >= panel.fail_at && mode != Mode::waiting) {
    panel.fail_at = 0;
    ++panel.counters[NPUSIM_FAULTS];
    throw hal::Failure(panel.fail_status, "a simulated failure of call " + std::to_string(call));
  }
}

// Notes that a call with this stream is under way.
class StreamCall {
 public:
  explicit StreamCall(Stream* stream)
      : stream_(stream), alone_(stream == nullptr || stream->callers++ == 0) {}
  StreamCall(const StreamCall&) = delete;
  StreamCall& operator=(const StreamCall&) = delete;
  ~StreamCall() {
    if (stream_ != nullptr) --stream_->callers;
  }

  void check(std::string_view call) const {
    demand(alone_, "two calls with one stream overlap");
    demand(
        stream_ == nullptr || stream_->native_thread == std::thread::id{} || call == "end_native",
        "the stream is between begin_native and end_native");
  }

 private:
  Stream* stream_;
  bool alone_;
};

}  // namespace

std::shared_ptr<Panel> Panel::find(const std::string& label) {
  if (label.empty()) return std::make_shared<Panel>();
  const std::lock_guard lock(registry().mutex);
  std::shared_ptr<Panel>& panel = registry().panels[label];
  if (!panel) panel = std::make_shared<Panel>();
  return panel;
}

void Panel::complain(npusim_counter kind, const std::string& text) {
  // One missing wait makes many races.
  if (counters[kind]++ == 0 || kind != NPUSIM_RACES) {
    hal::log(kind == NPUSIM_RACES ? TENON_LOG_WARNING : TENON_LOG_ERROR, "npusim: " + text);
  }
  if (first_complaint.empty()) first_complaint = text;
  changed.notify_all();
}

void* issue_handle(Device& device, Type type, const std::shared_ptr<Object>& object) {
  const auto index = static_cast<std::size_t>(type);
  const std::lock_guard lock(registry().mutex);
  std::vector<Slot>& slots = registry().slots[index];
  std::vector<std::size_t>& free_slots = registry().free_slots[index];
  if (free_slots.empty()) {
    slots.emplace_back();
    free_slots.push_back(slots.size() - 1);
  }
  const std::size_t slot = free_slots.back();
  free_slots.pop_back();
  slots[slot] = {object, device.panel};
  object->device = &device;
  object->handle = reinterpret_cast<void*>((slot + 1) << 8 | index << 4);
  ++device.live[index];
  ++device.counter(NPUSIM_LIVE_HANDLES);
  return object->handle;
}

void retire_handle(Object& object) {
  const std::size_t index = type_of(object.handle), slot = slot_of(object.handle);
  --object.device->live[index];
  --object.device->counter(NPUSIM_LIVE_HANDLES);
  object.handle = nullptr;
  const std::lock_guard lock(registry().mutex);
  registry().free_slots[index].push_back(slot);
  registry().slots[index][slot].object.reset();
}

std::shared_ptr<Object> find_handle(const void* handle, Type type, const Device* device) {
  const Slot slot = read_slot(handle, type);
  if (!slot.object) refuse_handle(type, " was released, or never existed");
  if (device != nullptr && slot.object->device != device) {
    refuse_handle(type, " belongs to another device");
  }
  return slot.object;
}

tenon_status enter_object(const char* call, const void* handle, Type type, Mode mode,
                          const std::function<void(Object&, Lock&)>& body) {
  return hal::guard([&] {
    Slot slot = read_slot(handle, type);
    if (!slot.panel) slot.panel = Panel::find("");
    const StreamCall stream_call(type == Type::stream ? static_cast<Stream*>(slot.object.get())
                                                      : nullptr);
    Lock lock(slot.panel->mutex);
    // Those who wake look only once this call has let go of the lock.
    slot.panel->changed.notify_all();
    try {
      if (!slot.object || slot.object->handle == nullptr) {
        refuse_handle(type, " was released, or never existed");
      }
      stream_call.check(call);
      Device& device = *slot.object->device;
      if (type == Type::stream && mode == Mode::working && device.settings.queue_depth != 0) {
        auto& stream = static_cast<Stream&>(*slot.object);
        const auto& queue = stream.queue;
        if (queue.size() >= device.settings.queue_depth) device.flush(stream);
        device.run_until(lock, [&] { return queue.size() < device.settings.queue_depth; });
      }
      admit(device, mode);
      body(*slot.object, lock);
    } catch (const Violation& violation) {
      const std::string text =
          std::string("the host broke the contract in ") + call + ": " + violation.what();
      slot.panel->complain(NPUSIM_VIOLATIONS, text);
      throw hal::Failure(TENON_INVALID_ARGUMENT, text);
    }
  });
}

}  // namespace npusim
