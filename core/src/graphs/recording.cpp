#include "graphs/recording.hpp"

#include "operators/commands/launch.hpp"
#include "operators/tensor/lifetime.hpp"
#include "operators/transfer/bytes.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/stream/host_access.hpp"
#include "runtime/submit/submit.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

// Queues a recorded command whose storages are bound, ordered like any other.
void queue(const Stream& stream, const Recorded& command) {
  const auto& operands = command.operands;
  if (command.kind == Recorded::Kind::copy) {
    return copy_bytes(stream, operands[0].tensor, operands[1].tensor);
  }
  if (command.kind == Recorded::Kind::host_step) return command.step(stream, command);
  std::array<const TensorState*, hal::max_operands + 1> tensors{};
  for (std::size_t i = 0; i < operands.size(); ++i)
    tensors[i] = Access::pointer(operands[i].tensor);
  const std::size_t count = operands.size() - (command.has_workspace ? 1 : 0);
  submit(owner_of(stream),
         Launch(command.kernel, command.name, {tensors.data(), count}, command.scalars,
                tensors[count], command.check ? &*command.check : nullptr));
}

void give_memory(const Stream& stream, Storage& storage) {
  bind(storage, empty(stream, {static_cast<std::int64_t>(storage.bytes)}, DType::u8), 0);
}

}  // namespace

Recording::Recording(Stream stream, Recorder& recorder, std::vector<Tensor> ports)
    : stream_(std::move(stream)),
      capture_(recorder.id),
      commands_(recorder.end()),
      ports_(std::move(ports)) {
  for (std::size_t index = 0; index < commands_.size(); ++index) {
    if (commands_[index].try_room) needing_room_.push_back(&commands_[index]);
    for (const Recorded::Operand& operand : commands_[index].operands) {
      if (!operand.tensor) continue;
      const Value& value = note_use(operand.tensor, index);
      const Use use = use_of(state_of(operand.tensor), operand.read, operand.written);
      if (value.made_inside && value.views == 1 && use.writes && (use.reads || !use.whole)) {
        filled_in_parts_.push_back(value.storage);
      }
    }
  }
  classify_values();
}

Recording::Value& Recording::note_use(const Tensor& tensor, std::size_t command) {
  Storage* const storage = state_of(tensor).storage;
  const auto [place, is_new] = numbers_.emplace(storage, values_.size());
  if (is_new) values_.push_back({storage, storage->capture == capture_, command, command});
  Value& value = values_[place->second];
  value.last = std::max(value.last, command);
  ++value.views;
  return value;
}

void Recording::classify_values() {
  for (const Tensor& port : ports_) {
    if (port) note_use(port, commands_.size());
  }
  for (Value& value : values_) {
    if (!value.made_inside) continue;
    value.kept = value.storage->references.load() > value.views;
    leaks_ |= value.kept;
    if (!is_unbound(*value.storage)) continue;
    value.temporary = !value.kept && value.last < commands_.size();
    if (!value.temporary) outputs_.push_back(value.storage);
  }
}

const ArenaPlan& Recording::plan() {
  if (plan_) return *plan_;
  const tenon_device_info& info = owner_of(stream_).device->driver.info;
  const std::uint64_t alignment = std::max<std::uint64_t>(info.alignment, 8);
  std::vector<Lifetime> lifetimes;
  for (const Value& value : values_) {
    if (!value.temporary) continue;
    const std::uint64_t padded = value.storage->bytes + info.tail_padding;
    lifetimes.push_back(
        {value.first, value.last, (padded + alignment - 1) / alignment * alignment});
  }
  return plan_.emplace(plan_arena(lifetimes));
}

std::uint64_t Recording::output_bytes() const {
  std::uint64_t bytes = 0;
  for (const Storage* output : outputs_) bytes += output->bytes;
  return bytes;
}

void Recording::allocate_outputs() {
  for (Storage* output : outputs_) {
    if (is_unbound(*output)) give_memory(stream_, *output);
  }
}

void Recording::free_outputs() {
  for (Storage* output : outputs_) bind(*output, {}, 0);
}

