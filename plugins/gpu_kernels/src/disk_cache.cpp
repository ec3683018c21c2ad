// An entry is the digest of its name and binary, and then the binary. Drivers may crash on a
// damaged binary, so they never see one.
#include "gpu_kernels/disk_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <regex>
#include <vector>

#include "tenon/hal/helper.hpp"

namespace tenon::gpu {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr std::size_t digest_size = 32;

fs::path default_folder() {
  const char* const cache = std::getenv("XDG_CACHE_HOME");
  const char* const home = std::getenv("HOME");
  if (cache != nullptr && *cache == '/') return fs::path(cache) / "tenon/kernels";
  return home != nullptr && *home == '/' ? fs::path(home) / ".cache/tenon/kernels" : "";
}

void make_private_folders(const fs::path& folder) {
  if (mkdir(folder.c_str(), S_IRWXU) == 0 || errno != ENOENT || !folder.has_parent_path()) return;
  make_private_folders(folder.parent_path());
  mkdir(folder.c_str(), S_IRWXU);
}

// An image may come with a cache that root has filled.
bool is_trusted(const struct stat& facts) {
  return S_ISREG(facts.st_mode) && (facts.st_uid == geteuid() || facts.st_uid == 0) &&
         (facts.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

struct DiskCache::Writes {
  std::atomic<std::uintmax_t> bytes = 0;
  std::atomic<bool> warned = false;
};

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  char text[digest_size + 1];
  std::snprintf(text, sizeof text, "%016lx%016lx", hash.high64, hash.low64);
  return text;
}

DiskCache::DiskCache(std::optional<std::string_view> option, std::uintmax_t limit)
    : folder_(!option || option->empty() ? default_folder()
              : option == "off"          ? ""
                                         : fs::absolute(*option)),
      limit_(limit),
      writes_(std::make_shared<Writes>()) {}

std::string DiskCache::read(const std::string& name) const {
  if (!is_on()) return {};
  const fs::path path = folder_ / name;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return {};
  const File file(fdopen(descriptor, "r"), std::fclose);
  struct stat facts{};
  if (!file || fstat(descriptor, &facts) != 0 || !is_trusted(facts)) {
    hal::log(TENON_LOG_WARNING, path.string() + " is open to other users; compiling it again");
    return {};
  }
  std::string entry(std::min<std::uintmax_t>(facts.st_size, limit_), '\0');
  entry.resize(std::fread(entry.data(), 1, entry.size(), file.get()));
  std::string binary = entry.substr(std::min(digest_size, entry.size()));
  if (!entry.starts_with(digest(name + binary))) {
    hal::log(TENON_LOG_WARNING, path.string() + " is damaged; compiling it again");
    return {};
  }
  futimens(descriptor, nullptr);
  return binary;
}

// Replaces the entry in one step, since other processes may be reading or writing it.
void DiskCache::write(const std::string& name, const std::string& binary) const {
  if (!is_on()) return;
  make_private_folders(folder_);
  const std::string entry = digest(name + binary) + binary;
  std::string temporary = folder_ / (name + ".XXXXXX");
  const int descriptor = mkostemp(temporary.data(), O_CLOEXEC);
  File file(fdopen(descriptor, "w"), std::fclose);
  if (!file || std::fwrite(entry.data(), 1, entry.size(), file.get()) != entry.size() ||
      std::fclose(file.release()) != 0 ||
      std::rename(temporary.c_str(), (folder_ / name).c_str()) != 0) {
    const std::string reason = std::generic_category().message(errno);
    if (descriptor >= 0) unlink(temporary.c_str());
    if (!writes_->warned.exchange(true)) {
      hal::log(TENON_LOG_WARNING, "cannot write into " + folder_.string() +
                                      ", so the next run compiles its kernels again" +
                                      (descriptor >= 0 ? ": " + reason : ""));
    }
    return;
  }
  // At a process's first write, and after each sixteenth of the limit.
  const std::uintmax_t before = writes_->bytes.fetch_add(entry.size()), step = limit_ / 16;
  if (before == 0 || before / step != (before + entry.size()) / step) prune();
}

void DiskCache::prune() const {
  // The user may have named a folder that holds other files.
  static const std::regex ours(R"(tenon_\w+-[0-9a-f]{32}(\.\w{6})?)");
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  std::uintmax_t total = 0;
  std::error_code error;
  for (fs::directory_iterator it(folder_, error), end; it != end; it.increment(error)) {
    const std::uintmax_t size = it->file_size(error);
    if (error || !std::regex_match(it->path().filename().string(), ours)) continue;
    entries.emplace_back(it->last_write_time(error), size, it->path());
    total += size;
  }
  std::ranges::sort(entries);
  for (const auto& [used, size, path] : entries) {
    if (total <= limit_) break;
    fs::remove(path, error);
    total -= size;
  }
}

}  // namespace tenon::gpu
