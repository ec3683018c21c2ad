// Signalling a training program while it takes steps.
#pragma once

#include "support/support.hpp"

namespace tenon::testing {

// Runs `command`, and sends it `signal`, such as "INT", once it has printed its first loss. What it
// prints on stdout is not kept.
inline Outcome run_and_signal(const std::string& signal, const std::vector<std::string>& command) {
  constexpr const char* script = R"(
    pipe=$1 signal=$2 && shift 2 && mkfifo "$pipe" || exit
    while read -r word rest; do
      [ "$word" = step ] && kill -s "$signal" $$ && cat >/dev/null
    done <"$pipe" &
    exec env --default-signal=INT "$@" >"$pipe")";
  const TempDir dir;
  std::vector<std::string> words{"sh", "-c", script, "sh", dir / "pipe", signal};
  words.insert(words.end(), command.begin(), command.end());
  return run(words);
}

// Runs `second` once `first` has printed its first loss, and then kills `first`.
inline Outcome run_beside(const std::vector<std::string>& first,
                          const std::vector<std::string>& second) {
  constexpr const char* script = R"(
    pipe=$1 count=$2 && shift 2 && mkfifo "$pipe" || exit
    "${@:1:count}" >"$pipe" &
    exec 3<"$pipe"
    while read -r word rest <&3 && [ "$word" != step ]; do :; done
    kill -s STOP $! || exit 99
    "${@:count+1}"
    status=$?
    kill -s KILL $! && wait $! 2>/dev/null
    exit $status)";
  const TempDir dir;
  std::vector<std::string> words{"bash", "-c",         script,
                                 "bash", dir / "pipe", std::to_string(first.size())};
  words.insert(words.end(), first.begin(), first.end());
  words.insert(words.end(), second.begin(), second.end());
  return run(words);
}

}  // namespace tenon::testing