bool Recording::placed() const {
  constexpr std::uint64_t longest_pause = 64;
  return placed_ &&
         !(no_room_ && runs_without_room_ != 0 &&
           (std::has_single_bit(runs_without_room_) || runs_without_room_ % longest_pause == 0));
}

std::size_t Recording::end_of_part(std::size_t begin) const {
  const bool native = is_native(commands_[begin]);
  std::size_t end = begin;
  for (std::size_t checks = 0; end < commands_.size() && is_native(commands_[end]) == native;
       ++end) {
    if (commands_[end].check && ++checks > CheckRecords::capacity) break;
  }
  return end;
}

void Recording::place(const Tensor& arena) {
  displace();
  auto offset = plan().offsets.begin();
  for (const Value& value : values_) {
    if (value.temporary) bind(*value.storage, arena, *offset++);
  }
  const bool has_table = owner_of(stream_).device->driver.graph.has_value();
  std::string no_room;
  for (std::size_t begin = 0; begin < commands_.size(); begin = parts_.back().end) {
    Part& part = parts_.emplace_back(Part{begin, end_of_part(begin), nullptr});
    if (!has_table || !is_native(commands_[begin])) continue;
    const auto roles = [&](const Storage& storage) {
      using enum NativeRun::Role;
      const Value& value = value_of(storage);
      if (!value.temporary) return lasting;
      return begin <= value.first && value.last < part.end ? local : temporary;
    };
    part.native = NativeRun::build(stream_, std::span(commands_).subspan(begin, part.end - begin),
                                   roles, arena, no_room);
  }
  no_room_ = !no_room.empty();
  if (no_room_ && runs_without_room_ == 0) {
    log(LogLevel::warning, no_room + "; they are queued one by one until there is room");
  }
  placed_ = true;
}

void Recording::displace() {
  placed_ = false;
  parts_.clear();
  for (const Value& value : values_) {
    if (value.temporary && !is_unbound(*value.storage)) bind(*value.storage, {}, 0);
  }
}

void Recording::try_room() const {
  for (const Recorded* step : needing_room_) step->try_room(stream_, *step);
}

// An eager run has a new tensor, where a replay has what the one before it left.
void Recording::forget_earlier_runs() const {
  for (Storage* storage : filled_in_parts_) forget_bad_data(*storage);
}

void Recording::run() {
  const StreamOwner& owner = owner_of(stream_);
  const auto traced = hooks::graph_replay(
      owner.state.trace, hooks::recording() ? hooks::intern("graph") : hooks::Name{},
      commands_.size());
  ++(no_room_ ? owner.device->counters.eager_runs : owner.device->counters.graph_replays);
  runs_without_room_ = no_room_ ? runs_without_room_ + 1 : 0;
  forget_earlier_runs();
  for (const Part& part : parts_) {
    if (part.native) {
      submit(owner, *part.native);
      continue;
    }
    for (std::size_t i = part.begin; i < part.end; ++i) queue(stream_, commands_[i]);
  }
}

void Recording::walk_unplaced(const std::vector<bool>& chosen,
                              const std::function<void(const Recorded&)>& visit) {
  for (std::size_t index = 0; index < commands_.size(); ++index) {
    const auto each_temporary = [&](const auto& act) {
      for (const Recorded::Operand& operand : commands_[index].operands) {
        if (!operand.tensor) continue;
        if (const Value& value = value_of(*state_of(operand.tensor).storage); value.temporary)
          act(value);
      }
    };
    each_temporary([&](const Value& value) {
      if (chosen[index] && is_unbound(*value.storage)) give_memory(stream_, *value.storage);
    });
    if (chosen[index]) visit(commands_[index]);
    each_temporary([&](const Value& value) {
      if (value.last == index) bind(*value.storage, {}, 0);
    });
  }
}

void Recording::run_unplaced(const std::vector<bool>& chosen) {
  walk_unplaced(chosen, [&](const Recorded& command) {
    if (command.try_room) command.try_room(stream_, command);
  });
  walk_unplaced(chosen, [&](const Recorded& command) { queue(stream_, command); });
}

void Recording::take_functions(const Recording& later) {
  for (std::size_t i = 0; i < commands_.size(); ++i) {
    if (commands_[i].opaque) commands_[i].step = later.commands_[i].step;
  }
}

}  // namespace tenon::detail
