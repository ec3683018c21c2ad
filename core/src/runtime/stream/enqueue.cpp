#include "runtime/stream/enqueue.hpp"

namespace tenon::detail {
namespace {

Footprint footprint_of(const Use& use) {
  const TensorState& tensor = *use.tensor;
  Footprint footprint{tensor.storage->buffer,
                      tensor.storage->offset + tensor.offset,
                      tensor.span_bytes(),
                      {},
                      use.written};
  if (tensor.layout() == TENON_LAYOUT_CONTIGUOUS) return footprint;
  const auto element = static_cast<std::uint64_t>(dtype_bits(tensor.dtype) / 8);
  footprint.run = element;
  for (std::size_t axis = tensor.shape.size(); axis-- > 0;) {
    const auto count = static_cast<std::uint64_t>(tensor.shape[axis]);
    const auto stride = static_cast<std::uint64_t>(tensor.strides[axis]) * element;
    if (count == 1 || stride == 0) continue;
    if (stride == footprint.run) {
      footprint.run *= count;
    } else {
      footprint.repeats.push_back({count, stride});
    }
  }
  return footprint;
}

}  // namespace

void throw_unbound(const TensorState& tensor) {
  fail(ErrorCode::invalid_state, "a tensor (", describe(tensor),
       ") has no memory: it was made in a capture that is still going on, that failed, or that "
       "never used it");
}

void wait_for_conflicts(DeviceState& device, StreamState& stream, std::span<const Use> uses) {
  Timeline& timeline = device.timeline;
  std::vector<Point> conflicts;
  for (const Use& use : uses) {
    Stamps& stamps = stamps_of(*use.tensor);
    stamps.drop_if([&](const Stamp& stamp) { return timeline.is_done({stamp.slot, stamp.used}); });
    stamps.for_each([&](const Stamp& stamp) {
      const bool left_to_program = stream.manual && !timeline.stream(stamp.slot).hidden;
      const Tick tick = left_to_program ? stamp.inherited
                        : use.written   ? stamp.used
                                        : stamp.written;
      if (!timeline.is_known(stream, {stamp.slot, tick})) conflicts.push_back({stamp.slot, tick});
    });
  }
  device.counters.inserted_waits += timeline.follow(stream, conflicts);
}

void check_command(DeviceState& device, StreamState& stream, std::string_view name,
                   std::span<const Use> uses) {
  std::vector<Footprint> footprints;
  for (const Use& use : uses) footprints.push_back(footprint_of(use));
  device.driver.checker->command(stream.handle, name, footprints);
  // The checker has noted the command, so the stamps must too, even if the plugin then refuses it.
  stamp(device, stream, uses);
  --device.counters.commands;
}

}  // namespace tenon::detail
