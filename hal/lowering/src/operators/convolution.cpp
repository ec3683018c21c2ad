// Convolution and its gradients, as products with patches of the input: a row for each position of
// the output, with a column for each tap and channel. They are made for a few positions at a time.
#include "tenon/hal/operators/convolution.hpp"

#include "lowerings.hpp"

namespace tenon::lowering {
namespace {

namespace convolution = schemas::convolution;

std::int64_t positions_of(const View& image) { return product(std::span(image.shape).subspan(2)); }

// The arguments have the shapes of the input, the weight and the output.
class Geometry {
 public:
  Geometry(Recipe& recipe, const View& x, const View& weight, const View& out)
      : recipe_(recipe),
        x_(x.shape),
        weight_(weight.shape),
        out_(out.shape),
        groups_(recipe.attributes[convolution::groups]),
        taps_(positions_of(weight)),
        inputs_(positions_of(x)),
        outputs_(positions_of(out)),
        // Working out the places takes about as much room as eight channels do.
        row_size_(std::max(std::max<std::int64_t>(x.extent(1), 8) * taps_, out.extent(1))) {}

  std::int64_t groups() const { return groups_; }
  std::int64_t rounding() const { return recipe_.attributes[convolution::rounding]; }
  std::vector<Range> images() const {
    return chunks(x_[0], std::max(row_size_ * outputs_, x_[1] * inputs_));
  }
  std::vector<Range> positions() const { return chunks(outputs_, row_size_); }

  // Below, an image is [B, C, positions...], and a flat one [B, C, positions].
  static Extents flat_shape(const View& image) {
    return {image.extent(0), image.extent(1), positions_of(image)};
  }
  // [G, B, positions, C / G]. It is a copy unless the image can be viewed as a flat one.
  View grouped(const View& image) const {
    return recipe_.reshaped(image, flat_shape(image))
        .view({image.extent(0), groups_, image.extent(1) / groups_, positions_of(image)})
        .permute({1, 0, 3, 2});
  }
  // `image` if it has that dtype and `grouped` gives a view of it, and else a temporary.
  View writable(const View& image, tenon_dtype dtype) const {
    const bool suits = image.dtype == dtype && image.view(flat_shape(image));
    return suits ? image : recipe_.temporary(dtype, image.shape);
  }

  // The weight with its channels last.
  static View by_tap(const View& weight) {
    std::vector<int> axes{0};
    for (int axis = 2; axis < weight.rank(); ++axis) axes.push_back(axis);
    axes.push_back(1);
    return weight.permute(axes);
  }
  Extents filters_shape() const { return {groups_, weight_[0] / groups_, taps_ * weight_[1]}; }
  View filters(const View& weight) const {
    return recipe_.reshaped(by_tap(weight), filters_shape());
  }

  // A grouped output's positions as the rows of a matrix for each group.
  static Extents matrix_shape(const View& out) {
    return {out.extent(0), out.extent(1) * out.extent(2), out.extent(3)};
  }
  View matrix(const View& out) const { return recipe_.reshaped(out, matrix_shape(out)); }

  // For patches: [G, images, positions * taps, C / G], and the same as a matrix for each group.
  std::array<View, 2> patch_room(tenon_dtype dtype, std::int64_t images, Range part) const {
    const View room = recipe_.temporary(dtype, {groups_, images, part.count * taps_, weight_[1]});
    return {room, room.view({groups_, images * part.count, taps_ * weight_[1]})};
  }

  // For each of those positions and each tap, the place among the input's positions, or -1 in the
  // padding: [positions * taps, 1].
  View places(Range part) const {
    Expr position = index(0) + number(part.first), tap = index(1), place, inside;
    std::int64_t pitch = 1;
    for (std::size_t d = x_.size() - 2; d-- > 0;) {
      const auto setting = [&](std::size_t first) { return number(recipe_.attributes[first + d]); };
      const Expr at = next_digit(position, out_, d) * setting(convolution::stride) +
                      next_digit(tap, weight_, d) * setting(convolution::dilation) -
                      setting(convolution::padding);
      const Expr within = is_within(at, number(x_[2 + d]));
      place = place ? place + at * number(pitch) : at;
      inside = inside ? inside & within : within;
      pitch *= x_[2 + d];
    }
    return recipe_.evaluate({part.count, taps_}, select(inside, place, -1), number(pitch).dtype())
        .view({part.count * taps_, 1});
  }

  // `x` is grouped. Gives a matrix for each group.
  View patches(const View& x, Range part) const {
    const auto [room, rows] = patch_room(x.dtype, x.extent(1), part);
    const View from = places(part);
    if (inputs_ == 0) {
      recipe_.assign(room, 0);
    } else if (is_padded()) {
      take(recipe_, x, 2, recipe_.evaluate(from.shape, maximum(from, 0)), room);
      recipe_.assign(room, select(recipe_.evaluate(from.shape, from >= 0), room, 0));
    } else {
      take(recipe_, x, 2, from, room);
    }
    return rows;
  }

