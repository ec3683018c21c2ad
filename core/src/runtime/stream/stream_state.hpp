// What the core keeps for one stream. Unless it says otherwise, it is under the device's lock.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "runtime/bad_data/ledger.hpp"
#include "runtime/bad_data/records.hpp"
#include "runtime/stream/callback_queue.hpp"
#include "runtime/stream/stamps.hpp"
#include "support/trace/hooks.hpp"

namespace tenon::detail {

// For each slot, the latest tick known to come first.
using Clock = std::vector<Tick>;

// A plugin event that is not yet known to be done.
struct Mark {
  Tick tick;
  tenon_event* event;
  Clock follows;           // the stream's, when the event was recorded
  int holders = 0;         // while it has any, the event is not released
  bool held_back = false;  // it is lazy, and its stream has not been flushed since
};

// Something to give back to the plugin once the commands that use it have finished.
struct Release {
  Stamps stamps;
  std::function<void()> function;
};

struct StreamState {
  explicit StreamState(Slot own_slot) : slot(own_slot) {}

  // The stream's lock: see Turn. Only letting go of it does without the device's.
  std::atomic<std::uint32_t> turn = 0;
  std::uint32_t waiters = 0;
  std::uint32_t overtakings = 0;  // turns taken past the waiters
  std::thread::id holder;
  Tick lent_at = 0;           // the tick of the user's kernel that holds the turn, or 0
  bool event_wanted = false;  // the holder is to record one as it lets go

  const Slot slot;
  bool manual = false;
  bool hidden = false;             // the program has no handle to it, and cannot wait for it
  bool adopted = false;            // the program may queue work that the core does not see
  bool dropped = false;            // it has no handle, and ends when its work is done
  tenon_stream* handle = nullptr;  // null while the slot is free
  Tick began = 0;                  // earlier ticks of this slot belong to streams that have ended
  Tick last = 0;                   // its newest command or wait
  Tick done = 0;                   // how far the host knows it to have run
  // For a plugin that batches.
  Tick barrier = 0;  // its newest command that was not independent; 0 if the next cannot be either
  bool unflushed = false;

  hooks::StreamTrace trace;
  Clock follows;
  std::list<Mark> marks;                  // oldest first
  std::multimap<Tick, Release> releases;  // by the tick of this stream that each waits for
  CallbackQueue callbacks;
  std::string name;

  CheckRecords records;  // under the turn
  Ledger ledger;
};

}  // namespace tenon::detail
