// The stand-in's state, and the rules that all its functions share. One mutex guards all of it.
#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "stand_in.hpp"

namespace stand_in {

inline constexpr std::size_t device_memory = std::size_t{8} << 30;

int setting(const char* name, int otherwise);

// Ends the process unless the caller has kept the rule.
void demand(bool kept, const char* rule);

struct Context {
  int device = 0;
  int references = 0;
  CUresult fault = CUDA_SUCCESS;  // sticky: each later call gives it
  std::size_t used_bytes = 0;
  std::shared_ptr<struct Stream> default_stream;
};

// Anything with a handle. Handles are numbers that are never given out twice.
struct Object {
  virtual ~Object() = default;
  Context* context = nullptr;
};

// A place in a stream.
struct Point {
  std::shared_ptr<struct Stream> stream;
  std::uint64_t count = 0;
};

using Work = std::function<void()>;

struct Stream : Object {
  std::deque<Work> queue;
  std::uint64_t queued = 0;
  std::uint64_t finished = 0;
  std::uint64_t synchronised = 0;  // how far a host has waited for it
  std::optional<std::vector<Work>> capture;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id capturing_thread;
};

struct Machine {
  std::mutex mutex;
  bool initialised = false;
  std::map<int, Context> contexts;  // the primary ones, by device
  std::map<const void*, std::shared_ptr<Object>> objects;
  std::uintptr_t last_handle = 0x10000;
  std::vector<std::shared_ptr<Stream>> busy_streams;
  std::map<std::string, int> calls;
  int creations_until_failure = 0;
  int whole_device_waits = 0;
  int compute_capability = 90;
  Cublas cublas = Cublas::works;
  bool time_is_held = false;
  std::chrono::nanoseconds skipped_time{};
  std::vector<std::string> launches;
};

// It is never destroyed, since its thread outlives main.
Machine& machine();

// What a function needs before it may go on.
enum class Needs : std::uint8_t {
  nothing,
  initialisation,
  context,
  no_capture,  // a context too; the documentation calls such a function potentially unsafe
};

// Runs a function's body, which may throw a CUresult.
CUresult enter(const char* symbol, Needs needs, const std::function<void()>& body);

Context& current();
// Throws CUDA_ERROR_OUT_OF_MEMORY if a test has asked for that.
void count_creation();

void* add(std::shared_ptr<Object> object);

inline bool is_default_stream(const void* handle) {
  return handle == nullptr || handle == CU_STREAM_LEGACY;
}

// The live object of the current context behind a handle.
template <typename Type>
std::shared_ptr<Type> find(const void* handle) {
  if constexpr (std::is_same_v<Type, Stream>) {
    if (is_default_stream(handle)) return current().default_stream;
  }
  const auto found = machine().objects.find(handle);
  demand(found != machine().objects.end(), "the handle was never given out, or is destroyed");
  auto object = std::dynamic_pointer_cast<Type>(found->second);
  demand(object != nullptr, "the handle is of another type");
  demand(object->context == &current(), "the handle belongs to a context that is not current");
  return object;
}

template <typename Type>
void destroy(const void* handle) {
  find<Type>(handle);
  machine().objects.erase(handle);
}

// Queues work, or captures it.
void submit(const std::shared_ptr<Stream>& stream, Work work);
void run_to(const Point& point);
// The same, for a host that waits.
void synchronise(const Point& point);
void run_everything();

struct Allocation;

// Part of an allocation of device or pinned memory that no call has freed yet.
struct Range {
  Range(CUdeviceptr pointer, std::size_t bytes);
  // For running work: the streams must have reached the allocation, and not its release.
  std::byte* data() const;

  std::shared_ptr<Allocation> allocation;
  std::size_t offset;
};

// Whether the context has memory that no call has freed.
bool has_allocations(const Context& context);

}  // namespace stand_in
