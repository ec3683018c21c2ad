#include "graphs/function_call.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "graphs/graph_state.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/stream/host_access.hpp"
#include "tenon/transfer.hpp"

namespace tenon::detail {
namespace {

void add_to_signature(std::vector<std::int64_t>& key, const Tensor& handle, bool by_identity) {
  if (!handle) return key.push_back(0);
  const TensorState& tensor = state_of(handle);
  key.insert(key.end(), {static_cast<std::int64_t>(tensor.dtype), std::ssize(tensor.shape)});
  key.insert(key.end(), tensor.shape.begin(), tensor.shape.end());
  key.insert(key.end(), tensor.strides.begin(), tensor.strides.end());
  if (!by_identity) return;
  key.insert(key.end(), {reinterpret_cast<std::intptr_t>(tensor.storage),
                         static_cast<std::int64_t>(tensor.offset)});
}

// Dense device memory with the argument's order of axes, so that a transposed one stays so.
Tensor place_for(const Stream& stream, const Tensor& argument) {
  const TensorState& like = state_of(argument);
  Tensor memory = empty(stream, like.shape, like.dtype);
  state_of(memory).storage->stands_in = true;
  if (argument.is_contiguous() || like.repeats()) return memory;
  std::vector<std::size_t> axes(like.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](std::size_t axis) { return like.strides[axis]; });
  Shape strides = like.strides;
  std::int64_t stride = 1;
  for (const std::size_t axis : axes) {
    strides[axis] = stride;
    stride *= like.shape[axis];
  }
  return make_view(state_of(memory), like.dtype, like.shape, strides, 0);
}

[[noreturn]] void refuse_written(std::size_t argument) {
  refuse(
      "the function of a GraphCache writes argument ", argument,
      " in place, but is given a copy of it. Pass it as a bound tensor to change it, or clone it "
      "inside the function to use it as scratch");
}

}  // namespace

std::vector<std::int64_t> FunctionCall::signature() const {
  std::vector<std::int64_t> key{std::ssize(arguments)};
  for (const Tensor& tensor : arguments) add_to_signature(key, tensor, false);
  for (const Tensor& tensor : bound) add_to_signature(key, tensor, true);
  return key;
}

Tensors FunctionCall::run_eagerly() const {
  Tensors inputs = arguments;
  std::vector<std::pair<std::size_t, Tick>> copies;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || (!inputs[i].is_pinned() && inputs[i].device() == stream.device())) continue;
    inputs[i] = place_for(stream, arguments[i]);
    copy(stream, arguments[i], inputs[i]);
    copies.emplace_back(i, last_write(stream, *state_of(inputs[i]).storage));
  }
  inputs.insert(inputs.end(), bound.begin(), bound.end());
  Tensors results = function(inputs);
  for (const auto& [i, filled] : copies) {
    if (last_write(stream, *state_of(inputs[i]).storage) > filled) refuse_written(i);
  }
  for (Tensor& result : results) {
    if (result) result = clone(stream, result);
  }
  return results;
}

std::shared_ptr<Comparison> FunctionCall::compare_with(
    std::shared_ptr<const Recording> earlier) const {
  Tensors ports;
  const auto add_port = [&](const Tensor& tensor) {
    ports.push_back(tensor ? own_view(state_of(tensor)) : tensor);
  };
  // The places have no memory meanwhile, so work on them that escapes the capture throws.
  auto seen = std::make_shared<Comparison>(std::move(earlier));
  record(stream, seen, [&] {
    Tensors inputs;
    for (const Tensor& tensor : arguments) {
      add_port(inputs.emplace_back(tensor ? place_for(stream, tensor) : tensor));
    }
    inputs.insert(inputs.end(), bound.begin(), bound.end());
    for (const Tensor& result : function(inputs)) {
      // Copying it out must need no room.
      const bool plain = !result || (result.is_contiguous() && result.device() == stream.device());
      add_port(plain ? result : clone(stream, result));
    }
  });
  seen->finish(std::move(ports));
  return seen;
}

RecordedCall::RecordedCall(const FunctionCall& call, Comparison& seen)
    : recording(seen.take_recording(call.stream)), argument_count_(call.arguments.size()) {
  // Of each place, the last command that reads it; of each view from outside, the first that writes
  // it.
  std::unordered_map<const Storage*, std::size_t> argument_of;
  for (std::size_t i = 0; i < argument_count_; ++i) {
    if (call.arguments[i]) argument_of.emplace(state_of(recording->ports()[i]).storage, i);
  }
  last_reads_.resize(argument_count_);
  const std::vector<Recorded>& commands = recording->commands();
  for (std::size_t index = 0; index < commands.size(); ++index) {
    for (const Recorded::Operand& operand : commands[index].operands) {
      if (!operand.tensor) continue;
      const TensorState& view = state_of(operand.tensor);
      if (const auto argument = argument_of.find(view.storage); argument != argument_of.end()) {
        if (operand.written) refuse_written(argument->second);
        last_reads_[argument->second] = index;
      } else if (operand.written && !recording->value_of(*view.storage).made_inside) {
        writes_.emplace(span_of(view).place.memory, Write{&view, index});
      }
    }
  }
  for (const Tensor& result : std::span(recording->ports()).subspan(argument_count_)) {
    const auto argument = result ? argument_of.find(state_of(result).storage) : argument_of.end();
    if (argument != argument_of.end()) last_reads_[argument->second] = commands.size();
  }
}

