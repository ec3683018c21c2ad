#include "support/process.hpp"

#include <pthread.h>

#include <cstdlib>

namespace tenon::detail {
namespace {

constinit std::mutex registry;
constinit std::mutex leaf;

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
      unlock_both();
    });

}  // namespace

void watch_for_exit() {
  std::atexit([] { exiting = true; });
}

std::mutex& registry_mutex() { return registry; }
std::mutex& leaf_mutex() { return leaf; }

}  // namespace tenon::detail
