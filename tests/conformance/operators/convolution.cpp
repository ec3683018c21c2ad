// References and cases for `convolution` and its two gradients.
#include "tenon/hal/operators/convolution.hpp"

#include "operators/fixture.hpp"

namespace tenon::conform {
namespace {

namespace schema = hal::operators::convolution;

// A tap at an output position, and the input position that it sees: each a row-major number.
struct Meeting {
  Index x, tap, out;
};

std::vector<Meeting> meetings(const Call& call, const Shape& x, const Shape& weight,
                              const Shape& out) {
  std::vector<Meeting> all{{}};
  for (std::size_t d = 0; d + 2 < x.size(); ++d) {
    for (const Meeting& outer : std::exchange(all, {})) {
      for (Index u = 0; u < out[2 + d]; ++u) {
        for (Index k = 0; k < weight[2 + d]; ++k) {
          const Index t = u * call.attributes[schema::stride + d] +
                          k * call.attributes[schema::dilation + d] -
                          call.attributes[schema::padding + d];
          if (t < 0 || t >= x[2 + d]) continue;
          all.push_back(
              {outer.x * x[2 + d] + t, outer.tap * weight[2 + d] + k, outer.out * out[2 + d] + u});
        }
      }
    }
  }
  return all;
}

// All three operators sum products of their first two operands into their last. The arguments are
// the places of the input, the weight and the output, or of their gradients.
template <std::size_t x_place, std::size_t weight_place, std::size_t out_place>
void convolve(const Call& call, Expected& expected) {
  const Shape& x = call.operands[x_place].shape();
  const Shape& weight = call.operands[weight_place].shape();
  const Shape& out = call.operands[out_place].shape();
  const Index x_size = row_major_strides(x)[1];
  const Index taps = row_major_strides(weight)[1];
  const Index out_size = row_major_strides(out)[1];
  const std::vector<Meeting> all = meetings(call, x, weight, out);
  const double* first = call.operands[0].values().data();
  const double* second = call.operands[1].values().data();
  double* sums = expected.outputs.back().values.data();
  double* magnitudes = expected.outputs.back().magnitudes.data();
  for (Index map = 0; map < out[0] * out[1]; ++map) {
    const Index o = map % out[1];
    const Index group = o / (out[1] / call.attributes[schema::groups]);
    for (Index i = 0; i < weight[1]; ++i) {
      const Meeting start{(map / out[1] * x[1] + group * weight[1] + i) * x_size,
                          (o * weight[1] + i) * taps, map * out_size};
      for (const Meeting *meeting = all.data(), *end = meeting + all.size(); meeting != end;
           ++meeting) {
        Index at[4];
        at[x_place] = start.x + meeting->x;
        at[weight_place] = start.tap + meeting->tap;
        at[out_place] = start.out + meeting->out;
        const double term = first[at[0]] * second[at[1]];
        sums[at[out_place == 3 ? 3 : 2]] += term;
        magnitudes[at[out_place == 3 ? 3 : 2]] += term < 0 ? -term : term;
      }
    }
    for (Index u = 0; out_place == 3 && u < out_size; ++u) {
      const double bias = or_zero(call.operands[2], o);
      expected.outputs[3].add(map * out_size + u, bias, std::abs(bias));
    }
  }
  expected.scale_magnitudes(product_share(call, call.attributes[schema::rounding]));
}

const references::Registration registrations[]{{"convolution", convolve<0, 1, 3>},
                                               {"convolution_backward_input", convolve<2, 1, 0>},
                                               {"convolution_backward_weight", convolve<0, 2, 1>}};

enum class Pass : std::uint8_t { forward, input, weight };

struct Convolution {
  Index batch, inputs, outputs;  // the channels are a group's
  Shape positions, taps;
  Shape strides{}, paddings{}, dilations{};  // an empty one changes nothing
  Index groups = 1;
  Index rounding = 0;

