#include "graphs/native_run.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>

#include "operators/ops/launch.hpp"
#include "operators/transfer/bytes.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

// Null for an operand that is absent or empty.
const TensorState* elements_of(const Command::Operand& operand) {
  const TensorState* const tensor = Access::pointer(operand.tensor);
  return tensor != nullptr && tensor->count != 0 ? tensor : nullptr;
}

// A tenon_graph_description, and all that it points to.
class Description {
 public:
  Description(std::span<const Command> commands, const std::set<const Storage*>& local,
              tenon_buffer* status) {
    for (const Command& command : commands) {
      Node& node = nodes_.emplace_back();
      for (const Command::Operand& operand : command.operands) {
        node.values.push_back(value_of(operand, local));
      }
      node.raw = {.size = sizeof node.raw, .values = node.values.data()};
      command.kind == Command::Kind::copy ? describe_copy(command, node)
                                          : describe_launch(command, node, status);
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

  std::uint32_t value_of(const Command::Operand& operand, const std::set<const Storage*>& local) {
    const TensorState* const tensor = elements_of(operand);
    if (tensor == nullptr) return TENON_NO_VALUE;
    const Storage& storage = *tensor->storage;
    const auto [entry, is_new] = numbers_.emplace(&storage, values_.size());
    if (is_new) {
      values_.push_back(
          {.size = sizeof(tenon_graph_value),
           .role = local.contains(&storage) ? TENON_VALUE_TEMPORARY : TENON_VALUE_INPUT,
           .buffer = storage.buffer,
           .offset = storage.offset,
           .bytes = storage.bytes});
    }
    std::int32_t& role = values_[entry->second].role;
    if (operand.written && role == TENON_VALUE_INPUT) role = TENON_VALUE_OUTPUT;
    return entry->second;
  }

  static void describe_copy(const Command& command, Node& node) {
    node.copy =
        plain_copy(state_of(command.operands[0].tensor), state_of(command.operands[1].tensor));
    node.raw.copy = &node.copy;
  }

  static void describe_launch(const Command& command, Node& node, tenon_buffer* status) {
    std::array<const TensorState*, hal::max_operands + 1> tensors{};
    for (std::size_t i = 0; i < command.operands.size(); ++i) {
      tensors[i] = Access::pointer(command.operands[i].tensor);
    }
    const std::size_t count = command.operands.size() - (command.has_workspace ? 1 : 0);
    node.frame.emplace(Operands{tensors.data(), count}, command.scalars, tensors[count]);
    if (command.kernel->schema->checks_data) node.frame->launch.bad_data = status;
    node.raw.kernel = command.kernel->handle;
    node.raw.launch = &node.frame->launch;
  }

  std::deque<Node> nodes_;
  std::vector<const tenon_graph_command*> node_pointers_;
  std::map<const Storage*, std::uint32_t> numbers_;
  std::vector<tenon_graph_value> values_;
  std::vector<const tenon_graph_value*> value_pointers_;
};

}  // namespace

bool is_native(const Command& command) {
  if (command.kind == Command::Kind::launch) {
    return (command.kernel->flags & TENON_KERNEL_GRAPH_SAFE) != 0;
  }
  return command.kind == Command::Kind::copy && !command.operands[0].tensor.is_pinned() &&
         !command.operands[1].tensor.is_pinned();
}

std::unique_ptr<NativeRun> NativeRun::build(const Stream& stream, std::span<const Command> commands,
                                            const std::set<const Storage*>& temporaries,
                                            const std::set<const Storage*>& local,
                                            const Tensor& arena, bool& no_room) {
  std::unique_ptr<NativeRun> run(new NativeRun(owner_of(stream)));
  DeviceState& device = run->device_;
  Driver& driver = device.driver;
  run->arena_ = arena;
  run->list_uses(commands, temporaries);
  std::vector<hooks::Name> nodes;
  for (const Command& command : commands) {
    const Kernel* const kernel = command.kernel;
    nodes.push_back(kernel != nullptr ? kernel->trace_name : hooks::intern(command.name));
    if (kernel != nullptr && kernel->schema->checks_data) {
      run->data_checkers_.insert(kernel->schema->name);
    }
  }
  run->trace_name_ = hooks::intern("graph");
  run->trace_nodes_ = hooks::intern_nodes(nodes);

  Lock lock = device.lock(run->stream_);
  device.timeline.poll();  // graphs that were dropped may make room
  tenon_buffer* const status = device.with_room(lock, &run->stream_, [&] {
    return run->data_checkers_.empty()
               ? nullptr
               : run->stream_.bad_data.buffer(device.timeline, run->stream_);
  });

  const std::string action = concat("building a graph of ", commands.size(), " commands");
  tenon_graph* handle = nullptr;
  try {
    device.with_room(lock, nullptr, [&] {
      lock.unlock();
      const Description description(commands, local, status);
      const auto traced = hooks::compile(driver.trace, "graph", {.text = action});
      driver.check(driver.graph->build(driver.device, &description.raw, &handle), action);
    });
  } catch (const Error& error) {
    const bool full = error.code() == ErrorCode::out_of_memory || error.code() == ErrorCode::busy;
    if (!full && error.code() != ErrorCode::unsupported) throw;
    no_room |= full;
    log(full ? LogLevel::warning : LogLevel::info,
        concat(error.what(), "; they are queued one by one"));
    return nullptr;
  }

  lock.lock();
  run->on_close_ = device.on_close.insert(device.on_close.end(),
                                          [&driver, handle] { driver.graph->release(handle); });
  run->handle_ = handle;
  lock.unlock();
  return run;
}

void NativeRun::list_uses(std::span<const Command> commands,
                          const std::set<const Storage*>& temporaries) {
  if (arena_) uses_.push_back({&state_of(arena_), true});
  std::map<std::tuple<const Storage*, std::uint64_t, std::uint64_t>, std::size_t> place_of_view;
  for (const Command& command : commands) {
    for (const Command::Operand& operand : command.operands) {
      const TensorState* const tensor = elements_of(operand);
      if (tensor == nullptr || temporaries.contains(tensor->storage)) continue;
      const auto [entry, is_new] = place_of_view.emplace(
          std::tuple{tensor->storage, tensor->offset, tensor->hash()}, uses_.size());
      if (is_new) uses_.push_back({tensor, false});
      uses_[entry->second].written |= operand.written;
    }
  }
}

NativeRun::~NativeRun() {
  Driver& driver = device_.driver;
  if (handle_ == nullptr || driver.abandoned()) return;
  const Lock lock(device_.mutex);
  std::function<void()> release = std::move(*on_close_);
  device_.on_close.erase(on_close_);
  if (driver.closed()) return;
  Stamps pending;
  pending.of(stream_.slot).used = last_launch_;
  device_.timeline.release_after(std::move(pending), std::move(release));
}

void NativeRun::launch() {
  Lock lock = device_.lock(stream_);
  device_.with_room(lock, &stream_, [&] {
    order(device_, stream_, "graph", uses_);
    const hooks::Command traced(stream_.trace, hooks::CommandKind::graph, trace_name_,
                                static_cast<std::uint64_t>(trace_nodes_));
    device_.driver.check(
        device_.driver.graph->launch(stream_.handle, handle_, traced.correlation()),
        "launching a graph");
  });
  for (const std::string_view op : data_checkers_) stream_.bad_data.suspect(op);
  stamp(device_, stream_, uses_);
  last_launch_ = stream_.last;
}

}  // namespace tenon::detail
