// A program that ends with status 0 while work is pending or has failed, in the way that its first
// argument names. The second is a file to save to.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "tenon/checkpoint.hpp"
#include "tenon/runtime.hpp"
#include "tenon/transfer.hpp"

namespace {

void fail_to_save(const tenon::Stream& stream, const std::string& path) {
  const auto full_disk = [](std::uint64_t, std::uint64_t) {
    throw tenon::Error(tenon::ErrorCode::io, "the disk is full");
  };
  tenon::save_in_background(stream, path, {{"w", tenon::full(stream, {4}, 1)}},
                            tenon::SaveOptions().progress(full_disk));
}

// The callback goes on only when exit has said that it is waiting, which is long after it began.
void outlast_exits_patience(const tenon::Stream& stream) {
  static std::atomic<bool> awaited = false;
  tenon::set_log_sink([](tenon::LogLevel, std::string_view) {
    awaited = true;
    awaited.notify_all();
  });
  stream.on_completion([](const std::exception_ptr&) {
    awaited.wait(false);
    std::puts("done");
  });
}

void exit_in_a_callback(const tenon::Stream& stream) {
  static std::atomic<bool> queued = false;
  stream.on_completion([](const std::exception_ptr&) {
    queued.wait(false);
    std::exit(0);
  });
  stream.on_completion([](const std::exception_ptr&) {});
  queued = true;
  queued.notify_all();
  stream.synchronize();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const std::string ending = argv[1];
  static const tenon::Stream* kept = nullptr;
  if (ending == "late print")
    std::atexit([] { tenon::print(*kept, "done", tenon::full(*kept, {}, 1)); });
  static const char* const path = argv[2];
  if (ending == "late save") {
    std::atexit(
        [] { tenon::save_in_background(*kept, path, {{"w", tenon::full(*kept, {1 << 20}, 1)}}); });
  }
  kept = new tenon::Stream(tenon::open_device("cpu").create_stream());
  const tenon::Stream& stream = *kept;
  if (ending.starts_with("save")) fail_to_save(stream, argv[2]);
  if (ending == "save and shutdown" || ending == "save and wait") {
    try {
      ending == "save and wait" ? tenon::wait_for_saves() : tenon::shutdown();
    } catch (const tenon::Error&) {
      std::puts("done");
    }
  }
  if (ending == "late save") tenon::print(stream, "done", tenon::full(stream, {}, 1));
  if (ending == "slow callback") outlast_exits_patience(stream);
  if (ending == "exit in a callback") exit_in_a_callback(stream);
  if (ending == "throwing callback") {
    stream.on_completion([](const std::exception_ptr&) { throw std::runtime_error("oops"); });
  }
  if (ending == "print to a full disk" && std::freopen("/dev/full", "w", stdout) != nullptr) {
    tenon::print(stream, "x", tenon::full(stream, {}, 1));
  }
  return 0;
}
