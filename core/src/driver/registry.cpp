#include "driver/registry.hpp"

#include <dlfcn.h>
#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <optional>
#include <set>
#include <sstream>

#include "support/fail.hpp"
#include "support/log.hpp"
#include "support/process.hpp"
#include "support/settings.hpp"
#include "tenon/hal/descriptor.hpp"

namespace tenon {
namespace detail {
namespace {

namespace fs = std::filesystem;

struct File {
  std::string path;
  std::pair<dev_t, ino_t> identity;
  std::optional<Plugin> plugin;
  std::string reason;  // why there is no plugin
  ErrorCode code = ErrorCode::invalid_argument;
};

std::deque<File>& files() {
  static auto& known = *new std::deque<File>;
  return known;
}

// Resolved as the library loads, before the program can change its working directory. Empty if the
// library's file cannot be found.
const fs::path& own_plugin_folder = *new fs::path([] {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&files), &library);
  std::error_code error;
  const fs::path file = fs::canonical(library.dli_fname, error);
  return error ? fs::path() : file.parent_path() / "tenon" / "plugins";
}());

std::vector<std::string> search_folders() {
  std::vector<std::string> folders;
  std::istringstream list(setting("TENON_PLUGIN_PATH"));
  for (std::string folder; std::getline(list, folder, ':');) folders.push_back(folder);
  folders.push_back(own_plugin_folder);
  std::erase(folders, "");  // unlike in PATH, it does not stand for the working directory
  return folders;
}

// A file that was skipped is tried again, since the cause may have passed.
const File& add_file(const std::string& path) {
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  const std::pair identity{status.st_dev, status.st_ino};
  // A loaded file's inode cannot be given to another file; that of a skipped one can.
  for (const File& file : files()) {
    if (file.plugin && file.identity == identity && (exists || file.path == path)) return file;
  }
  File file{path, identity, std::nullopt, {}};
  try {
    Plugin plugin = load_plugin_file(path);
    for (const File& other : files()) {
      if (other.plugin && other.plugin->name == plugin.name) {
        refuse("is shadowed: the name '", plugin.name, "' is taken by ", other.path);
      }
    }
    file.plugin = std::move(plugin);
    log(LogLevel::debug, concat("loaded ", path));
  } catch (const HostMemoryError&) {
    throw;
  } catch (const Error& error) {
    file.reason = error.what();
    file.code = error.code();
  }
  const auto earlier = std::ranges::find_if(
      files(), [&](const File& other) { return !other.plugin && other.path == path; });
  File& entry = earlier != files().end() ? *earlier : files().emplace_back();
  if (!file.plugin && file.reason != entry.reason) {
    log(LogLevel::info, concat("skipped ", path, ", which ", file.reason));
  }
  return entry = std::move(file);
}

void scan() {
  read_log_level();
  hal::reserve_standard_descriptors();
  for (const std::string& folder : search_folders()) {
    std::set<std::string> paths;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
      if (!entry->is_directory(error) && !entry->path().filename().native().starts_with('.')) {
        paths.insert(entry->path());
      }
    }
    for (const std::string& path : paths) add_file(path);
  }
}

// Empty if the file gives a device.
std::string why_no_device(const File& file) {
  if (!file.plugin) return file.reason;
  std::uint32_t count = 0;
  if (file.plugin->table.count_devices(&count) != TENON_OK) return take_plugin_text();
  return count == 0 ? "found no device" : "";
}

}  // namespace

std::vector<const Plugin*> all_plugins() {
  scan();
  std::vector<const Plugin*> plugins;
  for (const File& file : files()) {
    if (file.plugin) plugins.push_back(&*file.plugin);
  }
  return plugins;
}

const Plugin& find_plugin(std::string_view name) {
  std::vector<std::string> names;
  for (const Plugin* plugin : all_plugins()) {
    if (plugin->name == name) return *plugin;
    names.push_back(plugin->name);
  }
  std::string text = concat("there is no plugin named '", name, "'; found ",
                            names.empty() ? "none" : listed(names), " in ",
                            listed(search_folders()), " (TENON_PLUGIN_PATH adds folders)");
  for (const File& file : files()) {
    if (!file.plugin) text += concat("\n  skipped ", file.path, ", which ", file.reason);
  }
  throw Error(ErrorCode::not_found, text);
}

std::uint32_t count_devices(const Plugin& plugin) {
  std::uint32_t count = 0;
  const tenon_status status = plugin.table.count_devices(&count);
  if (status != TENON_OK) throw plugin_error(status, concat("plugin ", plugin.name, " cannot run"));
  return count;
}

}  // namespace detail

std::string load_plugin(const std::string& path) {
  const std::scoped_lock lock(detail::registry_mutex());
  const detail::File& file = detail::add_file(path);
  if (!file.plugin) detail::fail(file.code, path, " ", file.reason);
  return file.plugin->name;
}

std::vector<std::string> list_devices() {
  const std::scoped_lock lock(detail::registry_mutex());
  std::vector<std::string> names;
  for (const detail::Plugin* plugin : detail::all_plugins()) {
    std::uint32_t count = 0;
    if (plugin->table.count_devices(&count) != TENON_OK) {
      detail::log(LogLevel::info, detail::concat(plugin->name, ": ", detail::take_plugin_text()));
      continue;
    }
    for (std::uint32_t i = 0; i < count; ++i) names.push_back(detail::concat(plugin->name, ":", i));
  }
  return names;
}

std::vector<std::string> skipped_plugins() {
  const std::scoped_lock lock(detail::registry_mutex());
  detail::scan();
  std::vector<std::string> paths;
  for (const detail::File& file : detail::files()) {
    if (!detail::why_no_device(file).empty()) paths.push_back(file.path);
  }
  return paths;
}

std::string skip_reason(const std::string& path) {
  const std::scoped_lock lock(detail::registry_mutex());
  for (const detail::File& file : detail::files()) {
    if (file.path == path) return detail::why_no_device(file);
  }
  detail::fail(ErrorCode::not_found, path, " is not a file that Tenon has tried to load");
}

}  // namespace tenon
