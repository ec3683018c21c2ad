// Following bad data from the kernel that met it to whoever takes the values. Under the device's
// lock.
//
// Each allocation has a taint, which a command passes from what it reads to what it writes. Taking
// tainted values throws. So that a program can go on after it has caught that, a copy leaves
// behind the findings that its own stream has thrown, and any other command those that any has.
#pragma once

#include "runtime/stream/timeline.hpp"
#include "runtime/submit/command.hpp"

namespace tenon::detail {

class Tracking {
 public:
  explicit Tracking(Timeline& timeline) : timeline_(timeline) {}

  // For a command that has just been given the stream's newest tick.
  void pass_on(StreamState& stream, const Command& command) {
    if (maybe_tainted_ || !command.checks.empty()) [[unlikely]] {
      pass_on_slowly(stream, command);
    }
  }

  // For a command that has failed, and so has left the old values in place.
  void take_back(StreamState& stream, const Command& command) const;

  // What its finished checks have found.
  Findings findings_in(const Taint& taint) const;
  // A taint for findings that another device has made.
  Taint adopt(StreamState& stream, const Findings& findings);
  // For memory that the host is about to write.
  void forgive(Taint& taint) const;

  // All that the stream's commands have checked or read so far.
  Taint met_by(StreamState& stream) const;
  // What a wait for the stream with that taint has yet to throw.
  Findings news_for(StreamId stream, const Taint& taint) const;
  // What a callback that is queued now answers for: the commands since the one before it.
  Taint for_callback(StreamState& stream) const;

  // What no wait or read has thrown, on the whole device.
  Findings unthrown() const;
  // A line for the log about what no one at all has been given; empty if there is none.
  std::string untold() const;

 private:
  void pass_on_slowly(StreamState& stream, const Command& command);
  void pass_on(StreamState& stream, const Step& step, const CheckSite* check);
  template <typename Matters>
  void trim(Taint& taint, const Matters& matters) const;
  void trim_news(const StreamState& stream, Taint& taint) const;
  template <typename Wanted>
  Findings find_all(const Wanted& wanted) const;

  Timeline& timeline_;
  bool maybe_tainted_ = false;  // until the first check, no command has anything to pass on
  Taint passing_;
  mutable Taint trimmed_;
};

}  // namespace tenon::detail
