// The door that every ABI call comes through: handles, locking, injected faults and complaints.
#pragma once

#include "device.hpp"

namespace npusim {

// A handle is a number and not an address. The newest released one is given out first.
void* issue_handle(Device& device, Type type, const std::shared_ptr<Object>& object);
void retire_handle(Object& object);
// Throws a Violation unless the handle is alive, of that type, and of `device` if one is given.
std::shared_ptr<Object> find_handle(const void* handle, Type type, const Device* device);

template <typename T>
std::shared_ptr<T> find(const void* handle, const Device* device) {
  return std::static_pointer_cast<T>(find_handle(handle, T::type, device));
}

template <typename Handle, typename T>
Handle* issue(Device& device, const std::shared_ptr<T>& object) {
  return static_cast<Handle*>(issue_handle(device, T::type, object));
}

enum class Mode : std::uint8_t {
  working,    // counted, may be made to fail, and fails on a lost device
  surviving,  // the same, but it succeeds on a lost device
  waiting,    // counted, but never made to fail
  quiet,      // not counted
};

// Runs `body` under the device's lock, and turns what it throws into a status.
tenon_status enter_object(const char* call, const void* handle, Type type, Mode mode,
                          const std::function<void(Object&, Lock&)>& body);

// `body` takes the object and its device, and the lock too if it needs to release it.
template <typename T, typename Body>
tenon_status enter(const char* call, const void* handle, Mode mode, Body body) {
  return enter_object(call, handle, T::type, mode, [&](Object& object, Lock& lock) {
    if constexpr (std::is_invocable_v<Body, T&, Device&, Lock&>) {
      body(static_cast<T&>(object), *object.device, lock);
    } else {
      body(static_cast<T&>(object), *object.device);
    }
  });
}

// Checks a growable struct: `last_field` is the last one of ABI 1.0.
#define NPUSIM_DEMAND_STRUCT(type, pointer, last_field)                      \
  demand((pointer) != nullptr && TENON_HAS_FIELD(type, pointer, last_field), \
         "a " #type " is NULL, or its size is too small")

[[noreturn]] inline void throw_lost() {
  throw hal::Failure(TENON_DEVICE_LOST, "the simulated device is lost");
}

}  // namespace npusim
