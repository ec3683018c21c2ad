// The commands of one capture, and the memory that they need.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "graphs/arena_plan.hpp"
#include "graphs/native_run.hpp"

namespace tenon::detail {

// One thread uses it at a time.
class Recording final : private Recorder {
 public:
  // Records what `body` queues, and plans the temporaries. Takes no device memory.
  Recording(Stream stream, const std::function<void()>& body);

  const Stream& stream() const { return stream_; }
  const ArenaPlan& plan() const { return plan_; }
  std::uint64_t output_bytes() const;

  // Gives each output memory of its own.
  void allocate_outputs();

  bool placed() const { return placed_; }
  // Puts the temporaries into `arena`, which has at least `plan().bytes`, and builds native graphs.
  void place(const Tensor& arena);
  // Lets go of the arena and of the native graphs, which name places in it.
  void displace();

  // Queues the commands, once it is placed.
  void run();

 private:
  // The commands from `begin` up to `end`: one native graph, or else queued one by one.
  struct Part {
    std::size_t begin;
    std::size_t end;
    std::unique_ptr<NativeRun> native;
  };

  void record(Command command) override { commands_.push_back(std::move(command)); }
  void classify_storages();
  std::unique_ptr<NativeRun> build(std::size_t begin, std::size_t end, const Tensor& arena);

  Stream stream_;
  Tensor no_memory_;  // what displaced temporaries are bound to
  std::vector<Command> commands_;
  std::vector<Storage*> outputs_;
  std::vector<Storage*> temporaries_;
  std::vector<Lifetime> lifetimes_;  // of the temporaries
  ArenaPlan plan_;
  hooks::Name trace_name_;

  bool placed_ = false;
  bool no_room_ = false;  // the plugin could hold no more graphs
  std::vector<Part> parts_;
};

}  // namespace tenon::detail
