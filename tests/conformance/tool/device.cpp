#include "tool/device.hpp"

#include <dirent.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "tool/random.hpp"
#include "tool/settings.hpp"

namespace tenon::conform {
namespace {

thread_local Explanation explanation;

void log(std::int32_t level, const char* text) {
  if (settings.verbose || level >= TENON_LOG_WARNING) std::fprintf(stderr, "plugin: %s\n", text);
}

tenon_status fail(tenon_status status, std::int64_t vendor_code, const char* text) {
  explanation = {status, vendor_code, text == nullptr ? "" : text};
  return status;
}

int count_threads() {
  int count = 0;
  if (DIR* tasks = opendir("/proc/self/task")) {
    while (readdir(tasks) != nullptr) ++count;
    closedir(tasks);
  }
  return count;
}

void require_functions() {
  const std::pair<const char*, bool> slots[]{
      {"name", api.name != nullptr},
      {"count_devices", api.count_devices != nullptr},
      {"describe_device", api.describe_device != nullptr},
      {"open_device", api.open_device != nullptr},
      {"close_device", api.close_device != nullptr},
      {"allocate", api.allocate != nullptr},
      {"deallocate", api.deallocate != nullptr},
      {"create_stream", api.create_stream != nullptr},
      {"destroy_stream", api.destroy_stream != nullptr},
      {"copy", api.copy != nullptr},
      {"record_event", api.record_event != nullptr},
      {"query_event", api.query_event != nullptr},
      {"wait_event", api.wait_event != nullptr},
      {"stream_wait_event", api.stream_wait_event != nullptr},
      {"release_event", api.release_event != nullptr},
  };
  for (const auto& [name, set] : slots) {
    if (!set) throw std::runtime_error(std::string("the plugin's table has no ") + name);
  }
}

std::string key_of(const tenon_signature& signature) {
  std::string key = signature.name;
  const auto add = [&](std::int64_t number) { key += ' ' + std::to_string(number); };
  add(signature.version);
  for (std::uint32_t i = 0; i < signature.attribute_count; ++i) add(signature.attribute_values[i]);
  for (std::uint32_t i = 0; i < signature.operand_count; ++i) {
    key += ';';
    const tenon_operand_type* type = signature.operands[i];
    if (type == nullptr) continue;
    add(type->dtype);
    add(type->rank);
    add(type->layout);
    add(type->classes);
    for (std::uint32_t d = 0; type->shape != nullptr && d < type->rank; ++d) add(type->shape[d]);
  }
  return key;
}

}  // namespace

std::string load_plugin() {
  static constexpr tenon_host host{sizeof host, TENON_ABI_MAJOR, TENON_ABI_MINOR, log, fail};
  const bool bare_name = settings.plugin.find('/') == std::string::npos;
  const std::string path = bare_name ? "./" + settings.plugin : settings.plugin;
  const int threads = count_threads();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(dlerror());
  loaded.init = reinterpret_cast<decltype(loaded.init)>(dlsym(library, "tenon_plugin_init"));
  if (loaded.init == nullptr) throw std::runtime_error(path + " has no tenon_plugin_init");
  loaded.host = &host;
  loaded.original = loaded.init(&host);
  loaded.threads_started = count_threads() - threads;
  if (loaded.original == nullptr) {
    throw std::runtime_error("tenon_plugin_init refused this host: " + take_explanation().text);
  }
  read_growable(loaded.original, &api, sizeof api);
  if (api.abi_major != TENON_ABI_MAJOR) {
    throw std::runtime_error("the plugin is for major version " + std::to_string(api.abi_major) +
                             " of the ABI, not " + std::to_string(TENON_ABI_MAJOR));
  }
  require_functions();

  std::uint32_t count = 0;
  require_ok(api.count_devices(&count), "count_devices");
  if (settings.device >= count) {
    throw std::runtime_error("there is no device " + std::to_string(settings.device) +
                             ": the plugin counts " + std::to_string(count));
  }
  tenon_device_info info{.size = sizeof info};
  require_ok(api.describe_device(settings.device, null_terminated(settings.options).data(), &info),
             "describe_device");
  return api.name + (":" + std::to_string(settings.device)) + ", " +
         std::string(info.name, strnlen(info.name, sizeof info.name));
}

Explanation take_explanation() { return std::exchange(explanation, {}); }

std::string status_name(tenon_status status) {
  constexpr const char* names[]{"OK",   "INVALID_ARGUMENT", "UNSUPPORTED", "OUT_OF_MEMORY",
                                "BUSY", "IO_ERROR",         "DEVICE_LOST"};
  if (status < 0 || status > TENON_DEVICE_LOST) return "unknown status " + std::to_string(status);
  return std::string("TENON_") + names[status];
}

void require_ok(tenon_status status, const char* call) {
  if (status == TENON_OK) return;
  throw std::runtime_error(call + (" returned " + status_name(status)) + ": " +
                           take_explanation().text);
}

std::vector<const char*> null_terminated(const std::vector<std::string>& strings) {
  std::vector<const char*> list(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) list[i] = strings[i].c_str();
  return list;
}

void read_growable(const void* source, void* target, std::size_t target_size) {
  if (source == nullptr) return;
  const std::size_t size = *static_cast<const std::uint32_t*>(source);
  std::memcpy(target, source, std::min(size, target_size));
}

Device::Device(const std::vector<std::string>& more_options) {
  std::vector<std::string> options = settings.options;
  options.insert(options.end(), more_options.begin(), more_options.end());
  const auto list = null_terminated(options);
  require_ok(api.open_device(settings.device, list.data(), &handle_), "open_device");
  set_up(settings.device, list.data());
}

Device::Device(tenon_device* adopted, std::uint32_t index) : handle_(adopted) {
  set_up(index, null_terminated({}).data());
}

void Device::set_up(std::uint32_t index, const char* const* options) {
  if (handle_ == nullptr) throw std::runtime_error("the device's handle is NULL");
  try {
    require_ok(api.describe_device(index, options, &info_), "describe_device");
    kernels_ = table<tenon_kernels_table>(TENON_KERNELS_TABLE, TENON_KERNELS_VERSION);
    stream_ = create_stream();
  } catch (...) {
    api.close_device(handle_);
    throw;
  }
}

Device::~Device() {
  for (tenon_event* event : events_) api.release_event(event);
  for (tenon_stream* stream : streams_) drain(stream);
  for (tenon_stream* stream : streams_) api.destroy_stream(stream);
  for (const auto& [key, kernel] : prepared_) {
    if (kernel.handle != nullptr) kernels_.release(kernel.handle);
  }
  for (tenon_buffer* buffer : buffers_) api.deallocate(handle_, buffer);
  api.close_device(handle_);
}

Buffer Device::allocate(std::uint64_t bytes, std::int32_t kind) {
  tenon_buffer* buffer = nullptr;
  void* address = nullptr;
  require_ok(api.allocate(handle_, kind, bytes, &buffer, &address), "allocate");
  if (kind == TENON_MEMORY_PINNED && address == nullptr) {
    throw std::runtime_error("allocate gave pinned memory no address");
  }
  return own({buffer, static_cast<unsigned char*>(address), bytes});
}

Buffer Device::pinned(const Bytes& contents) {
  const Buffer buffer = allocate(contents.size(), TENON_MEMORY_PINNED);
  std::memcpy(buffer.address, contents.data(), contents.size());
  return buffer;
}

Buffer Device::own(const Buffer& buffer) {
  if (buffer.handle == nullptr) throw std::runtime_error("the buffer's handle is NULL");
  const std::lock_guard lock(mutex_);
  buffers_.push_back(buffer.handle);
  return buffer;
}

void Device::disown(const Buffer& buffer) {
  const std::lock_guard lock(mutex_);
  std::erase(buffers_, buffer.handle);
}

void Device::deallocate(const Buffer& buffer) {
  disown(buffer);
  api.deallocate(handle_, buffer.handle);
}

Buffer Device::staging(std::uint64_t bytes) {
  if (staging_.bytes < bytes) {
    if (staging_.handle != nullptr) deallocate(std::exchange(staging_, {}));
    staging_ = allocate(bytes + bytes / 4, TENON_MEMORY_PINNED);
  }
  return staging_;
}

tenon_stream* Device::create_stream() {
  tenon_stream* stream = nullptr;
  require_ok(api.create_stream(handle_, &stream), "create_stream");
  return own(stream);
}

tenon_stream* Device::own(tenon_stream* stream) {
  if (stream == nullptr) throw std::runtime_error("the stream's handle is NULL");
  const std::lock_guard lock(mutex_);
  streams_.push_back(stream);
  return stream;
}

void Device::destroy(tenon_stream* stream) {
  {
    const std::lock_guard lock(mutex_);
    std::erase(streams_, stream);
  }
  api.destroy_stream(stream);
}

tenon_event* Device::record(tenon_stream* stream, std::uint32_t flags) {
  tenon_event* event = nullptr;
  require_ok(api.record_event(stream, flags, &event), "record_event");
  if (event == nullptr) throw std::runtime_error("the event's handle is NULL");
  const std::lock_guard lock(mutex_);
  events_.push_back(event);
  return event;
}

void Device::release(tenon_event* event) {
  {
    const std::lock_guard lock(mutex_);
    events_.erase(std::find(events_.begin(), events_.end(), event));
  }
  api.release_event(event);
}

const Kernel& Device::prepare(const tenon_signature& signature) {
  const std::string key = key_of(signature);
  if (const auto known = prepared_.find(key); known != prepared_.end()) return known->second;
  if (kernels_.size == 0) return prepared_[key] = {.declined = "there is no kernels table"};
  Kernel kernel;
  take_explanation();
  const tenon_status status = kernels_.prepare(handle_, &signature, &kernel.handle, &kernel.flags);
  if (status == TENON_UNSUPPORTED) {
    kernel = {.declined = take_explanation().text};
    if (kernel.declined.empty()) throw std::runtime_error("prepare declined with no reason");
  } else {
    require_ok(status, "prepare");
    if (kernel.handle == nullptr) throw std::runtime_error("the kernel's handle is NULL");
  }
  return prepared_[key] = kernel;
}

void Device::write(const Buffer& target, const Bytes& contents, std::uint64_t offset) {
  const Buffer stage = staging(contents.size());
  std::memcpy(stage.address, contents.data(), contents.size());
  queue(stream_, copy_of(target, offset, stage, 0, contents.size()));
  finish(stream_);
}

Bytes Device::read(const Buffer& source, std::uint64_t offset, std::uint64_t bytes) {
  if (bytes == 0) bytes = source.bytes - offset;
  const Buffer stage = staging(bytes);
  std::memset(stage.address, 0xEE, bytes);
  queue(stream_, copy_of(stage, 0, source, offset, bytes));
  finish(stream_);
  return {stage.address, stage.address + bytes};
}

tenon_copy copy_of(const Buffer& target, std::uint64_t target_offset, const Buffer& source,
                   std::uint64_t source_offset, std::uint64_t bytes) {
  return {sizeof(tenon_copy), 0, target.handle, target_offset, source.handle, source_offset, bytes};
}

void queue(tenon_stream* stream, const tenon_copy& copy) {
  require_ok(api.copy(stream, &copy), "copy");
}

void queue_copy(tenon_stream* stream, const Buffer& target, const Buffer& source) {
  queue(stream, copy_of(target, 0, source, 0, source.bytes));
}

void finish(tenon_stream* stream) {
  tenon_event* event = nullptr;
  require_ok(api.record_event(stream, 0, &event), "record_event");
  const tenon_status status = api.wait_event(event);
  api.release_event(event);
  require_ok(status, "wait_event");
}

void drain(tenon_stream* stream) noexcept {
  tenon_event* event = nullptr;
  if (api.record_event(stream, 0, &event) != TENON_OK) return;
  api.wait_event(event);
  api.release_event(event);
}

Bytes pattern(std::uint64_t bytes, std::uint64_t seed) {
  Random random(seed);
  Bytes result(bytes + 8);
  for (std::uint64_t i = 0; i < bytes; i += 8) {
    const std::uint64_t word = random.next();
    std::memcpy(&result[i], &word, sizeof word);
  }
  result.resize(bytes);
  return result;
}

Bytes contents(const Buffer& pinned) { return {pinned.address, pinned.address + pinned.bytes}; }

std::string difference(const Bytes& actual, const Bytes& expected) {
  if (actual == expected) return "";
  if (actual.size() != expected.size()) {
    return std::to_string(actual.size()) + " bytes, not " + std::to_string(expected.size());
  }
  const auto [is, should] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  return "byte " + std::to_string(is - actual.begin()) + " of " + std::to_string(actual.size()) +
         " is " + std::to_string(*is) + ", not " + std::to_string(*should);
}

}  // namespace tenon::conform
