#include "convolution_pieces.hpp"

namespace tenon::cpu {
namespace {

// In floats. A piece for oneDNN's convolution is copied and then read, so it has to stay in the
// cache. Matrix products block their operands themselves, and have only the scratch to fit.
struct Limits {
  double weights, data;
};
constexpr Limits for_convolution{640 << 10, 512 << 10}, for_products{2560 << 10, 2048 << 10};

constexpr Index channel_unit = 32;

}  // namespace

Pieces::Pieces(const Convolution& whole, int threads)
    : whole_(whole),
      extents_{whole.out.shape[2],
               whole.out.shape[3],
               whole.out.shape[4],
               whole.out.shape[0],
               whole.groups,
               whole.pass == Pass::backward_input ? whole.weight.shape[1]
                                                  : whole.weight.shape[0] / whole.groups} {
  // With no images there is still a region, in which the weights' gradient is zeroed.
  extents_[batch] = std::max<Index>(extents_[batch], 1);
  steps_ = extents_;
  const Limits most = suits_taps(whole) ? for_products : for_convolution;
  while (weights() > most.weights && halve_weights()) continue;
  while (data() > most.data && halve_region()) continue;
  const auto even = [&] {
    const Index pieces = weight_sets() * regions();
    return pieces % threads == 0 || pieces >= Index{8} * threads;
  };
  while (!even() &&
         ((weights() > data() && halve_weights()) || halve_region() || halve_weights())) {
    continue;
  }
}

double Pieces::weights() const {
  const Index per_channel = whole_.weight.count() / (extents_[channel] * whole_.groups);
  return static_cast<double>(per_channel * steps_[group] * steps_[channel]);
}

double Pieces::data() const {
  const Convolution c = at(0, 0).convolution;
  auto x = static_cast<double>(c.x.shape[0] * c.x.shape[1]);
  for (int axis = 0; axis < 3; ++axis) {
    x *= static_cast<double>(std::min(whole_.reach(axis, steps_[axis]), whole_.x.shape[2 + axis]));
  }
  return x + static_cast<double>(c.out.count());
}

bool Pieces::halve_weights() {
  const auto halve = [](Index& step, Index unit) {
    const Index before = std::exchange(step, std::min(step, round_up(divide_up(step, 2), unit)));
    return step < before;
  };
  // Narrow groups stay together, since a vector holds several.
  const Index group_unit = divide_up(channel_unit, extents_[channel]);
  if (halve(steps_[group], group_unit)) return true;
  return steps_[group] == 1 && halve(steps_[channel], channel_unit);
}

bool Pieces::halve_region() {
  for (const int axis : {int{batch}, 0, 1, 2}) {
    // Neighbours share a window's worth of positions, which must stay the smaller part.
    const Index least = axis == batch ? 1 : divide_up(whole_.window(axis), whole_.stride[axis]);
    if (steps_[axis] < 2 * least) continue;
    steps_[axis] = divide_up(steps_[axis], 2);
    return true;
  }
  return false;
}

Piece Pieces::at(Index weight_set, Index region) const {
  std::array<Index, axes> first{}, size{};
  const auto choose = [&](int axis, Index& number) {
    first[axis] = number % count(axis) * steps_[axis];
    size[axis] = std::min(steps_[axis], extents_[axis] - first[axis]);
    number /= count(axis);
  };
  for (const int axis : {int{channel}, int{group}}) choose(axis, weight_set);
  for (const int axis : {2, 1, 0, int{batch}}) choose(axis, region);

  Convolution c = whole_;
  const bool for_x = c.pass == Pass::backward_input;
  const Index images = std::min(size[batch], c.x.shape[0]);
  const Index inputs = c.weight.shape[1], outputs = c.weight.shape[0] / c.groups;
  const Index input = for_x ? first[channel] : 0, own_inputs = for_x ? size[channel] : inputs;
  const Index output = first[group] * outputs + (for_x ? 0 : first[channel]);
  const Index own_outputs = size[group] * (for_x ? outputs : size[channel]);
  c.groups = size[group];
  c.x = c.x.range(0, first[batch], images)
            .range(1, first[group] * inputs + input, c.groups * own_inputs);
  c.out = c.out.range(0, first[batch], images).range(1, output, own_outputs);
  c.weight = c.weight.range(0, output, own_outputs).range(1, input, own_inputs);
  if (c.bias != nullptr) c.bias += output;

  Box owned = c.x;
  for (int axis = 0; axis < 3; ++axis) {
    const Index extent = c.x.shape[2 + axis], begin = first[axis], end = begin + size[axis];
    const auto start_of = [&](Index window) {
      return window * c.stride[axis] - whole_.padding[axis];
    };
    const auto inside = [&](Index place) { return std::clamp<Index>(place, 0, extent); };
    // Earlier windows reach into the positions that this piece owns.
    const Index from =
        for_x ? std::max<Index>(begin - (c.window(axis) - 1) / c.stride[axis], 0) : begin;
    const Index low = inside(start_of(from));
    const Index high = end == extents_[axis] ? extent
                       : for_x               ? inside(start_of(end))
                                             : inside(start_of(end - 1) + c.window(axis));
    c.x = c.x.range(2 + axis, low, high - low);
    c.out = c.out.range(2 + axis, from, end - from);
    c.padding[axis] = std::max<Index>(low - start_of(from), 0);
    owned = owned.range(2 + axis, inside(start_of(begin)), high - inside(start_of(begin)));
  }
  return {c, for_x ? owned : c.result()};
}

}  // namespace tenon::cpu
