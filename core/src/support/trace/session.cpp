#include "support/trace/session.hpp"

#include <pthread.h>
#include <sys/file.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>
#include <set>
#include <thread>
#include <vector>

#include "rings/attach.hpp"
#include "rings/mapping.hpp"
#include "support/process.hpp"
#include "support/trace/names.hpp"
#include "tenon/error.hpp"
#include "tenon/trace.hpp"

namespace tenon::detail {

std::atomic<bool> trace_recording{false};

namespace hooks {

std::atomic<std::uint32_t> session_number{1};

namespace {

using rings::Ring;

constexpr auto collection_period = std::chrono::milliseconds(5);
constexpr std::uint32_t least_ring_capacity = 256;
// Of threads that have ended. Past this the recorder has stalled or died, and new threads' records
// are dropped and counted.
constexpr std::size_t most_unread_rings = 1024;

std::string own_arguments() {
  std::string text(4096, '\0');
  const int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  text.resize(file < 0 ? 0 : std::max<ssize_t>(read(file, text.data(), text.size()), 0));
  if (file >= 0) close(file);
  return text;
}

// Every function needs `mutex` held.
class Session {
 public:
  std::mutex mutex;

  // In a forked child: the recording that the parent was in, joined when first needed.
  explicit Session(std::string inherited_folder = {}) : inherited_(std::move(inherited_folder)) {}

  std::string folder() const { return control_ ? folder_ : inherited_; }

