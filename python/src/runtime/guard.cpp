// What PyTorch asks of a backend's devices, streams and events.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "runtime/devices.hpp"
#include "runtime/errors.hpp"

namespace torch_tenon {
namespace {

// It is empty if it was recorded in a capture, where Tenon's own ordering is all there is.
const tenon::Event& event_of(void* event) { return *static_cast<const tenon::Event*>(event); }

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return device_type; }

  c10::DeviceIndex deviceCount() const noexcept override {
    try {
      return device_count();
    } catch (const c10::Error&) {
      return 0;  // the first use of a device gives the error
    }
  }
  c10::Device getDevice() const override { return {device_type, current_device()}; }
  void setDevice(c10::Device chosen) const override {
    set_current_device(checked_index(chosen.index()));
  }
  void uncheckedSetDevice(c10::Device chosen) const noexcept override {
    set_current_device(chosen.index());
  }
  c10::Device exchangeDevice(c10::Device chosen) const override {
    const c10::Device before = getDevice();
    setDevice(chosen);
    return before;
  }
  c10::DeviceCapability getDeviceCapability(c10::Device) const override { return {}; }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    translating([&] { device(index).synchronize(); });
  }

  c10::Stream getStream(c10::Device on) const override { return current_stream(on.index()); }
  c10::Stream getDefaultStream(c10::Device on) const override { return default_stream(on.index()); }
  c10::Stream getNewStream(c10::Device on, int) const override { return new_stream(on.index()); }
  c10::Stream getStreamFromGlobalPool(c10::Device on, bool) const override {
    return new_stream(on.index());
  }
  c10::Stream exchangeStream(c10::Stream chosen) const override {
    const c10::Stream before = current_stream(chosen.device_index());
    set_current_stream(chosen);
    return before;
  }
  bool queryStream(const c10::Stream& on) const override {
    return translating([&] { return queue_of(on).record().done(); });
  }
  bool isStreamCapturing(const c10::Stream& on) const override { return is_captured(on); }
  void synchronizeStream(const c10::Stream& on) const override {
    translating([&] { queue_of(on).synchronize(); });
  }

  void record(void** event, const c10::Stream& on, c10::DeviceIndex,
              c10::EventFlag flag) const override {
    if (*event == nullptr) *event = new tenon::Event;
    tenon::Event& recorded = *static_cast<tenon::Event*>(*event);
    recorded = {};
    if (is_captured(on)) return;
    const bool is_timed = flag == c10::EventFlag::BACKEND_DEFAULT;
    translating([&] { recorded = is_timed ? queue_of(on).record_timed() : queue_of(on).record(); });
  }
  void block(void* event, const c10::Stream& on) const override {
    if (event == nullptr || is_captured(on)) return;
    if (!event_of(event)) return join_capture(on);
    translating([&] { queue_of(on).wait(event_of(event)); });
  }
  bool queryEvent(void* event) const override {
    return event == nullptr || translating([&] { return event_of(event).done(); });
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) translating([&] { event_of(event).wait(); });
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    const auto time = translating([&] { return event_of(end).time_since(event_of(start)); });
    return std::chrono::duration<double, std::milli>(time).count();
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<tenon::Event*>(event);
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard)

}  // namespace
}  // namespace torch_tenon
