#include "tool/supervisor.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "tool/device.hpp"
#include "tool/settings.hpp"

namespace tenon::conform {
namespace {

enum class Verdict : std::uint8_t { running, passed, failed, not_offered };

// From the child to the supervisor. It is short enough for a pipe to carry it whole.
struct Message {
  Verdict verdict;
  char check[127];
  char reason[256];
  Coverage coverage;
};
static_assert(sizeof(Message) <= PIPE_BUF);

struct Result {
  std::string check;
  Verdict verdict;
  std::string reason;
  Coverage coverage;
};

const bool on_terminal = isatty(STDERR_FILENO) != 0;

void show_progress(const std::string& text) {
  if (on_terminal) std::fprintf(stderr, "\r\033[K%s", text.c_str());
}

void show_failure(const std::string& check, const std::string& text) {
  show_progress("");
  std::printf("FAILED %s\n%s\n\n", check.c_str(), text.c_str());
  std::fflush(stdout);
}

class Reporter : public testing::EmptyTestEventListener {
 public:
  explicit Reporter(int pipe) : pipe_(pipe) {}

  void OnTestStart(const testing::TestInfo& test) override {
    check_ = std::string(test.test_suite_name()) + "." + test.name();
    reason_.clear();
    send(Verdict::running);
  }

  void OnTestPartResult(const testing::TestPartResult& part) override {
    std::string text = part.message();
    if (text.starts_with("Failed\n")) text.erase(0, text.find('\n') + 1);
    if (part.failed()) show_failure(check_, text);
    if (part.skipped()) reason_ = text;
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    const testing::TestResult& result = *test.result();
    if (settings.verbose) {
      show_progress("");
      std::fprintf(stderr, "%s took %lld ms\n", check_.c_str(),
                   static_cast<long long>(result.elapsed_time()));
    }
    if (result.Failed()) return send(Verdict::failed);
    send(result.Skipped() ? Verdict::not_offered : Verdict::passed);
  }

 private:
  void send(Verdict verdict) const {
    Message message{.verdict = verdict};
    check_.copy(message.check, sizeof message.check - 1);
    reason_.copy(message.reason, sizeof message.reason - 1);
    message.coverage = take_coverage();
    if (write(pipe_, &message, sizeof message) != sizeof message) std::_Exit(1);
  }

  int pipe_;
  std::string check_;
  std::string reason_;
};

constexpr int cannot_start = 3;  // the child's exit status, after it has said why

[[noreturn]] void run_child(int pipe, const std::vector<Result>& done) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::string filter = GTEST_FLAG_GET(filter);
  if (filter.find('-') == std::string::npos) filter += '-';
  if (settings.runtime_only) filter += ":Operator.*";
  for (const Result& result : done) filter += ":" + result.check;
  GTEST_FLAG_SET(filter, filter);
  try {
    const std::string subject = load_plugin();
    if (done.empty()) std::printf("Checking %s\n\n", subject.c_str());
    std::fflush(stdout);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tenon-conform: %s\n", error.what());
    std::_Exit(cannot_start);
  }
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new Reporter(pipe));
  // The verdicts went through the pipe; the status is left to tell of trouble at exit.
  [[maybe_unused]] const int any_failed = RUN_ALL_TESTS();
  std::exit(0);
}

// Collects verdicts until the child closes the pipe. Returns false if it falls silent instead.
bool listen(int pipe, std::vector<Result>& results) {
  pollfd watched{.fd = pipe, .events = POLLIN};
  for (Message message{};;) {
    const int ready = poll(&watched, 1, static_cast<int>(settings.timeout_seconds * 1000));
    if (ready == 0) return false;
    if (ready < 0) continue;
    if (read(pipe, &message, sizeof message) != sizeof message) return true;
    if (message.verdict == Verdict::running) {
      results.emplace_back();
      show_progress("check " + std::to_string(results.size()) + ": " + message.check);
    }
    results.back() = {message.check, message.verdict, message.reason, message.coverage};
  }
}