  std::string attach(const std::string& folder) {
    if (control_) return "this process is already being recorded";
    const rings::Mapping mapping = rings::map_file(folder + "/control");
    if (!mapping.data) return "cannot open " + folder + "/control: " + std::strerror(errno);
    auto control = std::static_pointer_cast<rings::Control>(mapping.data);
    if (mapping.size < sizeof(rings::Control) || control->version != rings::format_version) {
      return "the profiler is from another release of Tenon than this program's libtenon";
    }
    // A pid alone is not unique: it survives exec, and is used again.
    stem_ = folder + "/" + std::to_string(getpid()) + "-" + std::to_string(rings::boot_time());
    const int names = open((stem_ + ".new").c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (names < 0) {
      control->write_error = errno;
      return "cannot write in " + folder + ": " + std::strerror(errno);
    }
    flock(names, LOCK_EX);
    rings::declare_to(names, control);
    rings::declare(rings::Declared::process, getpid(), 0, own_arguments());
    std::rename((stem_ + ".new").c_str(), (stem_ + ".names").c_str());

    folder_ = folder;
    control_ = std::move(control);
    ++session_number;
    if (const std::string problem = start_collector(); !problem.empty()) {
      control_->write_error = EAGAIN;
      detach();
      return problem;
    }
    obey();
    return {};
  }

  void detach() noexcept {
    inherited_.clear();
    trace_recording = false;
    if (!control_) return;
    const std::lock_guard collecting(timers_mutex_);
    for (Timer* timer : timers_) timer->stop();
    running_ = false;
    ++session_number;
    thread_rings_.clear();
    control_.reset();
    rings::declare_to(-1);
  }

  std::shared_ptr<Ring> ring_for_thread() {
    join_inherited();
    if (!running_) return nullptr;
    std::size_t unread = 0;
    for (const auto& ring : thread_rings_) {
      if (ring.use_count() != 1) continue;
      if (ring->reusable()) return ring;
      ++unread;
    }
    if (unread >= most_unread_rings) return std::make_shared<Ring>(control_, nullptr);
    std::shared_ptr<Ring> ring = make_ring(false);
    if (!ring->drops_all()) thread_rings_.push_back(ring);
    return ring;
  }

  void add(Timer& timer) {
    join_inherited();
    const std::lock_guard collecting(timers_mutex_);
    timers_.push_back(&timer);
    if (running_) start(timer);
  }

  void remove(Timer& timer) noexcept {
    const std::lock_guard collecting(timers_mutex_);
    // A forked child does not list its parent's timers, and so leaves their drivers alone.
    if (std::erase(timers_, &timer) != 0) timer.stop();
  }

 private:
  void join_inherited() {
    if (!inherited_.empty() && !attach(std::exchange(inherited_, {})).empty()) detach();
  }

  // Shared memory may be small, as in a container, and the names and the program need it too. So a
  // ring takes at most a quarter of what is left.
  std::shared_ptr<Ring> make_ring(bool of_device) {
    const std::string stem = stem_ + "." + std::to_string(++ring_count_);
    struct statvfs space{};
    const bool limited = statvfs(folder_.c_str(), &space) == 0 && space.f_blocks != 0;
    for (auto capacity = control_->ring_capacity; capacity >= least_ring_capacity; capacity /= 2) {
      const std::size_t bytes = sizeof(rings::RingHeader) + capacity * sizeof(rings::Record);
      if (limited && bytes > space.f_bavail * space.f_frsize / 4) continue;
      auto header =
          std::static_pointer_cast<rings::RingHeader>(rings::map_file(stem + ".new", bytes).data);
      if (!header) continue;
      header->capacity = capacity;
      header->index = ring_count_;
      header->of_device = of_device;
      std::rename((stem + ".new").c_str(), (stem + ".ring").c_str());
      return std::make_shared<Ring>(control_, std::move(header));
    }
    return std::make_shared<Ring>(control_, nullptr);
  }

  void start(Timer& timer) {
    std::vector<const char*> options;
    for (const char* next = control_->device_options.data(); *next; next += std::strlen(next) + 1) {
      options.push_back(next);
    }
    options.push_back(nullptr);
    timer.start(make_ring(true), options.data());
    // Registered after the driver's own exit handlers, so that it runs before them. A handler
    // cannot be taken back, so there is one for each plugin and not for each recording.
    if (plugins_with_handler_.insert(timer.driver()).second) std::atexit(trace_detach);
  }

  void obey() {
    const rings::State wanted = control_->state;
    if (wanted == rings::State::finished) {
      detach();
    } else if (wanted == rings::State::recording && !running_) {
      const std::lock_guard collecting(timers_mutex_);
      for (Timer* timer : timers_) start(*timer);
      running_ = true;
      trace_recording = true;
    }
  }

  // Returns why it cannot, or else an empty text.
  std::string start_collector() {
    // The program's signals are not for this thread.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const auto collect = [this, number = session_number.load()] {
      pthread_setname_np(pthread_self(), "tenon-trace");
      while (true) {
        std::this_thread::sleep_for(collection_period);
        const std::int64_t began = rings::thread_time();
        {
          // A thread's first record takes `mutex`, and must not wait for a plugin.
          const std::lock_guard collecting(timers_mutex_);
          if (session_number != number) return;
          for (Timer* timer : timers_) timer->collect();
        }
        const std::lock_guard lock(mutex);
        if (session_number != number) return;
        control_->collection_cost += rings::thread_time() - began;
        obey();
      }
    };
    std::string problem;
    try {
      start_thread(collect).detach();
    } catch (const Error& error) {
      problem = error.what();
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return problem;
  }

  std::string inherited_;
  std::string folder_;
  std::string stem_;
  std::shared_ptr<rings::Control> control_;
  bool running_ = false;
  std::uint32_t ring_count_ = 0;
  std::vector<std::shared_ptr<Ring>> thread_rings_;
  std::mutex timers_mutex_;  // taken after `mutex`; either lets a thread read the list
  std::vector<Timer*> timers_;
  std::set<const void*> plugins_with_handler_;
};

// Never destroyed: hooks run in other objects' destructors at exit. A forked child starts anew,
// since a thread that it lacks may have been changing its parent's.
Session*& session() {
  static Session* instance = [] {
    pthread_atfork(nullptr, nullptr, [] {
      [[maybe_unused]] static Session* volatile parent;  // keeps leak checkers quiet
      parent = session();
      session() = new Session(session()->folder());
      ++session_number;
    });
    return new Session;
  }();
  return instance;
}

using Lease = std::shared_ptr<Ring>;

// Unlike a thread_local's destructor, a key's does not run at exit, before that of globals.
pthread_key_t lease_key() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, [](void* lease) {
      forget_ring();
      const std::lock_guard lock(session()->mutex);
      delete static_cast<Lease*>(lease);
    });
    return made;
  }();
  return key;
}

[[gnu::constructor]] void attach_from_environment() {
  const char* folder = secure_getenv(rings::folder_variable);
  if (folder == nullptr || *folder == '\0') return;
  const std::string problem = trace_attach(folder);
  // The log cannot have been set up yet.
  if (!problem.empty()) std::fprintf(stderr, "tenon: not profiling: %s\n", problem.c_str());
}

}  // namespace

Ring* lease_ring(std::uint32_t& number) noexcept {
  const std::lock_guard lock(session()->mutex);
  delete static_cast<Lease*>(pthread_getspecific(lease_key()));
  Lease ring = session()->ring_for_thread();
  pthread_setspecific(lease_key(), ring ? new (std::nothrow) Lease(ring) : nullptr);
  number = ring ? session_number.load() : 0;
  if (!ring) return nullptr;
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  ring->note({.type = rings::Type::thread,
              .a = rings::intern(name.data()).id,
              .b = static_cast<std::uint64_t>(gettid())});
  return ring.get();
}

void add_timer(Timer& timer) {
  const std::lock_guard lock(session()->mutex);
  session()->add(timer);
}

void remove_timer(Timer& timer) noexcept {
  const std::lock_guard lock(session()->mutex);
  session()->remove(timer);
}

}  // namespace hooks

std::string trace_attach(const std::string& folder) {
  const std::lock_guard lock(hooks::session()->mutex);
  return hooks::session()->attach(folder);
}

bool trace_attached() {
  const std::lock_guard lock(hooks::session()->mutex);
  return !hooks::session()->folder().empty();
}

void trace_detach() noexcept {
  const std::lock_guard lock(hooks::session()->mutex);
  hooks::session()->detach();
}

}  // namespace tenon::detail
