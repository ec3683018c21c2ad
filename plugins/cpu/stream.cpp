#include "stream.hpp"

#include "cpu_kernels/host.hpp"
#include "tenon/hal/helper.hpp"

using namespace tenon::cpu;

namespace {

bool is_timed(const tenon_device& device, std::uint64_t correlation) {
  return correlation != 0 && device.recorder.recording();
}

// A command that does work: it is timed, and skipped once the device is lost.
template <typename Work>
struct WorkCommand : Command {
  std::uint64_t correlation;
  Work work;

  static void execute(const Command& command, tenon_device& device) noexcept {
    const auto& self = static_cast<const WorkCommand&>(command);
    if (device.lost.load(std::memory_order_relaxed)) return;
    try {
      if (!is_timed(device, self.correlation)) return self.work();
      const std::int64_t start = boot_time();
      self.work();
      device.recorder.add(self.correlation, 0, start, boot_time());
    } catch (const std::exception&) {
      tenon::hal::host->log(TENON_LOG_ERROR, "a CPU kernel found no host memory for its scratch");
      device.lost = true;
    }
  }
};
static_assert(sizeof(WorkCommand<FlatCall>) <= 64, "a small launch fits one cache line");

// A command that keeps the books: it always runs.
template <typename Action>
struct ActionCommand : Command {
  Action action;

  static void execute(const Command& command, tenon_device& device) noexcept {
    static_cast<const ActionCommand&>(command).action(device);
  }
};

struct PackedCall {
  const void* place;
  void operator()() const { Call::run_packed(place); }
};

struct GraphCall {
  const tenon_graph* graph;
  tenon_device* device;
  std::uint64_t correlation;
  void operator()() const {
    is_timed(*device, correlation) ? graph->run(device->recorder, correlation) : graph->run();
  }
};

struct PrepareThread {
  void operator()(tenon_device&) const { prepare_thread(); }
};

struct Release {
  tenon_buffer* buffer;
  void operator()(tenon_device& device) const { device.deallocate(buffer); }
};

struct Complete {
  tenon_event* event;
  void operator()(tenon_device& device) const {
    event->complete(device);
    event->release();
  }
};

struct Await {
  tenon_event* event;
  void operator()(tenon_device&) const {
    event->wait();
    event->release();
  }
};

}  // namespace

void tenon_event::complete(const tenon_device& device) {
  time_ = boot_time();
  {
    const std::lock_guard lock(mutex_);
    status_.store(device.lost ? TENON_DEVICE_LOST : TENON_OK, std::memory_order_release);
  }
  completed_.notify_all();
}

// It sleeps at once: a spinning host takes a core from the kernels.
tenon_status tenon_event::wait() {
  std::unique_lock lock(mutex_);
  completed_.wait(lock, [this] { return status() != TENON_BUSY; });
  return status();
}

// The work is made in the ring: copying it there just after its fields are written would stall.
template <typename Make>
void tenon_stream::push_work(std::uint64_t correlation, const Make& make) {
  using Work = decltype(make());
  queue_.push<WorkCommand<Work>>(0, [&](WorkCommand<Work>& command) {
    command.run = WorkCommand<Work>::execute;
    command.correlation = correlation;
    new (&command.work) Work(make());
  });
}

template <typename Action>
void tenon_stream::push_action(const Action& action) {
  queue_.push<ActionCommand<Action>>(0, [&](ActionCommand<Action>& command) {
    command.run = ActionCommand<Action>::execute;
    command.action = action;
  });
}

tenon_stream::tenon_stream(tenon_device& device) : device_(device), queue_(device) {
  require_room_to_prepare_thread();
  push_action(PrepareThread{});
  finish();
}

tenon_status tenon_stream::finish() {
  tenon_event* const event = record();
  const tenon_status status = event->wait();
  event->release();
  return status;
}

void tenon_stream::launch(const Kernel& kernel, const tenon_launch& launch) {
  if (const std::int64_t count = flat_count(kernel, launch); count != 0) {
    return push_work(launch.correlation, [&] { return flat_call(kernel, launch, count); });
  }
  using Entry = WorkCommand<PackedCall>;
  queue_.push<Entry>(Call::packed_bytes(launch), [&](Entry& command) {
    command.run = Entry::execute;
    command.correlation = launch.correlation;
    command.work.place = &command + 1;
    Call::pack(&command + 1, kernel, launch, address_of);
  });
}

void tenon_stream::launch(const tenon_graph& graph, std::uint64_t correlation) {
  push_work(correlation, [&] { return GraphCall{&graph, &device_, correlation}; });
  queue_.hurry();
}

void tenon_stream::copy(const tenon_copy& copy) {
  push_work(copy.correlation, [&] { return resolve(copy); });
}

void tenon_stream::release(tenon_buffer* buffer) {
  queue_.idle() ? device_.deallocate(buffer) : push_action(Release{buffer});
}

tenon_event* tenon_stream::record() {
  auto* const event = new tenon_event;
  if (queue_.idle()) {
    event->complete(device_);
  } else {
    event->retain();
    push_action(Complete{event});
    queue_.hurry();
  }
  return event;
}

void tenon_stream::wait_for(tenon_event& event) {
  if (event.status() != TENON_BUSY) return;
  event.retain();
  push_action(Await{&event});
}

void tenon_stream::begin_native(std::uint64_t correlation) {
  if (const tenon_status status = finish(); status != TENON_OK)
    throw tenon::hal::Failure(status, "the device is lost");
  native_correlation_ = correlation;
  native_start_ = boot_time();
}

void tenon_stream::end_native() {
  if (!is_timed(device_, native_correlation_)) return;
  device_.recorder.add(native_correlation_, 0, native_start_, boot_time());
}
