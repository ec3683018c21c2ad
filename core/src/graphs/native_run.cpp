#include "graphs/native_run.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>

#include "operators/commands/description.hpp"
#include "operators/transfer/bytes.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/submit/submit.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

// Null for an operand that is absent or empty.
const TensorState* elements_of(const Recorded::Operand& operand) {
  const TensorState* const tensor = Access::pointer(operand.tensor);
  return tensor != nullptr && tensor->count != 0 ? tensor : nullptr;
}

// Tells which of a graph's commands need no barrier. Temporaries share memory, so it goes by bytes.
class Independence {
 public:
  std::uint64_t flags_of_next(const Recorded& command) {
    constexpr std::size_t most_ranges = 128;
    const std::size_t earlier = since_barrier_.size();
    bool independent = earlier != 0 && earlier < most_ranges;
    bool adopted = false;
    for (const Recorded::Operand& operand : command.operands) {
      const TensorState* const tensor = elements_of(operand);
      if (tensor == nullptr) continue;
      const std::uint64_t begin = tensor->storage->offset + tensor->offset;
      const Range own{tensor->storage->buffer, begin, begin + tensor->span_bytes(),
                      operand.written};
      adopted |= tensor->storage->adopted;
      for (const Range& other : std::span(since_barrier_).first(earlier)) {
        independent &= own.buffer != other.buffer || !(own.written || other.written) ||
                       own.end <= other.begin || other.end <= own.begin;
      }
      since_barrier_.push_back(own);
    }
    if (independent && !adopted) return TENON_COMMAND_INDEPENDENT;
    // Adopted memory may be the same as any other.
    since_barrier_.erase(since_barrier_.begin(),
                         adopted ? since_barrier_.end() : since_barrier_.begin() + earlier);
    return 0;
  }

 private:
  struct Range {
    tenon_buffer* buffer;
    std::uint64_t begin, end;
    bool written;
  };
  std::vector<Range> since_barrier_;
};

// A tenon_graph_description, and all that it points to.
class Description {
 public:
  Description(std::span<const Recorded> commands, const NativeRun::Roles& roles,
              tenon_buffer* status, bool batches) {
    Independence independence;
    for (const Recorded& command : commands) {
      Node& node = nodes_.emplace_back();
      for (const Recorded::Operand& operand : command.operands) {
        node.values.push_back(value_of(operand, roles));
      }
      node.raw = {.size = sizeof node.raw, .values = node.values.data()};
      command.kind == Recorded::Kind::copy ? describe_copy(command, node)
                                           : describe_launch(command, node, status);
      if (batches) {
        (node.frame ? node.frame->launch.flags : node.copy.flags) =
            independence.flags_of_next(command);
      }
      node_pointers_.push_back(&node.raw);
    }
    for (const tenon_graph_value& value : values_) value_pointers_.push_back(&value);
    raw = {.size = sizeof raw,
           .command_count = static_cast<std::uint32_t>(nodes_.size()),
           .value_count = static_cast<std::uint32_t>(values_.size()),
           .commands = node_pointers_.data(),
           .values = value_pointers_.data()};
  }

  tenon_graph_description raw{};

 private:
  struct Node {
    tenon_graph_command raw{};
    std::vector<std::uint32_t> values;
    std::optional<LaunchFrame> frame;
    tenon_copy copy{};
  };

  std::uint32_t value_of(const Recorded::Operand& operand, const NativeRun::Roles& roles) {
    const TensorState* const tensor = elements_of(operand);
    if (tensor == nullptr) return TENON_NO_VALUE;
    const Storage& storage = *tensor->storage;
    const auto [entry, is_new] = numbers_.emplace(&storage, values_.size());
    if (is_new) {
      values_.push_back({.size = sizeof(tenon_graph_value),
                         .role = roles(storage) == NativeRun::Role::local ? TENON_VALUE_TEMPORARY
                                                                          : TENON_VALUE_INPUT,
                         .buffer = storage.buffer,
                         .offset = storage.offset,
                         .bytes = storage.bytes});
    }
    std::int32_t& role = values_[entry->second].role;
    if (operand.written && role == TENON_VALUE_INPUT) role = TENON_VALUE_OUTPUT;
    return entry->second;
  }

  static void describe_copy(const Recorded& command, Node& node) {
    node.copy =
        plain_copy(state_of(command.operands[0].tensor), state_of(command.operands[1].tensor));
    node.raw.copy = &node.copy;
  }

  void describe_launch(const Recorded& command, Node& node, tenon_buffer* status) {
    std::array<const TensorState*, hal::max_operands + 1> tensors{};
    for (std::size_t i = 0; i < command.operands.size(); ++i) {
      tensors[i] = Access::pointer(command.operands[i].tensor);
    }
    const std::size_t count = command.operands.size() - (command.has_workspace ? 1 : 0);
    node.frame.emplace(Operands{tensors.data(), count}, command.scalars, tensors[count]);
    if (command.check) {
      node.frame->launch.bad_data = status;
      node.frame->launch.bad_data_offset = check_count_++ * sizeof(tenon_bad_data);
    }
    node.raw.kernel = command.kernel->handle;
    node.raw.launch = &node.frame->launch;
  }

