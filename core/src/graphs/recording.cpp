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

Tensor new_bytes(const Stream& stream, std::uint64_t count) {
  return empty(stream, {static_cast<std::int64_t>(count)}, DType::u8);
}

}  // namespace

Recording::Recording(Stream stream, std::uint32_t capture, std::vector<Recorded> commands,
                     std::vector<Tensor> ports, std::span<const Tensor> placeholders)
    : stream_(std::move(stream)),
      capture_(capture),
      commands_(std::move(commands)),
      ports_(std::move(ports)),
      placeholders_(capture, placeholders, commands_) {
  for (std::size_t index = 0; index < commands_.size(); ++index) {
    if (commands_[index].try_room) needing_room_.push_back(&commands_[index]);
    if (commands_[index].opaque && !commands_[index].step) ++function_count_;
    for (const Recorded::Operand& operand : commands_[index].operands) {
      note_use(operand.tensor, index, operand.written);
      if (!operand.tensor) continue;
      const Value& value = values_[outlines_.back().value];
      const Use use = use_of(state_of(operand.tensor), operand.read, operand.written);
      if (value.made_inside && value.views == 1 && use.writes && (use.reads || !use.whole)) {
        filled_in_parts_.push_back(value.storage);
      }
    }
  }
  classify_values();
}

void Recording::note_use(const Tensor& tensor, std::size_t command, bool written) {
  Outline& outline = outlines_.emplace_back();
  if (!tensor) return;
  const TensorState& view = state_of(tensor);
  Storage* const storage = view.storage;
  const auto [place, is_new] = numbers_.emplace(storage, values_.size());
  if (is_new) {
    const bool is_own = storage->capture == capture_ && !placeholders_.contains(*storage);
    values_.push_back({storage, is_own, command, command});
  }
  Value& value = values_[place->second];
  value.last = std::max(value.last, command);
  ++value.views;
  outline = {view.hash(),     view.offset,    value.made_inside ? nullptr : storage,
             storage->device, storage->bytes, static_cast<std::uint32_t>(place->second),
             written};
}

void Recording::classify_values() {
  for (const Tensor& port : ports_) note_use(port, commands_.size(), false);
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
    if (is_unbound(*output)) bind(*output, new_bytes(stream_, output->bytes), 0);
  }
}

void Recording::free_outputs() {
  for (Storage* output : outputs_) bind(*output, {}, 0);
}

bool Recording::placed() const {
  if (awaits_loan_ && placeholders_.can_be_named()) return false;
  return placed_ && !(no_room_ && is_time_to_try(runs_without_room_));
}

bool Recording::goes_to_plugin(std::size_t index) const {
  return is_native(commands_[index]) && placeholders_.have_settled_for(commands_[index]);
}

std::size_t Recording::end_of_part(std::size_t begin) const {
  const bool native = goes_to_plugin(begin);
  std::size_t end = begin;
  for (std::size_t checks = 0; end < commands_.size() && goes_to_plugin(end) == native; ++end) {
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
    if (!has_table || !goes_to_plugin(begin)) continue;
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
  awaits_loan_ = !placeholders_.can_be_named();
}

void Recording::displace() {
  placed_ = false;
  parts_.clear();
  for (const Value& value : values_) {
    if (value.temporary && !is_unbound(*value.storage)) bind(*value.storage, {}, 0);
  }
}

// An eager run has a new tensor, where a replay has what the one before it left.
void Recording::forget_earlier_runs() const {
  for (Storage* storage : filled_in_parts_) forget_bad_data(*storage);
}

// Its storages are bound. It is ordered like any other command.
void Recording::queue(std::size_t index, const Functions& functions, Room& room) const {
  const Recorded& command = commands_[index];
  const auto& operands = command.operands;
  const trace::Origin origin(trace::recording() ? command.site.c_str() : nullptr);
  if (command.kind == Recorded::Kind::copy) {
    return copy_bytes(stream_, operands[0].tensor, operands[1].tensor);
  }
  if (command.kind == Recorded::Kind::host_step) {
    const auto work = [&] {
      (command.step ? command.step : functions.at(index))(stream_, command);
    };
    return command.try_room ? room.lend_to(work) : work();
  }
  std::array<const TensorState*, hal::max_operands + 1> tensors{};
  for (std::size_t i = 0; i < operands.size(); ++i)
    tensors[i] = Access::pointer(operands[i].tensor);
  const std::size_t count = operands.size() - (command.has_workspace ? 1 : 0);
  submit(owner_of(stream_),
         Launch(command.kernel, command.name, {tensors.data(), count}, command.scalars,
                tensors[count], command.check ? &*command.check : nullptr));
}

void Recording::run(const Functions& functions, bool& begun) {
  if (functions.size() != function_count_) {
    fail(ErrorCode::invalid_state,
         "this graph has a user's kernel, a host_step or a print with a sink, whose functions its "
         "GraphCache takes anew at each call. Call the cache in place of Graph::replay");
  }
  Room room([&] {
    for (const Recorded* step : needing_room_) step->try_room(stream_, *step);
  });
  begun = true;
  const StreamOwner& owner = owner_of(stream_);
  const auto traced = hooks::graph_replay(
      owner.state.trace, hooks::recording() ? hooks::intern("graph") : hooks::Name{},
      commands_.size());
  ++(no_room_ ? owner.device->counters.eager_runs : owner.device->counters.graph_replays);
  runs_without_room_ = no_room_ ? runs_without_room_ + 1 : 0;
  forget_earlier_runs();
  for (const Part& part : parts_) {
    if (part.native && placeholders_.can_be_named()) {
      submit(owner, *part.native);
      continue;
    }
    for (std::size_t i = part.begin; i < part.end; ++i) queue(i, functions, room);
  }
}

// Follows the plan, in pieces: a new one begins where that costs nothing, or where the device can
// allocate no more at once.
void Recording::place_alone(const std::vector<bool>& chosen) {
  std::vector<bool> used(values_.size());
  for (std::size_t index = 0; index < commands_.size(); ++index) {
    for (const Recorded::Operand& operand : commands_[index].operands) {
      if (chosen[index] && operand.tensor)
        used[number_of(*state_of(operand.tensor).storage)] = true;
    }
  }
  std::multimap<std::uint64_t, Storage*> by_offset;
  auto offset = plan().offsets.begin();
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (values_[i].temporary && used[i]) by_offset.emplace(*offset, values_[i].storage);
    if (values_[i].temporary) ++offset;
  }
  const tenon_device_info& info = owner_of(stream_).device->driver.info;
  for (auto first = by_offset.begin(), next = first; first != by_offset.end();) {
    const std::uint64_t begin = first->first;
    std::uint64_t end = begin + first->second->bytes;
    for (++next; next != by_offset.end() && next->first < end; ++next) {
      const std::uint64_t with_next = std::max(end, next->first + next->second->bytes);
      if (!can_allocate(info, with_next - begin)) break;
      end = with_next;
    }
    const Tensor piece = new_bytes(stream_, end - begin);
    for (; first != next; ++first) bind(*first->second, piece, first->first - begin);
  }
}

void Recording::run_alone(const std::vector<bool>& chosen, const Functions& functions,
                          bool& begun) {
  place_alone(chosen);
  Room room([&] {
    for (const Recorded* step : needing_room_) {
      if (chosen[static_cast<std::size_t>(step - commands_.data())]) step->try_room(stream_, *step);
    }
  });
  begun = true;
  for (std::size_t index = 0; index < commands_.size(); ++index) {
    if (chosen[index]) queue(index, functions, room);
  }
  displace();
}

}  // namespace tenon::detail
