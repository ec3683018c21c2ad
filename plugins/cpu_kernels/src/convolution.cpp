// Convolution and its gradients. Each thread takes pieces, copies what oneDNN cannot read as it
// lies, and computes them alone.
#include "tenon/hal/operators/convolution.hpp"

#include <numeric>

#include "convolution_pieces.hpp"
#include "operators.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::cpu {
namespace {

namespace schema = hal::operators::convolution;

Box staged(const Box& box, bool is_read, Scratch& scratch) {
  if (box.count() == 0) return dense(nullptr, box.shape, false);
  if (const std::optional<Box> same = as_it_lies(box)) return *same;
  const Box copied = new_box(box, scratch);
  if (is_read) copy(box, copied);
  return copied;
}

// oneDNN's fast code takes only a little padding, in which no window lies whole.
bool has_thin_padding(const Convolution& c) {
  for (int axis = 0; axis < 3; ++axis) {
    const Index widest = std::max(c.padding[axis], c.padding_after(axis));
    if (widest > 3 || widest >= c.window(axis)) return false;
  }
  return true;
}

// Gives `c` a copy of `x` that holds the padding too, and returns the place of `x` in it. Does
// nothing if that would be mostly padding.
std::optional<Box> pad(Convolution& c, Scratch& scratch) {
  Box padded = c.x;
  auto count = static_cast<double>(c.x.shape[0] * c.x.shape[1]);
  for (int axis = 0; axis < 3; ++axis) {
    padded.shape[2 + axis] += c.padding[axis] + c.padding_after(axis);
    count *= static_cast<double>(padded.shape[2 + axis]);
  }
  if (count > 4 * static_cast<double>(c.x.count()) + (1 << 20)) return {};
  Box inner = padded = new_box(padded, scratch);
  for (int axis = 0; axis < 3; ++axis) {
    inner = inner.range(2 + axis, std::exchange(c.padding[axis], 0), c.x.shape[2 + axis]);
  }
  if (c.pass != Pass::backward_input) {
    std::fill_n(reinterpret_cast<float*>(padded.data), padded.count(), 0.F);
    copy(c.x, inner);
  }
  c.x = padded;
  return inner;
}

// The piece's weights, or their gradient, have been staged.
void compute(const Piece& piece, OnednnConvolver& convolver) {
  if (piece.owned.count() == 0) return;
  Scratch scratch;
  Convolution c = piece.convolution;
  const bool for_x = c.pass == Pass::backward_input;
  const Box::Numbers x_shape = c.x.shape;
  const bool by_taps = c.x.count() == 0 || c.out.count() == 0 || suits_taps(c);
  std::optional<Box> x;
  if (!by_taps && !has_thin_padding(c)) x = pad(c, scratch);
  if (!x) {
    const bool spills = for_x && piece.owned.shape != x_shape;
    x = c.x = spills ? new_box(c.x, scratch) : staged(c.x, !for_x, scratch);
  }
  c.out = staged(c.out, c.pass != Pass::forward, scratch);
  const bool fits_onednn = !by_taps && (c.x.shape != x_shape || has_thin_padding(c));
  if (!fits_onednn || !convolver(c)) convolve_by_taps(c);

  if (c.pass == Pass::forward && c.out.data != piece.owned.data) copy(c.out, piece.owned);
  if (for_x && x->data != piece.owned.data) {
    for (int axis = 2; axis < Box::rank; ++axis) {
      const Index count = piece.owned.shape[axis];
      x = x->range(axis, x_shape[axis] - count, count);
    }
    copy(*x, piece.owned);
  }
}

void add(const Box& source, const Box& target) {
  auto* const sums = reinterpret_cast<float*>(target.data);
  row_math().add(sums, reinterpret_cast<const float*>(source.data), sums, target.count());
}

// Computes the regions from `begin` to `end` with one set of weights. Their gradient goes to `sum`.
void compute_regions(const Pieces& pieces, Index set, Index begin, Index end, const Box& sum) {
  Scratch scratch;
  const Convolution first = pieces.at(set, begin).convolution;
  const bool sums = first.pass == Pass::backward_weight;
  const Box weight = !sums             ? staged(first.weight, true, scratch)
                     : end - begin > 1 ? new_box(sum, scratch)
                                       : sum;
  OnednnConvolver convolver(suits_taps(first) ? 0 : weight.count(), scratch);
  for (Index region = begin; region < end; ++region) {
    Piece piece = pieces.at(set, region);
    piece.convolution.weight = sums && region == begin ? sum : weight;
    compute(piece, convolver);
    if (sums && region > begin) add(weight, sum);
  }
}

// With a filter for each channel and no stride, the gradient of `x` is a convolution with the taps
// in reverse, for which oneDNN has faster code.
void turn_depthwise_gradient(Convolution& c) {
  if (c.pass != Pass::backward_input || c.weight.shape[0] != c.groups || c.weight.shape[1] != 1)
    return;
  Convolution turned = c;
  for (int axis = 0; axis < 3; ++axis) {
    if (c.stride[axis] != 1 || c.padding[axis] >= c.window(axis)) return;
    const Index taps = c.weight.shape[2 + axis];
    turned.padding[axis] = c.window(axis) - 1 - c.padding[axis];
    turned.weight = turned.weight.range(2 + axis, taps - 1, taps);
    turned.weight.strides[2 + axis] *= -1;
  }
  turned.pass = Pass::forward;
  std::swap(turned.x, turned.out);
  c = turned;
}

void convolve(Convolution whole, const Operand& bias) {
  if (whole.result().count() == 0) return;
  turn_depthwise_gradient(whole);
  if (whole.out.count() > 0) merge_positions(whole);
  Scratch scratch;
  if (bias) whole.bias = read(bias.row(), bias.shape[0], scratch);
  const double positions = static_cast<double>(whole.out.count()) /
                           static_cast<double>(std::max<Index>(whole.out.shape[1], 1));
  const double work = positions * static_cast<double>(whole.weight.count()) / 16 +
                      static_cast<double>(whole.x.count() + whole.out.count());
  const int threads = parts_for(static_cast<Index>(std::min(work, 1e15)), whole.result().count());
  const Pieces pieces(whole, threads);

  // The regions of a set of weights are shared out only as far as it takes to keep the threads
  // even.
  const Index sets = pieces.weight_sets(), regions = pieces.regions();
  const Index shares =
      sets >= Index{8} * threads ? 1 : std::min(regions, threads / std::gcd<Index>(threads, sets));
  const bool sums = whole.pass == Pass::backward_weight;
  const auto gradient_of = [&](Index set) { return pieces.at(set, 0).owned; };
  const Index set_floats = round_up(gradient_of(0).count(), lane_unit);
  float* const partial = sums && shares > 1 ? scratch.take(sets * shares * set_floats) : nullptr;
  const auto partial_sum = [&](Index item) {
    const Box gradient = gradient_of(item / shares);
    return dense(partial + item * set_floats, gradient.shape, gradient.channels_last());
  };
  run_parts(threads, [&](int part, int parts) {
    const auto [first, last] = share(sets * shares, part, parts);
    for (Index item = first; item < last; ++item) {
      const Index set = item / shares;
      const auto [begin, end] =
          share(regions, static_cast<int>(item % shares), static_cast<int>(shares));
      if (!sums || shares > 1) {
        compute_regions(pieces, set, begin, end, sums ? partial_sum(item) : Box{});
        continue;
      }
      Scratch own;
      const Box gradient = gradient_of(set);
      const Box sum = regions > 1 ? new_box(gradient, own) : staged(gradient, false, own);
      compute_regions(pieces, set, begin, end, sum);
      if (sum.data != gradient.data) copy(sum, gradient);
    }
  });
  for (Index set = 0; partial != nullptr && set < sets; ++set) {
    for (Index i = 1; i < shares; ++i)
      add(partial_sum(set * shares + i), partial_sum(set * shares));
    copy(partial_sum(set * shares), gradient_of(set));
  }
}

Box box_of(const Operand& operand) {
  Box box{operand.data, operand.dtype, {1, 1, 1, 1, 1}, {}};
  for (int axis = 0; axis < operand.rank; ++axis) {
    const int place = axis < 2 ? axis : axis + Box::rank - operand.rank;
    box.shape[place] = operand.shape[axis];
    box.strides[place] = operand.strides[axis];
  }
  return box;
}

void convolve(const Arguments& arguments, Pass pass, int x, int weight, int out,
              const Operand& bias = {}) {
  const Operand* const operands = arguments.operands;
  Convolution c{pass,
                box_of(operands[x]),
                box_of(operands[weight]),
                box_of(operands[out]),
                nullptr,
                arguments.attributes[schema::groups],
                {1, 1, 1},
                {1, 1, 1},
                {}};
  for (int axis = Box::rank - operands[x].rank, given = 0; axis < 3; ++axis, ++given) {
    c.stride[axis] = arguments.attributes[schema::stride + given];
    c.padding[axis] = arguments.attributes[schema::padding + given];
    c.dilation[axis] =
        c.weight.shape[2 + axis] > 1 ? arguments.attributes[schema::dilation + given] : 1;
  }
  convolve(c, bias);
}

}  // namespace

