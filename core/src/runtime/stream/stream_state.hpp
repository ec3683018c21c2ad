// What the core keeps for one stream. All of it is under the device's mutex.
#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "runtime/stream/bad_data.hpp"
#include "runtime/stream/stamps.hpp"
#include "support/trace/hooks.hpp"

namespace tenon::detail {

class Recorder;

// For each slot, the latest tick known to come first.
using Clock = std::vector<Tick>;

// A plugin event that is not yet known to be done.
struct Mark {
  Tick tick;
  tenon_event* event;
  Clock follows;    // the stream's, when the event was recorded
  int holders = 0;  // while it has any, the event is not released
};

struct Callback {
  Tick tick;
  std::function<void(std::exception_ptr)> function;
};

struct StreamState {
  explicit StreamState(Slot own_slot) : slot(own_slot) {}

  const Slot slot;
  bool manual = false;
  bool hidden = false;             // the program has no handle to it, and cannot wait for it
  bool adopted = false;            // the program may queue work that the core does not see
  bool dropped = false;            // it has no handle, and ends when its work is done
  tenon_stream* handle = nullptr;  // null while the slot is free
  Tick began = 0;                  // earlier ticks of this slot belong to streams that have ended
  Tick last = 0;                   // its newest command or wait
  Tick done = 0;                   // how far the host knows it to have run

  // The thread inside Stream::submit, which has the stream to itself.
  std::thread::id claimant;
  // For each thread that is capturing the stream, what takes its commands.
  std::map<std::thread::id, Recorder*> recorders;

  hooks::StreamTrace trace;
  Clock follows;
  std::list<Mark> marks;  // oldest first
  BadData bad_data;
  std::deque<Callback> callbacks;  // the front one may be running
  std::uint64_t callbacks_finished = 0;
  std::string name;
};

}  // namespace tenon::detail
