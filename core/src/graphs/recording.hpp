// The commands of one capture, and the memory that they need.
#pragma once

#include <bit>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "graphs/arena_plan.hpp"
#include "graphs/native_run.hpp"
#include "graphs/placeholders.hpp"
#include "operators/tensor/room.hpp"

namespace tenon::detail {

// For costly attempts that may be in vain: true at each power of two, and at every 64th.
constexpr bool is_time_to_try(std::uint64_t count) {
  return std::has_single_bit(count) || (count != 0 && count % 64 == 0);
}

inline bool can_allocate(const tenon_device_info& info, std::uint64_t bytes) {
  return info.max_allocation_bytes == 0 || bytes + info.tail_padding <= info.max_allocation_bytes;
}

// One thread uses it at a time.
class Recording {
 public:
  // A storage that the commands or the ports use.
  struct Value {
    Storage* storage;
    bool made_inside;
    std::size_t first;        // of the commands that use it
    std::size_t last;         // past all of them for a port's
    std::uint32_t views = 0;  // that this recording holds
    bool temporary = false;
    bool kept = false;  // made inside, and held by the program
  };

  // All that a comparison reads of an operand or a port. They lie in one array, since a step of a
  // large model leaves nothing in the processor's caches.
  struct Outline {
    std::uint64_t hash = 0;  // 0 if it is absent
    std::uint64_t offset = 0;
    const Storage* outside = nullptr;  // unless it was made inside
    const DeviceState* device = nullptr;
    std::uint64_t bytes = 0;  // of the storage
    std::uint32_t value = 0;
    bool written = false;
  };

  // The work of the host steps that were recorded without theirs, by the command's index.
  using Functions = std::map<std::size_t, Recorded::Step>;

  // Takes the commands of a capture that has ended. `ports` are tensors, from `own_view`, through
  // which a cache passes values in and out; some may be empty handles. Takes no device memory.
  Recording(Stream stream, std::uint32_t capture, std::vector<Recorded> commands,
            std::vector<Tensor> ports = {}, std::span<const Tensor> placeholders = {});
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  const Stream& stream() const { return stream_; }
  const std::vector<Recorded>& commands() const { return commands_; }
  const std::vector<Tensor>& ports() const { return ports_; }
  Placeholders& placeholders() { return placeholders_; }
  // In the order of their first use.
  const std::vector<Value>& values() const { return values_; }
  // Of each command's operands, and then of the ports.
  const std::vector<Outline>& outlines() const { return outlines_; }
  std::size_t number_of(const Storage& storage) const { return numbers_.at(&storage); }
  const Value& value_of(const Storage& storage) const { return values_[number_of(storage)]; }
  // Whether the program has kept a tensor that was made inside.
  bool leaks() const { return leaks_; }

  const ArenaPlan& plan();
  std::uint64_t output_bytes() const;
  // Gives each output memory of its own.
  void allocate_outputs();
  void free_outputs();

  // False also when it is time to ask again for a native graph that the plugin had no room for.
  bool placed() const;
  // Puts the temporaries into `arena`, which has at least `plan().bytes`, and builds native graphs.
  void place(const Tensor& arena);
  // Lets go of the arena and of the native graphs, which name places in it.
  void displace();

  // Queues the commands, once it is placed. It first holds the memory that its host steps need, and
  // sets `begun` when it has that, before anything is queued.
  void run(const Functions& functions, bool& begun);
  // The same for the chosen commands of one that is not placed, with memory of its own in place of
  // the arena.
  void run_alone(const std::vector<bool>& chosen, const Functions& functions, bool& begun);

 private:
  // The commands from `begin` up to `end`: one native graph, or else queued one by one.
  struct Part {
    std::size_t begin;
    std::size_t end;
    std::unique_ptr<NativeRun> native;
  };

  void note_use(const Tensor& tensor, std::size_t command, bool written);
  void classify_values();
  bool goes_to_plugin(std::size_t index) const;
  std::size_t end_of_part(std::size_t begin) const;
  void forget_earlier_runs() const;
  void place_alone(const std::vector<bool>& chosen);
  void queue(std::size_t index, const Functions& functions, Room& room) const;

  Stream stream_;
  std::uint32_t capture_;
  std::vector<Recorded> commands_;
  std::vector<Tensor> ports_;
  Placeholders placeholders_;
  std::vector<Value> values_;
  std::vector<Outline> outlines_;
  std::unordered_map<const Storage*, std::size_t> numbers_;
  std::vector<Storage*> outputs_;
  std::vector<Storage*> filled_in_parts_;  // made inside, and not first written whole
  std::vector<const Recorded*> needing_room_;
  std::size_t function_count_ = 0;  // that each run must be given
  bool leaks_ = false;
  std::optional<ArenaPlan> plan_;  // for the temporaries, in order

  bool placed_ = false;
  bool awaits_loan_ = false;  // it was placed while its placeholders had no memory, or had moved
  bool no_room_ = false;      // the plugin could hold no more graphs
  std::uint64_t runs_without_room_ = 0;
  std::vector<Part> parts_;
};

}  // namespace tenon::detail