std::shared_ptr<const void> prepare_convolution(const tenon_signature& signature,
                                                std::span<const Index>) {
  if (signature.operands[0]->dtype == TENON_F64) hal::decline("oneDNN has no f64 convolution");
  prepare_onednn_convolution();
  return nullptr;
}

void convolution(const Arguments& arguments) {
  convolve(arguments, Pass::forward, 0, 1, 3, arguments.operands[2]);
}

void convolution_backward_input(const Arguments& arguments) {
  convolve(arguments, Pass::backward_input, 2, 1, 0);
}

void convolution_backward_weight(const Arguments& arguments) {
  convolve(arguments, Pass::backward_weight, 0, 2, 1);
}

void conv1d(const Arguments& arguments) {
  const auto box = [&](int place) {
    Box turned = box_of(arguments.operands[place]);
    std::swap(turned.shape[1], turned.shape[4]);
    std::swap(turned.strides[1], turned.strides[4]);
    return turned;
  };
  const Index stride = arguments.attributes[0], padding = arguments.attributes[1];
  convolve({Pass::forward,
            box(0),
            box(1),
            box(3),
            nullptr,
            arguments.attributes[2],
            {1, 1, stride},
            {1, 1, 1},
            {0, 0, padding}},
           arguments.operands[2]);
}

}  // namespace tenon::cpu
