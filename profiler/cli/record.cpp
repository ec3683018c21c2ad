#include "record.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <optional>

#include "rings/ring_format.hpp"
#include "tell.hpp"
#include "tenon/error.hpp"
#include "text.hpp"

namespace tenon::profiler {
namespace {

// The traced program. Signals that would end this process go to it instead, so that the trace is
// completed whatever it does about them.
class Child {
 public:
  Child() {
    sigemptyset(&watched_);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD})
      sigaddset(&watched_, signal);
    sigset_t blocked = watched_;
    // These two become failed writes.
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &blocked, &original_mask_);
    std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, the exit status would be lost
  }

  void start(std::vector<std::string> command) {
    std::vector<char*> arguments;
    for (std::string& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &original_mask_);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    const int error =
        posix_spawnp(&pid_, arguments[0], nullptr, &attributes, arguments.data(), environ);
    posix_spawnattr_destroy(&attributes);
    if (error != 0)
      throw Error(ErrorCode::not_found, "cannot run " + command[0] + ": " + std::strerror(error));
  }

  // Sleeps for at most `limit`, which is under a second. Returns whether the program has ended.
  bool wait(std::chrono::nanoseconds limit) {
    if (status_) return true;
    const timespec timeout{.tv_nsec = limit.count()};
    siginfo_t received{};
    // A terminal sends its signals to the program too.
    if (sigtimedwait(&watched_, &received, &timeout) > 0 && received.si_signo != SIGCHLD &&
        received.si_code != SI_KERNEL) {
      kill(pid_, received.si_signo);
    }
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) != pid_) return false;
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return true;
  }

  int wait_for_end() {
    while (!status_) wait(std::chrono::milliseconds(500));
    return *status_;
  }

  // None while it runs.
  std::optional<int> status() const { return status_; }

 private:
  sigset_t watched_{};
  sigset_t original_mask_{};
  pid_t pid_ = 0;
  std::optional<int> status_;
};

// Returns whether recording ever started.
bool drain_while_running(Recorder& recorder, Child& child, const RecordRequest& request) {
  const auto launched = std::chrono::steady_clock::now();
  bool started = request.delay == 0;
  while (!child.wait(recorder.drain() ? std::chrono::milliseconds(0) : Recorder::period)) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - launched;
    if (!started && elapsed.count() >= request.delay) {
      recorder.start();
      started = true;
    } else if (request.duration > 0 && elapsed.count() >= request.delay + request.duration) {
      break;
    }
  }
  return started;
}

std::string outcome(const Recorder& recorder, const RecordRequest& request, bool started,
                    const TraceWriter::Totals& totals) {
  const std::string& path = request.output;
  if (!started)
    return "the program ended before the --delay was over, so " + path + " holds no events";
  if (totals.kept + totals.dropped == 0) {
    if (recorder.joined())
      return "the program never used Tenon while it was recorded, so " + path + " holds no events";
    return "the program never used Tenon, so " + path +
           " holds no events. Check that it, or a process that it starts, loads libtenon and "
           "keeps " +
           detail::rings::folder_variable + " in its environment";
  }
  std::string text = "recorded " + counted(totals.kept, "event") + " (" +
                     bytes_text(static_cast<double>(recorder.bytes())) + ") in " + path;
  if (totals.dropped != 0)
    text +=
        ", and dropped " + count_text(totals.dropped) + (totals.capped ? " at the --max-size" : "");
  return text + "; `tenon-prof report` reads it";
}

}  // namespace

int record(const RecordRequest& request) {
  Child child;
  Recorder recorder(request.output, request.options);
  if (request.delay == 0) recorder.start();
  setenv(detail::rings::folder_variable, recorder.folder().c_str(), 1);
  child.start(request.command);
  try {
    const bool started = drain_while_running(recorder, child, request);
    const TraceWriter::Totals totals = recorder.finish(child.status());
    tell(outcome(recorder, request, started, totals));
  } catch (const std::exception& error) {
    // A full disk is no reason to lose the program's own work.
    recorder.stop();
    tell(error.what() + std::string("; the trace is cut off, and the program goes on"));
    return std::max(child.wait_for_end(), 1);
  }
  return child.wait_for_end();
}

}  // namespace tenon::profiler