  Call call(Pass pass, Inputs& in) const {
    Shape x{batch, inputs * groups}, weight{outputs * groups, inputs}, out{batch, outputs * groups};
    // Attributes of axes that are not there mean nothing.
    std::vector<std::int64_t> attributes{7, 7, 7, 7, 7, 7, 7, 7, 7, groups, rounding};
    for (std::size_t d = 0; d < taps.size(); ++d) {
      const Index stride = attributes[schema::stride + d] = strides.empty() ? 1 : strides[d];
      const Index padding = attributes[schema::padding + d] = paddings.empty() ? 0 : paddings[d];
      const Index dilation = attributes[schema::dilation + d] =
          dilations.empty() ? 1 : dilations[d];
      x.push_back(positions[d]);
      weight.push_back(taps[d]);
      out.push_back((positions[d] + 2 * padding - dilation * (taps[d] - 1) - 1) / stride + 1);
    }
    if (pass == Pass::input) {
      return {
          "convolution_backward_input", {in.floats(out), in.floats(weight), in.out(x)}, attributes};
    }
    if (pass == Pass::weight) {
      return {"convolution_backward_weight",
              {in.floats(x), in.floats(out), in.out(weight)},
              attributes};
    }
    return {"convolution",
            {in.floats(x), in.floats(weight), in.below(3) != 0 ? in.floats({weight[0]}) : Array(),
             in.out(out)},
            attributes};
  }
};

Case of(Pass pass, const Convolution& size) {
  return [=](Inputs& in) { return size.call(pass, in); };
}

Case with_channels_last(const Case& make) {
  return [=](Inputs& in) {
    Call call = make(in);
    for (Array& operand : call.operands) {
      Shape order = operand.shape();
      if (order.size() < 3) continue;
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
      Shape strides = row_major_strides(order);
      std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
      operand.layout = {strides};
    }
    return call;
  };
}

const Convolution everything{2, 2, 3, {7, 9}, {3, 2}, {2, 1}, {1, 2}, {1, 3}, 2};

const Convolution small_sizes[]{
    {1, 1, 1, {1}, {1}},
    {2, 3, 5, {19}, {3}, {2}, {1}, {2}},
    {1, 3, 19, {6, 7}, {3, 3}, {}, {1, 1}},
    {2, 19, 3, {3, 5}, {1, 1}},
    {1, 5, 3, {5, 6}, {1, 1}, {2, 2}},              // positions that no tap sees
    {2, 1, 1, {5, 7}, {3, 3}, {}, {1, 1}, {}, 19},  // depthwise
    {1, 1, 2, {7, 5}, {3, 2}, {2, 3}, {}, {}, 3},
    {1, 2, 3, {4, 5, 6}, {2, 3, 2}, {1, 2, 3}, {1, 0, 2}, {2, 1, 1}},
    {1, 2, 3, {3}, {8}, {}, {4}},           // more taps than positions
    {1, 2, 3, {2, 4}, {1, 2}, {}, {3, 5}},  // outputs that see only padding
    {2, 2, 3, {0}, {2}, {}, {2}},
    {2, 0, 3, {5}, {2}},
    {2, 3, 0, {5}, {2}},
    {0, 2, 3, {4, 5}, {2, 2}},
};

const Convolution large_sizes[]{
    {2, 19, 35, {14, 17}, {3, 3}, {}, {1, 1}},
    {1, 3, 32, {37, 41}, {7, 7}, {2, 2}, {3, 3}},
    {2, 1, 1, {23, 29}, {3, 3}, {2, 1}, {1, 1}, {}, 48},
    {3, 8, 16, {517}, {5}, {}, {4}, {2}, 2},
    {1, 8, 16, {7, 9, 11}, {3, 3, 3}, {}, {1, 1, 1}},
};

void check(Operator& fixture, Pass pass) {
  fixture.sweep(of(pass, everything));
  fixture.probe_f64(of(pass, everything));
  for (const Convolution& size : small_sizes) {
    fixture.probe(of(pass, size));
    fixture.once(with_channels_last(of(pass, size)));
  }
  fixture.probe_f64(of(pass, small_sizes[7]));
  for (const Index rounding : {1, 2, 3}) {
    Convolution size = small_sizes[2];
    size.rounding = rounding;
    fixture.probe(of(pass, size));
  }
  // NaN reaches only the sums that have it as a term.
  fixture.probe([=](Inputs& in) {
    Call call = Convolution{2, 2, 3, {7, 9}, {2, 2}, {1, 3}, {}, {2, 1}, 2}.call(pass, in);
    call.operands[0].set(call.operands[0].size() / 3 + 1, not_a_number);
    return call;
  });
  if (settings.small) return;
  for (const Convolution& size : large_sizes) {
    fixture.trial(of(pass, size), Placement::contiguous);
    fixture.once(with_channels_last(of(pass, size)));
  }
}

TEST_F(Operator, convolution) { check(*this, Pass::forward); }
TEST_F(Operator, convolution_backward_input) { check(*this, Pass::input); }
TEST_F(Operator, convolution_backward_weight) { check(*this, Pass::weight); }

TEST_F(Operator, convolution_gradients_match_finite_differences) {
  Inputs in(1);
  const Convolution size{1, 1, 2, {4, 5}, {3, 2}, {2, 1}, {1, 1}, {1, 2}, 2};
  Call forward = size.call(Pass::forward, in);
  const Array& x = forward.operands[0];
  const Array& weight = forward.operands[1];
  const Array grad_out = in.floats(forward.operands[3].shape());
  const auto loss = [&] { return dot(reference(forward).outputs[3].values, grad_out); };
  if (const auto done =
          verify({"convolution_backward_input", {grad_out, weight, x}, forward.attributes})) {
    expect_gradient("grad_x", done->operands[2], forward.operands[0], loss);
  }
  if (const auto done =
          verify({"convolution_backward_weight", {x, grad_out, weight}, forward.attributes})) {
    expect_gradient("grad_weight", done->operands[2], forward.operands[1], loss);
  }
}

}  // namespace
}  // namespace tenon::conform
