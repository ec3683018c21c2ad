#include "driver/plugin.hpp"

#include <elf.h>

#include <boost/dll/shared_library.hpp>
#include <filesystem>
#include <fstream>
#include <utility>

#include "support/fail.hpp"
#include "support/log.hpp"
#include "tenon/hal/descriptor.hpp"

namespace tenon::detail {
namespace {

// Trivial, so that it is still there while a thread's or the program's destructors run.
thread_local char last_text[1024];

void host_log(std::int32_t level, const char* text) {
  if (text != nullptr) log(static_cast<LogLevel>(std::clamp(level, 0, 3)), text);
}

tenon_status host_fail(tenon_status status, std::int64_t vendor_code, const char* text) {
  std::snprintf(last_text, sizeof last_text,
                vendor_code == 0 ? "%.980s" : "%.980s (vendor code %lld)",
                text == nullptr ? "" : text, static_cast<long long>(vendor_code));
  return status;
}

constexpr tenon_host host{sizeof(tenon_host), TENON_ABI_MAJOR, TENON_ABI_MINOR, host_log,
                          host_fail};

// The dynamic loader maps what the headers promise, and dies of SIGBUS if the file is shorter.
void check_is_whole(const std::string& path) {
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path, error);
  if (error) fail(ErrorCode::not_found, "cannot be read: ", error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(ErrorCode::io, "cannot be read: ", std::strerror(errno));
  Elf64_Ehdr header{};
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) refuse("is not a shared library");
  if (header.e_ident[EI_CLASS] != ELFCLASS64) refuse("is not a 64-bit library");
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  std::uint64_t needed = header.e_shoff + std::uint64_t{header.e_shnum} * header.e_shentsize;
  Elf64_Phdr segment{};
  for (int i = 0;
       i < header.e_phnum && file.read(reinterpret_cast<char*>(&segment), sizeof segment); ++i) {
    needed = std::max<std::uint64_t>(needed, segment.p_offset + segment.p_filesz);
  }
  if (!file || needed > size) refuse("is damaged: it is cut short at ", size, " bytes");
}

void check_table(const tenon_plugin& table) {
  if (table.abi_major != TENON_ABI_MAJOR) {
    fail(ErrorCode::unsupported, "is built for ABI major version ", table.abi_major,
         ", and this Tenon has version ", TENON_ABI_MAJOR);
  }
#define TENON_SLOT(slot) \
  std::pair { #slot, table.slot != nullptr }
  for (const auto& [slot, present] :
       {TENON_SLOT(name), TENON_SLOT(count_devices), TENON_SLOT(describe_device),
        TENON_SLOT(open_device), TENON_SLOT(close_device), TENON_SLOT(allocate),
        TENON_SLOT(deallocate), TENON_SLOT(create_stream), TENON_SLOT(destroy_stream),
        TENON_SLOT(copy), TENON_SLOT(record_event), TENON_SLOT(query_event), TENON_SLOT(wait_event),
        TENON_SLOT(stream_wait_event), TENON_SLOT(release_event)}) {
    if (!present) refuse("leaves the required slot '", slot, "' empty");
  }
#undef TENON_SLOT
  const std::string_view name = table.name;
  if (name.empty() || name == "auto" ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != name.npos) {
    refuse("is named '", name, "'; a name is lower-case letters, digits and '_', and not 'auto'");
  }
}

}  // namespace

Plugin load_plugin_file(const std::string& path) {
  namespace dll = boost::dll;
  hal::reserve_standard_descriptors();
  check_is_whole(path);
  dll::shared_library library;
  try {
    library.load(std::filesystem::absolute(path),
                 dll::load_mode::rtld_now | dll::load_mode::rtld_local |
                     static_cast<dll::load_mode::type>(RTLD_NODELETE));
  } catch (const std::exception& error) {
    // Boost wraps the loader's text as "... (dlerror: TEXT): ...".
    const std::string_view text = error.what();
    const std::string_view opening = "dlerror: ";
    const std::size_t begin = text.find(opening);
    refuse("cannot be loaded: ",
           begin == text.npos ? text
                              : text.substr(0, text.rfind("): ")).substr(begin + opening.size()));
  }
  if (!library.has("tenon_plugin_init")) refuse("is no plugin: it has no tenon_plugin_init");
  const tenon_plugin* const theirs =
      library.get<decltype(tenon_plugin_init)>("tenon_plugin_init")(&host);
  if (theirs == nullptr) fail(ErrorCode::unsupported, "declined to start: ", take_plugin_text());
  const tenon_plugin table = read_struct(theirs);
  check_table(table);
  return {table.name, path, table};
}

std::string take_plugin_text() {
  std::string text = last_text[0] == '\0' ? "the plugin gave no reason" : last_text;
  last_text[0] = '\0';
  return text;
}

Error plugin_error(tenon_status status, std::string_view context) {
  if (status < TENON_INVALID_ARGUMENT || status > TENON_DEVICE_LOST) {
    return {ErrorCode::plugin_failure,
            concat(context, " (unknown status ", status, "): ", take_plugin_text())};
  }
  return {static_cast<ErrorCode>(status), concat(context, ": ", take_plugin_text())};
}

}  // namespace tenon::detail
