#include "support/trace/names.hpp"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <deque>
#include <mutex>
#include <string>
#include <unordered_map>

namespace tenon::detail::rings {
namespace {

struct Names {
  std::mutex mutex;
  std::deque<std::string> texts{""};
  std::unordered_map<std::string_view, std::uint32_t> ids{{"", 0}};
  int file = -1;
  std::shared_ptr<Control> control;

  struct stat identity{};

  // A program that closes all descriptors may get this one's number for a file of its own.
  bool has_file() const {
    struct stat now{};
    return file >= 0 && fstat(file, &now) == 0 && now.st_dev == identity.st_dev &&
           now.st_ino == identity.st_ino;
  }

  void close_file() {
    if (has_file()) close(file);
    file = -1;
  }

  void append(Declared what, std::uint32_t id, std::uint32_t parent, std::string_view text) {
    if (!has_file()) return;
    const Declaration head{what, id, parent, static_cast<std::uint32_t>(text.size())};
    std::string bytes(reinterpret_cast<const char*>(&head), sizeof head);
    bytes += text;
    for (std::string_view rest = bytes; !rest.empty();) {
      const ssize_t written = write(file, rest.data(), rest.size());
      if (written > 0) {
        rest.remove_prefix(written);
      } else if (errno != EINTR) {
        // Nothing can follow half a declaration.
        control->write_error = errno;
        close_file();
        return;
      }
    }
  }
};

// Never destroyed: hooks run in other objects' destructors at exit.
Names& names() {
  static Names* const instance = [] {
    pthread_atfork([] { names().mutex.lock(); }, [] { names().mutex.unlock(); },
                   [] {
                     names().close_file();
                     names().mutex.unlock();
                   });
    return new Names;
  }();
  return *instance;
}

}  // namespace

Interned intern(std::string_view text) {
  Names& all = names();
  const std::lock_guard lock(all.mutex);
  auto found = all.ids.find(text);
  if (found == all.ids.end()) {
    const auto id = static_cast<std::uint32_t>(all.texts.size());
    found = all.ids.emplace(all.texts.emplace_back(text), id).first;
    all.append(Declared::name, id, 0, text);
  }
  return {found->first, found->second};
}

void declare_to(int file, std::shared_ptr<Control> control) {
  Names& all = names();
  const std::lock_guard lock(all.mutex);
  all.close_file();
  all.file = file;
  all.control = std::move(control);
  if (file >= 0) fstat(file, &all.identity);
  for (std::uint32_t id = 1; id < all.texts.size(); ++id) {
    all.append(Declared::name, id, 0, all.texts[id]);
  }
}

void declare(Declared what, std::uint32_t id, std::uint32_t parent, std::string_view text) {
  Names& all = names();
  const std::lock_guard lock(all.mutex);
  all.append(what, id, parent, text);
}

}  // namespace tenon::detail::rings
