// The library, its entry point, and how devices are described and opened.
#include <elf.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <sstream>

#include "runtime/support.hpp"

namespace tenon::conform {
namespace {

struct Linkage {
  std::vector<std::string> exported;
  std::vector<std::string> imported;
};

// Reads the plugin's dynamic symbols. The loader has accepted the file already.
Linkage read_linkage() {
  std::ostringstream text;
  text << std::ifstream(settings.plugin, std::ios::binary).rdbuf();
  const std::string file = text.str();
  const auto read = [&]<typename Record>(Record record, std::uint64_t offset) {
    file.copy(reinterpret_cast<char*>(&record), sizeof record, offset);
    return record;
  };
  const auto header = read(Elf64_Ehdr{}, 0);
  const auto section = [&](std::uint64_t index) {
    return read(Elf64_Shdr{}, header.e_shoff + index * header.e_shentsize);
  };
  Linkage linkage;
  for (int i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr symbols = section(i);
    if (symbols.sh_type != SHT_DYNSYM) continue;
    for (std::uint64_t at = 0; at < symbols.sh_size; at += sizeof(Elf64_Sym)) {
      const auto symbol = read(Elf64_Sym{}, symbols.sh_offset + at);
      if (ELF64_ST_BIND(symbol.st_info) == STB_LOCAL || symbol.st_shndx == SHN_ABS) continue;
      const char* name = &file.at(section(symbols.sh_link).sh_offset + symbol.st_name);
      (symbol.st_shndx == SHN_UNDEF ? linkage.imported : linkage.exported).emplace_back(name);
    }
  }
  return linkage;
}

TEST(Loading, only_the_entry_point_is_exported) {
  std::vector<std::string> exported = read_linkage().exported;
  for (const char* from_linker : {"_init", "_fini", "_edata", "_end", "__bss_start"}) {
    std::erase(exported, from_linker);
  }
  EXPECT_EQ(exported, std::vector<std::string>{"tenon_plugin_init"});
}

TEST(Loading, nothing_is_imported_from_the_core) {
  for (const std::string& name : read_linkage().imported) {
    EXPECT_FALSE(name.starts_with("tenon_") || name.find("N5tenon") != std::string::npos) << name;
  }
}

TEST(Loading, init_starts_no_thread) { EXPECT_EQ(loaded.threads_started, 0); }

TEST(Loading, init_can_be_called_again_by_a_later_host) {
  static Longer<tenon_host> later(*loaded.host);
  later.known.abi_minor = TENON_ABI_MINOR + 7;
  const tenon_plugin* plugin = loaded.init(&later.known);
  ASSERT_NE(plugin, nullptr) << take_explanation().text;
  EXPECT_STREQ(plugin->name, api.name);
  EXPECT_NE(loaded.init(loaded.host), nullptr);
  EXPECT_EQ(loaded.original->copy, api.copy) << "the first table must stay valid";
}

TEST(Loading, the_name_is_lower_case) {
  const std::string name = api.name;
  EXPECT_FALSE(name.empty());
  EXPECT_EQ(name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_"), std::string::npos)
      << name;
}

std::uint32_t device_count() {
  std::uint32_t count = 0;
  require_ok(api.count_devices(&count), "count_devices");
  return count;
}

void describe(std::uint32_t index, tenon_device_info* info) {
  require_ok(api.describe_device(index, null_terminated(settings.options).data(), info),
             "describe_device");
}

bool is_utf8(std::string_view text) {
  for (std::size_t i = 0; i < text.size();) {
    const int length = std::countl_one(static_cast<unsigned char>(text[i++]));
    if (length == 1 || length > 4) return false;
    for (int n = 1; n < length; ++n) {
      // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): the operands are sequenced
      if (i == text.size() || (text[i++] & 0xC0) != 0x80) return false;
    }
  }
  return true;
}

TEST(Devices, descriptions_keep_their_limits) {
  tenon_device_info info{.size = sizeof info};
  describe(settings.device, &info);
  EXPECT_TRUE(info.kind >= TENON_DEVICE_CPU && info.kind <= TENON_DEVICE_SIMULATOR) << info.kind;
  EXPECT_GT(info.memory_bytes, 0U);
  EXPECT_TRUE(info.alignment == 0 || std::has_single_bit(info.alignment)) << info.alignment;
  EXPECT_TRUE(info.max_streams == 0 || info.max_streams >= 4) << info.max_streams;
  EXPECT_TRUE(info.max_events == 0 || info.max_events >= 16) << info.max_events;
  EXPECT_EQ(info.reserved, 0U);
  for (const std::string_view field : {std::string_view(info.name, sizeof info.name),
                                       {info.driver_version, sizeof info.driver_version},
                                       {info.sdk_version, sizeof info.sdk_version}}) {
    ASSERT_NE(field.find('\0'), std::string_view::npos) << "a text has no NUL";
    EXPECT_TRUE(is_utf8(field.substr(0, field.find('\0'))));
  }
  EXPECT_NE(info.name[0], '\0');
  for (const char* version : {info.driver_version, info.sdk_version}) {
    EXPECT_TRUE(*version == '\0' || (*version >= '0' && *version <= '9')) << version;
  }
}

TEST(Devices, each_counted_device_is_described) {
  const std::uint32_t count = device_count();
  for (std::uint32_t index = 0; index < count; ++index) {
    tenon_device_info info{.size = sizeof info};
    describe(index, &info);
    EXPECT_NE(info.kind, 0) << "device " << index;
  }
  const Device open;
  EXPECT_EQ(device_count(), count);
}

TEST(Devices, a_shorter_description_is_not_overrun) {
  constexpr std::uint32_t size = offsetof(tenon_device_info, max_streams);
  tenon_device_info info;
  scribble(info);
  std::memset(&info, 0, size);
  info.size = size;
  describe(settings.device, &info);
  EXPECT_GT(info.memory_bytes, 0U);
  const auto* bytes = reinterpret_cast<const unsigned char*>(&info);
  EXPECT_TRUE(holds({bytes + size, bytes + sizeof info}, Bytes(sizeof info - size, 0xA5)));
}

TEST(Devices, a_longer_description_is_filled_in) {
  Longer<tenon_device_info> info({});
  describe(settings.device, &info.known);
  EXPECT_GT(info.known.memory_bytes, 0U);
}

void expect_invalid(std::uint32_t index, const std::vector<std::string>& options) {
  const auto list = null_terminated(options);
  tenon_device_info info{.size = sizeof info};
  EXPECT_TRUE(refused(api.describe_device(index, list.data(), &info), TENON_INVALID_ARGUMENT));
  tenon_device* device = nullptr;
  EXPECT_TRUE(refused(api.open_device(index, list.data(), &device), TENON_INVALID_ARGUMENT));
}

TEST(Devices, an_index_past_the_count_is_refused) {
  expect_invalid(device_count(), settings.options);
  expect_invalid(UINT32_MAX, settings.options);
}

TEST(Devices, an_unknown_option_is_refused) {
  std::vector<std::string> options = settings.options;
  options.emplace_back("no_such_option=1");
  expect_invalid(settings.device, options);
}

TEST(Devices, each_handle_is_independent) {
  const Bytes data = pattern(1000, 1);
  auto first = std::make_unique<Device>();
  Device second;
  filled(*first, pattern(1000, 2));
  const Buffer buffer = filled(second, data);
  first.reset();
  EXPECT_TRUE(holds(second.read(buffer), data));
  Device third;
  EXPECT_TRUE(holds(third.read(filled(third, data)), data));
}

TEST(Devices, unknown_tables_are_not_found) {
  if (api.find_table == nullptr) GTEST_SKIP() << "there is no find_table";
  const Device device;
  for (tenon_device* handle : {device.handle(), static_cast<tenon_device*>(nullptr)}) {
    EXPECT_EQ(api.find_table(handle, "no_such_table", 1), nullptr);
    for (const char* name : {"kernels", "gc", "graph", "profiler", "storage", "interop"}) {
      EXPECT_EQ(api.find_table(handle, name, 9999), nullptr) << name << ", version 9999";
    }
  }
}

}  // namespace
}  // namespace tenon::conform