 private:
  // Takes the index along axis d of positions off a flat index. Later axes are off already.
  static Expr next_digit(Expr& flat, const Extents& shape, std::size_t d) {
    if (d == 0) return flat;
    const Expr extent = number(shape[2 + d]), whole = flat;
    flat = whole / extent;
    return whole - flat * extent;
  }

  bool is_padded() const {
    const auto padding = std::span(recipe_.attributes).subspan(convolution::padding, x_.size() - 2);
    return std::ranges::max(padding) != 0;
  }

  Recipe& recipe_;
  Extents x_, weight_, out_;
  std::int64_t groups_, taps_, inputs_, outputs_;
  std::int64_t row_size_;  // the elements of a temporary for each position of the output
};

}  // namespace

void lower_conv1d(Recipe& recipe) {
  const auto [x, weight, bias, out] = operands_of<4>(recipe);
  const std::int64_t stride = recipe.attributes[0], padding = recipe.attributes[1];
  recipe.call(convolution::schema,
              {x.transpose(1, 2), weight.transpose(1, 2), bias, out.transpose(1, 2)},
              {stride, 1, 1, padding, 0, 0, 1, 1, 1, recipe.attributes[2]});
}

void lower_convolution(Recipe& recipe) {
  const auto [x, weight, bias, out] = operands_of<4>(recipe);
  const Geometry geometry(recipe, x, weight, out);
  const View filters = geometry.filters(weight);
  const std::int64_t groups = geometry.groups();
  for (const Range images : geometry.images()) {
    const View input = geometry.grouped(slice(x, 0, images));
    const View wanted = slice(out, 0, images), output = geometry.writable(wanted, out.dtype);
    for (const Range part : geometry.positions()) {
      const View target = slice(geometry.grouped(output), 2, part);
      Product product{.a = geometry.patches(input, part),
                      .b = filters,
                      .out = target.view(Geometry::matrix_shape(target)),
                      .transpose_b = true,
                      .rounding = geometry.rounding()};
      // `matmul` has one bias for all its matrices.
      if (product.out && (!bias || groups == 1)) {
        product.bias = bias;
        matmul(recipe, product);
        continue;
      }
      product.out = recipe.temporary(work_type(out.dtype), Geometry::matrix_shape(target));
      matmul(recipe, product);
      const View sums = product.out.view(target.shape);
      recipe.assign(target, bias ? sums + bias.view({groups, 1, 1, target.extent(3)}) : sums);
    }
    if (output != wanted) copy(recipe, output, wanted);
  }
}

void lower_convolution_backward_input(Recipe& recipe) {
  const auto [grad_out, weight, grad_x] = operands_of<3>(recipe);
  const Geometry geometry(recipe, grad_x, weight, grad_out);
  const View filters = geometry.filters(weight);
  const tenon_dtype work = work_type(grad_x.dtype);
  for (const Range images : geometry.images()) {
    const View given = geometry.grouped(slice(grad_out, 0, images));
    const View wanted = slice(grad_x, 0, images), sums = geometry.writable(wanted, work);
    recipe.assign(sums, 0);
    for (const Range part : geometry.positions()) {
      const auto [room, rows] = geometry.patch_room(work, images.count, part);
      matmul(recipe, {.a = geometry.matrix(slice(given, 2, part)),
                      .b = filters,
                      .out = rows,
                      .rounding = geometry.rounding()});
      put(recipe, schemas::put::add, room, 2, geometry.places(part), geometry.grouped(sums));
    }
    if (sums != wanted) copy(recipe, sums, wanted);
  }
}

void lower_convolution_backward_weight(Recipe& recipe) {
  const auto [x, grad_out, grad_weight] = operands_of<3>(recipe);
  const Geometry geometry(recipe, x, grad_weight, grad_out);
  const View sums = recipe.temporary(work_type(grad_weight.dtype), geometry.filters_shape());
  for (const Range images : geometry.images()) {
    const View input = geometry.grouped(slice(x, 0, images));
    const View given = geometry.grouped(slice(grad_out, 0, images));
    for (const Range part : geometry.positions()) {
      // The operands change places here, so neither may be rounded to the other's dtype.
      matmul(recipe, {.a = geometry.matrix(slice(given, 2, part)),
                      .b = geometry.patches(input, part),
                      .out = sums,
                      .transpose_a = true,
                      .accumulate = images.first != 0 || part.first != 0,
                      .rounding = geometry.rounding() & schemas::to_tf32});
    }
  }
  const View wanted = Geometry::by_tap(grad_weight);
  copy(recipe, sums.view(wanted.shape), wanted);
}

}  // namespace tenon::lowering
