// The program that the tests of `tenon-prof record` trace: prof_subject SCENARIO [ARGUMENT].
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <optional>
#include <thread>

#include "hostile_names.hpp"
#include "tenon/profiler.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"

namespace {

using namespace tenon;
using Argument = const std::string&;

void spans(std::string_view name, long count) {
  for (long i = 0; i < count; ++i) const trace::Span span(name);
}

void await_recording(bool state) {
  while (trace::recording() != state) std::this_thread::yield();
}

// Leaves its device open, so that the last records depend on what happens at exit.
void work(Argument device) {
  static const Stream* const stream = new Stream(open_device(device).create_stream("compute"));
  const Tensor x = empty(*stream, {64});
  for (int step = 0; step < 5; ++step) {
    trace::mark_step();
    fill(*stream, x, step);
  }
  stream->synchronize();
}

void names(Argument) {
  const Device device = open_device("npusim:0");
  for (const std::string& name : testing::hostile_names()) {
    const Stream stream = device.create_stream(name);
    const trace::Span span(name);
    trace::counter(name, 1);
    for (int i = 0; i < 3; ++i) {
      full(stream, {4}, 1);
      device.synchronize();
    }
  }
}

// Prints its own peak memory and the recorder's, in KiB.
void flood(Argument count) {
  for (long i = 0; i < std::stol(count) / 2; ++i) {
    const trace::Span outer("outer");
    const trace::Span inner("inner");
  }
  for (const pid_t process : {getpid(), getppid()}) {
    std::ifstream status("/proc/" + std::to_string(process) + "/status");
    for (std::string word; status >> word;) {
      if (word == "VmHWM:" && status >> word) std::puts(word.c_str());
    }
  }
}

void die(Argument how) {
  spans("before", 10);
  const trace::Span span("dying");
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(SIGINT, SIG_DFL);
  if (how == "abort") std::abort();
  if (how == "exit") std::exit(7);
  if (how == "kill") raise(SIGKILL);
  if (how == "interrupt") raise(SIGINT);
  // The recorder, which started this process, is to pass the signal on.
  if (how == "terminate-recorder") kill(getppid(), SIGTERM);
  while (true) pause();
}

void family(Argument) {
  const trace::Span span("parent");
  for (const bool replace : {false, true}) {
    const pid_t child = fork();
    if (child == 0) {
      if (replace) execl("/proc/self/exe", "prof_subject", "work", "npusim:0", nullptr);
      spans("forked", 3);
      _exit(0);
    }
    waitpid(child, nullptr, 0);
  }
}

void threads(Argument) {
  for (int round = 0; round < 10; ++round) {
    const std::jthread first(spans, "threaded", 100);
    const std::jthread second(spans, "threaded", 100);
  }
}

// Many threads come and go while no file can be opened, and one more when files open again.
void starved(Argument count) {
  spans("first", 1);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit none{0, files.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  for (int i = 0; i < std::stoi(count); ++i) std::thread(spans, "starved", 1).join();
  setrlimit(RLIMIT_NOFILE, &files);
  std::thread(spans, "later", 1).join();
}

void window(Argument) {
  await_recording(true);
  spans("inside", 1);
  await_recording(false);
  spans("after", 1);
}

// Records itself in the working directory, and ends as `how` says.
void record_region(Argument how, void (*meanwhile)()) {
  static std::optional<profiler::Recording> global;
  profiler::Recording local("region.pftrace");
  meanwhile();
  spans("recorded", 1000);
  if (how == "exit") std::exit(0);
  try {
    if (how == "catch") local.stop();
  } catch (const Error& error) {
    std::puts(error.what());
  }
  if (how == "global") global = std::move(local);
}

void limit_file_size(rlim_t bytes) {
  std::signal(SIGXFSZ, SIG_IGN);
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_FSIZE, &limit);
}

void region(Argument how) {
  record_region(how, [] {});
}

void region_on_full_disk(Argument how) {
  record_region(how, [] {
    spans("first", 1);
    limit_file_size(4096);
  });
}

void no_room_for_names(Argument) {
  spans("first", 1);
  limit_file_size(1);
  spans("new name", 1);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(Argument)> scenarios{
      {"work", work},
      {"names", names},
      {"flood", flood},
      {"die", die},
      {"family", family},
      {"threads", threads},
      {"starved", starved},
      {"window", window},
      {"nothing", [](Argument) {}},
      {"region", region},
      {"region_on_full_disk", region_on_full_disk},
      {"no_room_for_names", no_room_for_names}};
  scenarios.at(argc > 1 ? argv[1] : "")(argc > 2 ? argv[2] : "");
}
