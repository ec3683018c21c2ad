#include "driver/driver.hpp"

#include "support/fail.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

// A table that lacks one of its `required` slots is left out, and the core's default serves.
template <typename Table, typename... Slots>
std::optional<Table> find_table(const Plugin& plugin, tenon_device* device, const char* name,
                                std::uint32_t version, Slots... required) {
  if (plugin.table.find_table == nullptr) return std::nullopt;
  const void* const theirs = plugin.table.find_table(device, name, version);
  if (theirs == nullptr) return std::nullopt;
  const Table table = read_struct(static_cast<const Table*>(theirs));
  if ((... && (table.*required != nullptr))) return table;
  log(LogLevel::warning,
      concat(plugin.path, ": the '", name, "' table has an empty required slot, and is not used"));
  return std::nullopt;
}

}  // namespace

Driver::Driver(const Plugin& plugin, std::string device_name, const tenon_device_info& description,
               tenon_device* opened, bool checked)
    : name(std::move(device_name)),
      api(plugin.table),
      info(description),
      device(opened),
      kernels(find_table<tenon_kernels_table>(
          plugin, device, TENON_KERNELS_TABLE, TENON_KERNELS_VERSION, &tenon_kernels_table::prepare,
          &tenon_kernels_table::launch, &tenon_kernels_table::release)),
      gc(find_table<tenon_gc_table>(plugin, device, TENON_GC_TABLE, TENON_GC_VERSION,
                                    &tenon_gc_table::allocate, &tenon_gc_table::release,
                                    &tenon_gc_table::trim, &tenon_gc_table::usage)),
      graph(find_table<tenon_graph_table>(plugin, device, TENON_GRAPH_TABLE, TENON_GRAPH_VERSION,
                                          &tenon_graph_table::build, &tenon_graph_table::launch,
                                          &tenon_graph_table::release)),
      storage(find_table<tenon_storage_table>(plugin, device, TENON_STORAGE_TABLE,
                                              TENON_STORAGE_VERSION, &tenon_storage_table::read,
                                              &tenon_storage_table::write)),
      interop(find_table<tenon_interop_table>(
          plugin, device, TENON_INTEROP_TABLE, TENON_INTEROP_VERSION, &tenon_interop_table::api,
          &tenon_interop_table::begin_native, &tenon_interop_table::end_native,
          &tenon_interop_table::native_memory)),
      batches(has(TENON_TRAIT_BATCHES)),
      checker(checked ? std::make_unique<Checker>(name) : nullptr) {}

Error Driver::error(tenon_status status, std::string_view action) {
  const bool lost = status == TENON_DEVICE_LOST;
  Error error =
      plugin_error(status, concat(action, " failed on ", name, lost ? ", which is lost" : ""));
  if (lost) {
    const std::scoped_lock lock(loss_mutex_);
    if (loss_.empty()) loss_ = error.what();
    usable_epoch_ = 0;
  }
  return error;
}

void Driver::throw_unusable() const {
  if (inherited()) {
    fail(ErrorCode::invalid_state, name,
         " was opened before fork, and the child cannot use it or anything made from it");
  }
  if (closed_) fail(ErrorCode::invalid_state, name, " was closed by tenon::shutdown");
  const std::scoped_lock lock(loss_mutex_);
  fail(ErrorCode::device_lost, loss_, "; drop its handles and open it again");
}

Driver::Allocation Driver::allocate(bool pinned, std::uint64_t bytes, tenon_stream* stream) {
  const auto traced = hooks::driver_allocation(trace, pinned, bytes);
  tenon_buffer* buffer = nullptr;
  void* address = nullptr;
  const tenon_status status =
      stream != nullptr ? gc->allocate(stream, bytes, &buffer, &address)
                        : api.allocate(device, pinned ? TENON_MEMORY_PINNED : TENON_MEMORY_DEVICE,
                                       bytes, &buffer, &address);
  if (status != TENON_OK) throw error(status, concat("allocating ", Bytes{bytes}));
  ++allocation_count;
  if (checker) checker->allocated(buffer, bytes);
  return {buffer, static_cast<std::byte*>(address)};
}

void Driver::deallocate(tenon_buffer* buffer, bool pinned, std::uint64_t bytes) noexcept {
  const auto traced = hooks::driver_free(trace, pinned, bytes);
  if (checker) checker->freed(buffer, nullptr, /*report=*/usable());
  api.deallocate(device, buffer);
}

void Driver::release(tenon_stream* stream, tenon_buffer* buffer, std::uint64_t bytes) {
  const auto traced = hooks::driver_free(trace, false, bytes);
  // First, since another thread may be given the same handle at once.
  if (checker) checker->freed(buffer, stream, /*report=*/true);
  const tenon_status status = gc->release(stream, buffer);
  if (status != TENON_OK && checker) checker->allocated(buffer, bytes);
  check(status, "releasing memory");
}

void Driver::mark_closed() noexcept {
  closed_ = true;
  usable_epoch_ = 0;
}

void Driver::close() const noexcept {
  if (checker) checker->closing();
  api.close_device(device);
}

}  // namespace tenon::detail
