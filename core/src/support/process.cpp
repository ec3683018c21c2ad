#include "support/process.hpp"

#include <pthread.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "rings/attach.hpp"
#include "support/fail.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

constinit std::mutex registry;
constinit std::mutex leaf;
constinit std::mutex tables;
constinit std::atomic<int> finishing_threads{0};
constinit thread_local bool is_finishing_thread = false;
constinit std::atomic<void (*)() noexcept> finisher{nullptr};
constinit std::atomic<bool> driver_started{false};  // since `expect_work` last registered
constinit std::atomic<bool> work_lost{false};

// Several fork handlers ask for the registry, and the first to run takes it.
thread_local int fork_holds = 0;

void hold_registry() {
  if (fork_holds++ == 0) registry.lock();
}

void release_registry() {
  if (--fork_holds == 0) registry.unlock();
}

void unlock_all() {
  tables.unlock();
  leaf.unlock();
  release_registry();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] {
      hold_registry();
      leaf.lock();
      tables.lock();
    },
    unlock_all,
    [] {
      ++process_epoch;
      finishing_threads = is_finishing_thread ? 1 : 0;
      waiting_callbacks = 0;
      driver_callers = 0;
      work_lost = false;
      unlock_all();
    });

bool succeeds(int status) { return (status & 0xff) == 0; }

void finish_work(int status, void*) {
  using namespace std::chrono_literals;
  const auto call_finisher = [] {
    if (const auto finish = finisher.load()) finish();
  };
  // Waits until `deadline` for every thread but this one.
  const auto wait = [](std::chrono::steady_clock::time_point deadline) {
    while (!exiting && finishing_threads > (is_finishing_thread ? 1 : 0)) {
      if (std::chrono::steady_clock::now() >= deadline) return false;
      std::this_thread::sleep_for(1ms);
    }
    return true;
  };
  call_finisher();
  static const auto patience = std::chrono::steady_clock::now() + 2s;
  if (!wait(patience) && succeeds(status)) {
    log(LogLevel::warning, "the program is ending, and waits for its completion callbacks");
    wait(std::chrono::steady_clock::time_point::max());
  }
  call_finisher();  // callbacks may have given it more to do
}

// A driver may register further handlers once it has work, as when it first compiles a kernel.
void expect_work() {
  if (driver_started.exchange(false)) on_exit(finish_work, nullptr);
}

// Registered as the library is loaded, so that it runs after the program's own handlers.
[[maybe_unused]] const int last_handler = on_exit(
    [](int status, void*) {
      if (!succeeds(status)) return;
      if (const std::int64_t count = waiting_callbacks; count > 0) {
        report_lost_work(
            concat("the program ended before ", count, " callbacks or prints had run"));
      }
      if (!work_lost) return;
      std::fflush(nullptr);
      std::_Exit(EXIT_FAILURE);
    },
    nullptr);

}  // namespace

void report_lost_work(const std::string& what) noexcept {
  work_lost = true;
  log(LogLevel::error, what);
}

void watch_for_exit() {
  // Plugins are called under the registry, so fork must take it before their own handlers' locks.
  pthread_atfork(hold_registry, release_registry, release_registry);
  driver_started = true;
  on_exit(
      [](int status, void*) {
        finish_work(status, nullptr);
        exiting = true;
        for (int i = 0; i < 2000 && driver_callers != 0; ++i) {
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
      },
      nullptr);
}

void finish_before_exit(void (*finish)() noexcept) {
  finisher = finish;
  expect_work();
}

std::thread start_thread(std::function<void()> work) {
  try {
    return std::thread(std::move(work));
  } catch (const std::system_error& error) {
    fail(ErrorCode::out_of_memory, "cannot start a thread: ", error.what(),
         ". The process may have reached its limit on threads or on address space");
  }
}

void start_detached(std::function<void()> work) {
  expect_work();
  ++finishing_threads;
  try {
    start_thread([work = std::move(work)] {
      is_finishing_thread = true;
      work();
      --finishing_threads;
    }).detach();
  } catch (...) {
    --finishing_threads;
    throw;
  }
}

std::mutex& registry_mutex() { return registry; }
std::mutex& leaf_mutex() { return leaf; }
std::mutex& table_mutex() { return tables; }

}  // namespace tenon::detail
