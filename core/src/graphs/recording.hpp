// The commands of one capture, and the memory that they need.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "graphs/arena_plan.hpp"
#include "graphs/native_run.hpp"

namespace tenon::detail {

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

  // Takes the commands of a capture that has ended. `ports` are tensors, from `own_view`, through
  // which a cache passes values in and out; some may be empty handles. Takes no device memory.
  Recording(Stream stream, Recorder& recorder, std::vector<Tensor> ports = {});
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  const Stream& stream() const { return stream_; }
  const std::vector<Recorded>& commands() const { return commands_; }
  const std::vector<Tensor>& ports() const { return ports_; }
  // In the order of their first use.
  const std::vector<Value>& values() const { return values_; }
  const Value& value_of(const Storage& storage) const { return values_[numbers_.at(&storage)]; }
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

  // Throws, having queued nothing, unless each host step finds room.
  void try_room() const;
  // Queues the commands, once it is placed.
  void run();
  // Queues the chosen ones with no arena, as an eager run would. Throws as `try_room` does, for the
  // temporaries too.
  void run_unplaced(const std::vector<bool>& chosen);

  // Takes the program's functions from a later recording of the same commands.
  void take_functions(const Recording& later);

 private:
  // The commands from `begin` up to `end`: one native graph, or else queued one by one.
  struct Part {
    std::size_t begin;
    std::size_t end;
    std::unique_ptr<NativeRun> native;
  };

  Value& note_use(const Tensor& tensor, std::size_t command);
  void classify_values();
  std::size_t end_of_part(std::size_t begin) const;
  void forget_earlier_runs() const;
  void walk_unplaced(const std::vector<bool>& chosen,
                     const std::function<void(const Recorded&)>& visit);

  Stream stream_;
  std::uint32_t capture_;
  std::vector<Recorded> commands_;
  std::vector<Tensor> ports_;
  std::vector<Value> values_;
  std::unordered_map<const Storage*, std::size_t> numbers_;
  std::vector<Storage*> outputs_;
  std::vector<Storage*> filled_in_parts_;  // made inside, and not first written whole
  std::vector<const Recorded*> needing_room_;
  bool leaks_ = false;
  std::optional<ArenaPlan> plan_;  // for the temporaries, in order

  bool placed_ = false;
  bool no_room_ = false;  // the plugin could hold no more graphs
  std::uint64_t runs_without_room_ = 0;
  std::vector<Part> parts_;
};

}  // namespace tenon::detail