std::vector<Watch::Target> RecordedCall::targets() const {
  std::vector<Watch::Target> all;
  for (const Recording::Value& value : recording->values()) {
    if (!value.made_inside) all.push_back({value.storage, value.views});
  }
  return all;
}

void RecordedCall::check(const Tensors& arguments) const {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i]) continue;
    const TensorState& argument = state_of(arguments[i]);
    const std::uintptr_t memory = span_of(argument).place.memory;
    for (auto [write, end] = writes_.equal_range(memory); write != end; ++write) {
      if (write->second.command < last_reads_[i] && spans_meet(*write->second.view, argument)) {
        refuse("the function of a GraphCache writes the memory of argument ", i, " with ",
               recording->commands()[write->second.command].name,
               " and then reads the argument, which is a copy. Pass it as a bound tensor");
      }
    }
  }
}

void RecordedCall::copy_in(const Tensors& arguments) const {
  for (std::size_t i = 0; i < argument_count_; ++i) {
    if (arguments[i]) copy(recording->stream(), arguments[i], recording->ports()[i]);
  }
}

Tensors RecordedCall::new_results() const {
  Tensors results;
  for (const Tensor& port : std::span(recording->ports()).subspan(argument_count_)) {
    results.push_back(port ? empty(recording->stream(), port.shape(), port.dtype()) : port);
  }
  return results;
}

void RecordedCall::copy_out(const Tensors& results) const {
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Tensor& port = recording->ports()[argument_count_ + i];
    if (port && state_of(port).storage != state_of(results[i]).storage) {
      copy(recording->stream(), port, results[i]);
    }
  }
}

void RecordedCall::set_up(const FunctionCall& call, const Recording::Functions& functions) const {
  const std::vector<Recorded>& commands = recording->commands();
  std::unordered_set<const Storage*> needed;
  for (const Recording::Value& value : recording->values()) {
    if (value.kept) needed.insert(value.storage);
  }
  const std::unordered_set<const Storage*> kept = needed;
  const auto writes_any = [](const Recorded& command, const auto& is_wanted) {
    return std::ranges::any_of(command.operands, [&](const Recorded::Operand& operand) {
      return operand.tensor && operand.written && is_wanted(state_of(operand.tensor).storage);
    });
  };
  std::vector<bool> chosen(commands.size());
  for (std::size_t i = commands.size(); i-- > 0;) {
    if (!writes_any(commands[i], [&](const Storage* storage) { return needed.contains(storage); }))
      continue;
    chosen[i] = true;
    for (const Recorded::Operand& operand : commands[i].operands) {
      if (!operand.tensor) continue;
      const Recording::Value& value = recording->value_of(*state_of(operand.tensor).storage);
      if (!value.made_inside && operand.written) return;
      if (value.made_inside) needed.insert(value.storage);
    }
  }
  for (const Tensor& place : std::span(recording->ports()).first(argument_count_)) {
    if (place && needed.contains(state_of(place).storage)) return;
  }
  // They are state rather than set-up if the next call changes them, or makes others.
  recording->allocate_outputs();
  const auto seen = call.compare_with(nullptr);
  const RecordedCall next(call, *seen);
  const auto changes_kept = [&](const Recorded& command) {
    return writes_any(command, [&](const Storage* storage) { return kept.contains(storage); });
  };
  if (next.recording->leaks() || std::ranges::any_of(next.recording->commands(), changes_kept)) {
    return recording->free_outputs();
  }
  bool begun = false;
  recording->run_alone(chosen, functions, begun);
}

Tensors RecordedCall::run_once(const Tensors& arguments, const Recording::Functions& functions,
                               bool& begun) const {
  Arena::displace_former_member(*recording);
  recording->allocate_outputs();
  copy_in(arguments);
  // No later call will write the outputs, so one that nothing else views is itself the result.
  Tensors results;
  std::unordered_set<const Storage*> given;
  for (const Tensor& port : std::span(recording->ports()).subspan(argument_count_)) {
    if (!results.emplace_back(port)) continue;
    const TensorState& view = state_of(port);
    const Storage& storage = *view.storage;
    const Recording::Value& value = recording->value_of(storage);
    const bool is_own = value.made_inside && !value.kept && !storage.stands_in && !storage.pinned &&
                        port.byte_count() == storage.bytes && given.insert(&storage).second;
    results.back() =
        is_own ? make_view(view, view.dtype, view.shape, contiguous_strides(view.shape), 0)
               : empty(recording->stream(), view.shape, view.dtype);
  }
  recording->run_alone(std::vector(recording->commands().size(), true), functions, begun);
  ++owner_of(recording->stream()).device->counters.eager_runs;
  copy_out(results);
  return results;
}

}  // namespace tenon::detail
