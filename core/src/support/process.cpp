#include "support/process.hpp"

#include <pthread.h>

#include <chrono>
#include <cstdlib>
#include <thread>

namespace tenon::detail {
namespace {

constinit std::mutex registry;
constinit std::mutex leaf;
constinit std::atomic<int> finishing_threads{0};

void unlock_both() {
  leaf.unlock();
  registry.unlock();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] {
      registry.lock();
      leaf.lock();
    },
    unlock_both,
    [] {
      ++process_epoch;
      finishing_threads = 0;
      unlock_both();
    });

}  // namespace

void watch_for_exit() {
  std::atexit([] {
    using namespace std::chrono_literals;
    const auto deadline = std::chrono::steady_clock::now() + 2s;
    while (!exiting && finishing_threads > 0 && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(1ms);
    }
    exiting = true;
  });
}

void start_detached(std::function<void()> work) {
  ++finishing_threads;
  try {
    std::thread([work = std::move(work)] {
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

}  // namespace tenon::detail
