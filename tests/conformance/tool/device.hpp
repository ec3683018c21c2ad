// The plugin under test, and its devices. A call that should work and does not throws.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "tenon/hal/kernels.h"
#include "tenon/hal/plugin.h"

namespace tenon::conform {

using Bytes = std::vector<unsigned char>;

// Loads the plugin that `settings` names. Returns a line that describes its device.
std::string load_plugin();

struct LoadedPlugin {
  decltype(&tenon_plugin_init) init = nullptr;
  const tenon_host* host = nullptr;
  const tenon_plugin* original = nullptr;
  int threads_started = 0;  // by loading and initialising it
};

inline LoadedPlugin loaded;
inline tenon_plugin api{};  // the plugin's table, with zero past its size

// What the plugin has told `fail` on this thread since the last call to this function.
struct Explanation {
  tenon_status status = TENON_OK;
  std::int64_t vendor_code = 0;
  std::string text;
};
Explanation take_explanation();

std::string status_name(tenon_status status);

// Throws unless `status` is TENON_OK.
void require_ok(tenon_status status, const char* call);

// Strings as the ABI takes them.
std::vector<const char*> null_terminated(const std::vector<std::string>& strings);

// A copy of a growable struct, in which the fields past its size are zero.
void read_growable(const void* source, void* target, std::size_t target_size);

struct Buffer {
  tenon_buffer* handle = nullptr;
  unsigned char* address = nullptr;
  std::uint64_t bytes = 0;
};

struct Kernel {
  tenon_kernel* handle = nullptr;
  std::uint32_t flags = 0;
  std::string declined;  // the reason, if there is no handle
};

// An open device. It owns what is made through it, and gives that back in an order that the
// contract allows, however the check ends. Any thread may use it, but for `staging` and `prepare`.
class Device {
 public:
  explicit Device(const std::vector<std::string>& more_options = {});
  // Takes over a device that was adopted.
  Device(tenon_device* adopted, std::uint32_t index);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  tenon_device* handle() const { return handle_; }
  const tenon_device_info& info() const { return info_; }
  bool has(std::uint64_t trait) const { return (info_.traits & trait) != 0; }

  // The table, with zero past its size. Its `size` is 0 if it is not offered.
  template <typename Table>
  Table table(const char* name, std::uint32_t version) const {
    Table copy{};
    if (api.find_table != nullptr) {
      read_growable(api.find_table(handle_, name, version), &copy, sizeof copy);
    }
    return copy;
  }
  const tenon_kernels_table& kernels() const { return kernels_; }

  Buffer allocate(std::uint64_t bytes, std::int32_t kind = TENON_MEMORY_DEVICE);
  Buffer pinned(const Bytes& contents);
  Buffer own(const Buffer& buffer);
  void disown(const Buffer& buffer);
  void deallocate(const Buffer& buffer);
  // A pinned buffer of at least that size, valid until the next call.
  Buffer staging(std::uint64_t bytes);

  tenon_stream* stream() const { return stream_; }
  tenon_stream* create_stream();
  tenon_stream* own(tenon_stream* stream);
  void destroy(tenon_stream* stream);

  tenon_event* record(tenon_stream* stream, std::uint32_t flags = 0);
  void release(tenon_event* event);

  // Prepares each signature once, so kernels are launched again with other shapes and data.
  const Kernel& prepare(const tenon_signature& signature);

  // These two use `stream()`, and wait for it.
  void write(const Buffer& target, const Bytes& contents, std::uint64_t offset = 0);
  Bytes read(const Buffer& source, std::uint64_t offset = 0, std::uint64_t bytes = 0);

 private:
  void set_up(std::uint32_t index, const char* const* options);

  tenon_device* handle_ = nullptr;
  tenon_device_info info_{.size = sizeof info_};
  tenon_kernels_table kernels_{};
  tenon_stream* stream_ = nullptr;
  Buffer staging_;
  std::map<std::string, Kernel> prepared_;
  std::mutex mutex_;  // guards the three lists
  std::vector<tenon_buffer*> buffers_;
  std::vector<tenon_stream*> streams_;
  std::vector<tenon_event*> events_;
};

tenon_copy copy_of(const Buffer& target, std::uint64_t target_offset, const Buffer& source,
                   std::uint64_t source_offset, std::uint64_t bytes);
void queue(tenon_stream* stream, const tenon_copy& copy);
// Queues a copy of all of `source`.
void queue_copy(tenon_stream* stream, const Buffer& target, const Buffer& source);
// Waits for all that is queued on the stream.
void finish(tenon_stream* stream);
// The same, for tidying up: it never throws.
void drain(tenon_stream* stream) noexcept;

// Bytes that depend on `seed` and on their position.
Bytes pattern(std::uint64_t bytes, std::uint64_t seed);
Bytes contents(const Buffer& pinned);
// Empty if the two are equal; otherwise, where they first differ.
std::string difference(const Bytes& actual, const Bytes& expected);

}  // namespace tenon::conform
