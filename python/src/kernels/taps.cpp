#include "kernels/taps.hpp"

#include "kernels/folds.hpp"

namespace torch_tenon {
namespace {

// `shape` with `middle` in place of one axis.
tenon::Shape replaced(const tenon::Shape& shape, int axis, const tenon::Shape& middle) {
  tenon::Shape result;
  for (int each = 0; each < std::ssize(shape); ++each) {
    for (const int64_t extent : each == axis ? middle : tenon::Shape{shape[each]})
      result.push_back(extent);
  }
  return result;
}

// Values along one axis of `x`, to broadcast over the others.
View along(const View& values, const View& x, int axis, const tenon::Shape& middle) {
  tenon::Shape ones;
  for (int each = 0; each < x.rank(); ++each) ones.push_back(1);
  return values.view(replaced(ones, axis, middle));
}

View table_of(const Taps& taps, const Taps::Function& function) {
  return computed(function(expr::index(0), expr::index(1)), {taps.outputs, taps.count});
}

View places_for(const View& x, int axis, const Taps& taps) {
  return along(table_of(taps, taps.place), x, axis, {taps.outputs * taps.count});
}

// A tap of no weight has no effect, even as NaN.
Expr weighted(const Expr& values, const View& x, int axis, const Taps& taps) {
  View weights = table_of(taps, taps.weight);
  if (taps.normalises) weights = computed(Expr(weights) / summed(weights, {1}));
  const Expr weight = along(weights, x, axis, {taps.outputs, taps.count});
  return expr::select(weight == 0, 0, wide(values) * weight);
}

Tensor stored_like(const Tensor& model, const View& result) {
  const tenon::Shape& shape = result.shape();
  const at::MemoryFormat format = model.suggest_memory_format();
  if (format == at::MemoryFormat::Contiguous &&
      result.dtype() == stored_dtype(model.scalar_type())) {
    return wrap(result);
  }
  const Tensor out = new_tensor({shape.data(), shape.size()}, model.scalar_type(), format);
  tenon::copy(stream(), result, bits(out));
  return out;
}

}  // namespace

void require_positions(const Tensor& x, std::size_t axes) {
  const std::size_t rank = x.dim();
  TORCH_CHECK((rank == axes + 1 || rank == axes + 2) &&
                  c10::multiply_integers(x.sizes().slice(rank - axes - 1)) != 0,
              "Expected ", axes + 1, "D or ", axes + 2,
              "D (batch mode) tensor with possibly 0 batch ",
              "size and other non-zero dimensions for input, but got: ", x.sizes());
}

View tapped(const View& x, int axis, const Taps& taps) {
  return ops::take(stream(), x, axis, places_for(x, axis, taps))
      .view(replaced(x.shape(), axis, {taps.outputs, taps.count}));
}

Tensor resample(const Tensor& input, const AllTaps& all) {
  View x = bits(input);
  int axis = x.rank() - static_cast<int>(all.size());
  for (const Taps& taps : all) {
    if (taps.weight && !input.is_floating_point()) throw NotNative{"it is not given floats"};
    const tenon::Shape shape = replaced(x.shape(), axis, {taps.outputs});
    const View read = tapped(x, axis, taps);
    x = (taps.weight ? summed(weighted(read, x, axis, taps), {axis + 1}) : read).view(shape);
    ++axis;
  }
  return stored_like(input, x);
}

Tensor resample_backward(const Tensor& grad, const AllTaps& all) {
  View g = view(grad);
  int axis = g.rank() - static_cast<int>(all.size());
  for (const Taps& taps : all) {
    TORCH_CHECK(g.extent(axis) == taps.outputs, "grad_output has size ", grad.sizes(),
                ", and the output has ", taps.outputs, " on axis ", axis);
    View shares = g;
    if (taps.weight) {
      const View each = tenon::reshape(stream(), g, replaced(g.shape(), axis, {taps.outputs, 1}));
      shares = computed(weighted(each, g, axis, taps))
                   .view(replaced(g.shape(), axis, {taps.outputs * taps.count}));
    }
    const View sums =
        tenon::full(stream(), replaced(g.shape(), axis, {taps.inputs}), 0, wide_dtype(grad));
    ops::put(stream(), sums, axis, places_for(g, axis, taps), shares, ops::Combine::add);
    g = sums;
    ++axis;
  }
  return stored_like(grad, g);
}

}  // namespace torch_tenon
