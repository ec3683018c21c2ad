// What concerns the whole process: settings, the log, plugins and shutdown.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/error.hpp"

namespace tenon {

// "major.minor.patch"
TENON_API std::string_view version();

// Overrides the environment variable `name`, such as "TENON_GC"; an empty value means the default.
// A device reads the settings when it is opened. Throws for an unknown name or a bad value.
TENON_API void configure(std::string_view name, std::string_view value);

enum class LogLevel : int { debug = 0, info = 1, warning = 2, error = 3 };

// Sends log lines to `sink` in place of stderr; an empty function restores stderr.
// The sink is called on any thread, one call at a time, and must not call Tenon.
TENON_API void set_log_sink(std::function<void(LogLevel, std::string_view)> sink);

// Has `check` called 20 times a second on each thread that waits for a stream, an event or values.
// If it throws, the wait ends with that exception, and the work goes on. It is for an interpreter
// that must hear of Ctrl-C, and a long wait then costs a thread. Null removes it.
TENON_API void set_wait_check(void (*check)());

// Loads a plugin from outside the search folders, and returns its name.
TENON_API std::string load_plugin(const std::string& path);

// The names of the devices of all plugins, such as "cpu:0". Opens none.
TENON_API std::vector<std::string> list_devices();

// The full names of the devices that `name`, as `open_device` takes it, leaves to choose from: all
// of a plugin's if it has no index, and else that one. `open_device` gives the first. Opens none.
TENON_API std::vector<std::string> device_choices(std::string_view name = {});

// Files in the search folders that give no device.
TENON_API std::vector<std::string> skipped_plugins();
// Why a file from `skipped_plugins` gives none.
TENON_API std::string skip_reason(const std::string& path);

// Waits for all queued work, callbacks and background saves, and closes every device; then throws
// as wait_for_saves does. Handles that still exist can only be destroyed; devices can be opened
// anew. No other thread may be using Tenon. A program need not call it: exit waits for callbacks
// and saves too, and leaves the rest to the operating system.
TENON_API void shutdown();

}  // namespace tenon
