// A kernel, a copy, a user's kernel or a graph's launch: its name, what it reads and writes, and
// how it is issued. It is a view that allocates nothing; only a capture copies it.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "driver/driver.hpp"
#include "runtime/bad_data/check_site.hpp"
#include "runtime/memory/allocation.hpp"

namespace tenon::detail {

class Recorder;

// An operand that has bytes, and belongs to the stream's device.
struct Use {
  Allocation* memory;
  bool reads;
  bool writes;
  bool whole;  // the operand covers all of the allocation
};

// One of the launches or copies that a graph is made of.
struct Step {
  std::span<const Use> uses;
  bool copies;
  bool checks;  // it has the next of the command's checks
};

// What `submit` gives a command for one call of the plugin.
struct Issue {
  Driver& driver;
  tenon_stream* stream;
  std::uint64_t correlation;
  std::uint64_t flags;     // TENON_COMMAND_*
  std::int64_t call;       // counts up to `Command::calls`
  tenon_buffer* bad_data;  // with a record for each check, from `bad_data_offset` on
  std::uint64_t bad_data_offset;
};

class Command {
 public:
  // Called during the stream's turn, without the device's lock.
  virtual tenon_status issue(const Issue& issue) const = 0;
  // Gives a capture what it needs to submit the same again.
  virtual void record(Recorder& recorder) const = 0;
  // For a recording. Called under the device's lock, with the stream's last tick.
  virtual hooks::Work describe(Tick /*newest*/) const { return {}; }
  // For TENON_CHECK.
  virtual std::vector<Footprint> footprints() const = 0;

  std::string_view name;  // of the program's call
  hooks::CommandKind kind = hooks::CommandKind::kernel;
  hooks::Name trace_name{};
  bool copies = false;  // it only moves or casts values
  bool marked = false;  // an event follows it, so that no consumer waits for the commands after it
  std::uint64_t trace_detail = 0;
  std::int64_t calls = 1;
  std::span<const Use> uses;
  Stamps* object = nullptr;  // of the plugin's kernel or graph
  std::span<const CheckSite> checks;
  std::span<const Step> steps;  // of a graph, whose checks have the first records

 protected:
  Command() = default;
  Command(const Command&) = default;
  Command& operator=(const Command&) = default;
  ~Command() = default;
};

}  // namespace tenon::detail