  std::size_t check_count_ = 0;
  std::deque<Node> nodes_;
  std::vector<const tenon_graph_command*> node_pointers_;
  std::map<const Storage*, std::uint32_t> numbers_;
  std::vector<tenon_graph_value> values_;
  std::vector<const tenon_graph_value*> value_pointers_;
};

}  // namespace

bool is_native(const Recorded& command) {
  if (command.kind == Recorded::Kind::launch) {
    return (command.kernel->flags & TENON_KERNEL_GRAPH_SAFE) != 0;
  }
  return command.kind == Recorded::Kind::copy && !command.operands[0].tensor.is_pinned() &&
         !command.operands[1].tensor.is_pinned();
}

NativeRun::NativeRun(std::span<const Recorded> commands, const Roles& roles, const Tensor& arena)
    : commands_(commands) {
  std::map<std::tuple<const Storage*, std::uint64_t, std::uint64_t>, std::size_t> place_of_view;
  std::vector<std::size_t> first_uses;
  for (const Recorded& command : commands) {
    if (command.check) checks_.push_back(*command.check);
    first_uses.push_back(step_uses_.size());
    for (const Recorded::Operand& operand : command.operands) {
      const TensorState* tensor = elements_of(operand);
      if (tensor == nullptr) continue;
      step_uses_.push_back(use_of(*tensor, operand.read, operand.written));
      // The arena stands for all its temporaries, and counts as written.
      const bool in_arena = roles(*tensor->storage) != Role::lasting;
      if (in_arena) tensor = &state_of(arena_ = arena);
      const auto [entry, is_new] = place_of_view.emplace(
          std::tuple{tensor->storage, tensor->offset, tensor->hash()}, uses_.size());
      if (is_new) {
        views_.push_back(tensor);
        uses_.push_back(use_of(*tensor, true, false));
      }
      uses_[entry->second].writes |= operand.written || in_arena;
    }
  }
  first_uses.push_back(step_uses_.size());
  for (std::size_t i = 0; i < commands.size(); ++i) {
    steps_.push_back(
        {std::span(step_uses_).subspan(first_uses[i], first_uses[i + 1] - first_uses[i]),
         !commands[i].kernel || commands[i].kernel->copies, commands[i].check.has_value()});
  }
  name = "graph";
  kind = hooks::CommandKind::graph;
  trace_name = hooks::intern(name);
  uses = uses_;
  checks = checks_;
  steps = steps_;
}

std::unique_ptr<NativeRun> NativeRun::build(const Stream& stream,
                                            std::span<const Recorded> commands, const Roles& roles,
                                            const Tensor& arena, std::string& no_room) {
  std::unique_ptr<NativeRun> run(new NativeRun(commands, roles, arena));
  DeviceState& device = *owner_of(stream).device;
  Driver& driver = device.driver;
  {
    const Lock lock = device.lock();
    device.timeline.poll();  // graphs that were dropped may make room
  }
  const Description description(commands, roles,
                                run->checks.empty() ? nullptr : bad_data_buffer(owner_of(stream)),
                                driver.batches);
  const std::string action = concat("building a graph of ", commands.size(), " commands");
  try {
    with_room(device, [&] {
      const auto traced = hooks::compile(driver.trace, "graph", {.text = action});
      driver.check(driver.graph->build(driver.device, &description.raw, &run->handle_), action);
    });
  } catch (const Error& error) {
    if (error.code() == ErrorCode::out_of_memory || error.code() == ErrorCode::busy) {
      no_room = error.what();
    } else if (error.code() == ErrorCode::unsupported) {
      log(LogLevel::info, concat(error.what(), "; they are queued one by one"));
    } else {
      throw;
    }
    return nullptr;
  }
  // The plugin's graph keeps its kernels until it has been released.
  std::vector<std::shared_ptr<Kernel>> kernels;
  for (const Recorded& command : commands) kernels.push_back(command.kernel);
  run->graph_.emplace(device, [&driver, handle = run->handle_, kernels = std::move(kernels)] {
    driver.graph->release(handle);
  });
  run->object = &run->graph_->stamps;
  return run;
}

tenon_status NativeRun::issue(const Issue& issue) const {
  return issue.driver.graph->launch(issue.stream, handle_, issue.correlation);
}

hooks::Work NativeRun::describe(Tick) const {
  if (nodes_ == hooks::Name{}) nodes_ = describe_nodes(commands_);
  return {.description = nodes_};
}

void NativeRun::record(Recorder&) const {
  fail(ErrorCode::invalid_state, "a graph cannot be replayed on a stream that is being captured");
}

std::vector<Footprint> NativeRun::footprints() const {
  std::vector<Footprint> all;
  for (std::size_t i = 0; i < views_.size(); ++i)
    all.push_back(footprint_of(*views_[i], uses_[i].writes));
  return all;
}

}  // namespace tenon::detail