// Runs one child to its end. Returns whether checks may be left for another.
bool run_until_crash(std::vector<Result>& results) {
  int ends[2];
  std::fflush(stdout);
  const pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) throw std::runtime_error(std::string("cannot fork: ") + std::strerror(errno));
  if (child == 0) run_child(ends[1], results);
  close(ends[1]);
  const std::size_t before = results.size();
  const bool hung = !listen(ends[0], results);
  close(ends[0]);
  if (hung) kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);

  const bool in_check = !results.empty() && results.back().verdict == Verdict::running;
  if (!in_check && status == 0) return false;
  if (!in_check) results.push_back({results.size() == before ? "Process.starts" : "Process.exits"});
  Result& last = results.back();
  last.verdict = Verdict::failed;
  if (hung) {
    last.reason = "hung: no answer in " + std::to_string(settings.timeout_seconds) + " s";
  } else if (WIFSIGNALED(status)) {
    last.reason = std::string("crashed: ") + strsignal(WTERMSIG(status));
  } else if (!in_check && WEXITSTATUS(status) == cannot_start) {
    last.reason = "the plugin or its device cannot be used";
  } else {
    last.reason = "the process exited with status " + std::to_string(WEXITSTATUS(status));
  }
  show_failure(last.check, last.reason);
  return in_check;
}

std::string group_of(const Result& result) {
  return result.check.substr(0, result.check.find('.'));
}

// Prints a line for each group and reason, since a missing table is the reason for many checks.
void print_not_offered(const std::vector<Result>& results) {
  const auto alike = [](const Result& a, const Result& b) {
    return a.verdict == b.verdict && a.reason == b.reason && group_of(a) == group_of(b);
  };
  bool any = false;
  for (auto result = results.begin(); result != results.end(); ++result) {
    const auto like_this = [&](const Result& other) { return alike(*result, other); };
    if (result->verdict != Verdict::not_offered) continue;
    if (std::any_of(results.begin(), result, like_this)) continue;
    const auto count = std::count_if(result, results.end(), like_this);
    const std::string what =
        count == 1 ? result->check : group_of(*result) + ", " + std::to_string(count) + " checks";
    std::printf("%s  %s: %s\n", any ? "" : "Not offered:\n", what.c_str(), result->reason.c_str());
    any = true;
  }
  if (any) std::printf("\n");
}

// Returns the number of failures.
int print_table(const std::vector<Result>& results) {
  const auto print_row = [&](const std::string& group, bool total) {
    int counts[4]{};
    for (const Result& result : results) {
      if (total || group_of(result) == group) ++counts[static_cast<int>(result.verdict)];
    }
    std::printf("%-14s %6d %7d %12d\n", group.c_str(), counts[1], counts[2], counts[3]);
    return counts[2];
  };
  std::printf("%-14s %6s %7s %12s\n", "", "passed", "failed", "not offered");
  std::string group;
  for (const Result& result : results) {
    if (group_of(result) != group) print_row(group = group_of(result), false);
  }
  const int failures = print_row("Total", true);
  if (failures > 0) std::printf("\nFailed:\n");
  for (const Result& result : results) {
    if (result.verdict != Verdict::failed) continue;
    std::printf("  %s%s%s\n", result.check.c_str(), result.reason.empty() ? "" : ": ",
                result.reason.c_str());
  }
  return failures;
}

}  // namespace

int supervise() {
  std::vector<Result> results;
  while (run_until_crash(results)) {
  }
  show_progress("");
  if (results.empty()) {
    std::fprintf(stderr, "tenon-conform: the filter selects no check; try --list\n");
    return 2;
  }
  print_not_offered(results);
  std::vector<Coverage> coverages;
  for (const Result& result : results) coverages.push_back(result.coverage);
  print_coverage(coverages);
  return print_table(results) == 0 ? 0 : 1;
}

}  // namespace tenon::conform
