#include "trace/hooks.hpp"

namespace tenon::detail {

std::atomic<bool> trace_recording{false};
void trace_begin_span(std::string_view) noexcept {}
void trace_end_span() noexcept {}
void trace_counter(std::string_view, double) noexcept {}
void trace_step() noexcept {}

namespace hooks {
class DeviceTimer {};
Name intern(std::string_view) { return {}; }
Name intern_nodes(std::span<const Name>) { return {}; }
DeviceTrace::DeviceTrace(std::string_view, const tenon_device_info&, const tenon_plugin&,
                         tenon_device*)
    : id_(0) {}
DeviceTrace::~DeviceTrace() = default;
void DeviceTrace::close() noexcept {}
std::uint32_t DeviceTrace::event_share() const noexcept { return 0; }
StreamTrace::StreamTrace(const DeviceTrace& owner, std::string_view, tenon_stream* native)
    : device(&owner), handle(native) {}
void Command::begin(const StreamTrace&, CommandKind, Name, std::uint64_t) noexcept {}
void Command::end() noexcept {}
void Scope::end() const noexcept {}
namespace emit {
bool host_wait(const DeviceTrace&, const StreamTrace*, WaitCause, bool) noexcept { return false; }
bool device_sync(const DeviceTrace&, int) noexcept { return false; }
bool compile(const DeviceTrace&, std::string_view, const CompileCause&) noexcept { return false; }
bool fallback(const StreamTrace&, std::string_view, std::string_view) noexcept { return false; }
bool host_step(std::string_view) noexcept { return false; }
bool driver_call(const DeviceTrace&, bool, bool, std::uint64_t) noexcept { return false; }
bool graph_replay(const StreamTrace&, Name, std::uint64_t) noexcept { return false; }
bool loader_stall() noexcept { return false; }
bool file(bool, std::string_view) noexcept { return false; }
void stream_wait(const StreamTrace&, const StreamTrace*, bool, bool) noexcept {}
void memory(const DeviceTrace&, std::uint64_t, std::int64_t, std::uint64_t,
            std::uint64_t) noexcept {}
}  // namespace emit
}  // namespace hooks
}  // namespace tenon::detail
