#include "graphs/recording.hpp"

#include <unordered_map>

#include "operators/ops/launch.hpp"
#include "operators/tensor/lifetime.hpp"
#include "operators/transfer/bytes.hpp"

namespace tenon::detail {
namespace {

// Queues a recorded command whose storages are bound, ordered like any other. Takes the mutex.
void queue(const Stream& stream, const Command& command) {
  const auto& operands = command.operands;
  if (command.kind == Command::Kind::copy) {
    return copy_bytes(stream, operands[0].tensor, operands[1].tensor);
  }
  if (command.kind == Command::Kind::host_step) {
    std::vector<Tensor> tensors;
    for (const Command::Operand& operand : operands) tensors.push_back(operand.tensor);
    return command.step(stream, tensors);
  }
  std::array<const TensorState*, hal::max_operands + 1> tensors{};
  for (std::size_t i = 0; i < operands.size(); ++i)
    tensors[i] = Access::pointer(operands[i].tensor);
  const std::size_t count = operands.size() - (command.has_workspace ? 1 : 0);
  const StreamOwner& owner = owner_of(stream);
  Lock lock = owner.device->lock(owner.state);
  launch(*owner.device, lock, owner.state, *command.kernel, {tensors.data(), count},
         command.scalars, tensors[count]);
}

}  // namespace

Recording::Recording(Stream stream, const std::function<void()>& body)
    : stream_(std::move(stream)),
      no_memory_(empty(stream_, {0}, DType::u8)),
      trace_name_(hooks::intern("graph")) {
  {
    const CaptureScope scope(stream_, *this);
    body();
  }
  classify_storages();
  plan_ = plan_arena(lifetimes_);
}

void Recording::classify_storages() {
  struct Sighting {
    Storage* storage;
    Lifetime lifetime;
    std::uint32_t views = 0;
  };
  const DeviceState& device = *owner_of(stream_).device;
  const std::uint64_t alignment = std::max<std::uint64_t>(device.driver.info.alignment, 8);
  std::vector<Sighting> sightings;
  std::unordered_map<const Storage*, std::size_t> places;
  for (std::size_t index = 0; index < commands_.size(); ++index) {
    for (const Command::Operand& operand : commands_[index].operands) {
      if (!operand.tensor) continue;
      Storage* const storage = state_of(operand.tensor).storage;
      if (storage->device != &device || !is_unbound(*storage)) continue;
      const auto [place, is_new] = places.emplace(storage, sightings.size());
      if (is_new) {
        const std::uint64_t padded = storage->bytes + device.driver.info.tail_padding;
        sightings.push_back(
            {storage, {index, index, (padded + alignment - 1) / alignment * alignment}});
      }
      sightings[place->second].lifetime.last = index;
      ++sightings[place->second].views;
    }
  }
  for (const Sighting& sighting : sightings) {
    if (sighting.storage->references.load() > sighting.views) {
      outputs_.push_back(sighting.storage);
    } else {
      temporaries_.push_back(sighting.storage);
      lifetimes_.push_back(sighting.lifetime);
    }
  }
}

std::uint64_t Recording::output_bytes() const {
  std::uint64_t bytes = 0;
  for (const Storage* output : outputs_) bytes += output->bytes;
  return bytes;
}

void Recording::allocate_outputs() {
  for (Storage* output : outputs_) {
    if (!is_unbound(*output)) continue;
    bind(*output, empty(stream_, {static_cast<std::int64_t>(output->bytes)}, DType::u8), 0);
  }
}

void Recording::place(const Tensor& arena) {
  displace();
  for (std::size_t i = 0; i < temporaries_.size(); ++i) {
    bind(*temporaries_[i], arena, plan_.offsets[i]);
  }
  const bool has_table = owner_of(stream_).device->driver.graph.has_value();
  for (std::size_t begin = 0, end = 0; begin < commands_.size(); begin = end) {
    const bool native = is_native(commands_[begin]);
    while (end < commands_.size() && is_native(commands_[end]) == native) ++end;
    parts_.push_back({begin, end, native && has_table ? build(begin, end, arena) : nullptr});
  }
  placed_ = true;
}

std::unique_ptr<NativeRun> Recording::build(std::size_t begin, std::size_t end,
                                            const Tensor& arena) {
  std::set<const Storage*> live, local;
  for (std::size_t i = 0; i < temporaries_.size(); ++i) {
    const Lifetime& lifetime = lifetimes_[i];
    if (lifetime.first < end && begin <= lifetime.last) live.insert(temporaries_[i]);
    if (begin <= lifetime.first && lifetime.last < end) local.insert(temporaries_[i]);
  }
  return NativeRun::build(stream_, std::span(commands_).subspan(begin, end - begin), live, local,
                          live.empty() ? Tensor{} : arena, no_room_);
}

void Recording::displace() {
  placed_ = no_room_ = false;
  parts_.clear();
  for (Storage* temporary : temporaries_) bind(*temporary, no_memory_, 0);
}

void Recording::run() {
  const StreamOwner& owner = owner_of(stream_);
  const auto traced = hooks::graph_replay(owner.state.trace, trace_name_, commands_.size());
  owner.device->count(no_room_ ? &Counters::eager_runs : &Counters::graph_replays);
  for (const Part& part : parts_) {
    if (part.native) {
      part.native->launch();
      continue;
    }
    for (std::size_t i = part.begin; i < part.end; ++i) queue(stream_, commands_[i]);
  }
}

}  // namespace tenon::detail
