#include "tool/layout.hpp"

#include <algorithm>

#include "tenon/hal/dtype.hpp"
#include "tenon/hal/plugin.h"
#include "tool/random.hpp"

namespace tenon::conform {
namespace {

constexpr Index vector_bytes = 16;

bool repeats_along(const Array& array, std::size_t axis) {
  const Index inner = element_count({array.shape().begin() + axis + 1, array.shape().end()});
  for (Index i = 0; i < array.size(); ++i) {
    if (i / inner % array.extent(axis) > 0 && array.bits(i) != array.bits(i - inner)) return false;
  }
  return true;
}

Layout place(const Array& array, Placement placement, bool read_only, Random& random) {
  const bool mixed = placement == Placement::mixed;
  if (mixed) placement = static_cast<Placement>(random.below(static_cast<int>(Placement::mixed)));
  const std::size_t rank = array.shape().size();
  const Index lanes = vector_bytes / hal::element_size(array.dtype());
  Layout layout{.strides = Shape(rank)};
  Index step = placement == Placement::strided ? 2 : 1;
  for (std::size_t n = 0; n < rank; ++n) {
    const std::size_t axis = placement == Placement::transposed ? n : rank - 1 - n;
    if (array.extent(axis) == 1 && placement != Placement::contiguous) {
      layout.strides[axis] = 12345;  // it means nothing, so a kernel must not rely on it
    } else if (placement != Placement::broadcast || !read_only || !repeats_along(array, axis)) {
      layout.strides[axis] = step;
      step *= std::max<Index>(array.extent(axis), 1);
      if (placement == Placement::padded || placement == Placement::strided) step += 3;
      if (placement == Placement::aligned) step += lanes - step % lanes;
    }
  }
  if (placement != Placement::contiguous && array.size() > 0) {
    layout.offset = static_cast<Index>(1 + 2 * random.below(3));
    if (placement == Placement::aligned) layout.offset *= lanes;
  }
  layout.understated = mixed && rank > 0 && random.below(4) == 0;
  return layout;
}

std::int32_t layout_class(const Shape& shape, const Layout& layout) {
  if (layout.understated) return TENON_LAYOUT_STRIDED;
  bool contiguous = true;
  Index step = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; step *= shape[axis]) {
    contiguous &= shape[axis] == 1 || layout.strides[axis] == step;
  }
  if (contiguous || step == 0) return TENON_LAYOUT_CONTIGUOUS;
  return shape.back() == 1 || layout.strides.back() == 1 ? TENON_LAYOUT_UNIT_INNER
                                                         : TENON_LAYOUT_STRIDED;
}

}  // namespace

std::vector<Layout> lay_out(const Call& call, const Arrangement& arrangement) {
  Random random(arrangement.seed);
  std::vector<Layout> layouts(call.operands.size());
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    const Array& array = call.operands[i];
    if (!array.present()) continue;
    layouts[i] =
        array.layout ? *array.layout : place(array, arrangement.placement, !call.writes(i), random);
  }
  for (const auto& [written, read] : arrangement.in_place) layouts[written] = layouts[read];
  return layouts;
}

Index span_of(const Shape& shape, const Shape& strides) {
  if (element_count(shape) == 0) return 0;
  Index span = 1;
  for (std::size_t d = 0; d < shape.size(); ++d) span += (shape[d] - 1) * strides[d];
  return span;
}

tenon_operand_type operand_type(const Array& array, const Layout& layout, std::uint64_t traits) {
  const Shape& shape = array.shape();
  tenon_operand_type type{sizeof type, array.dtype(), static_cast<std::uint32_t>(shape.size()),
                          layout_class(shape, layout)};
  if ((traits & TENON_TRAIT_SPECIALISES) == 0 || layout.understated) return type;
  const Index size = hal::element_size(array.dtype());
  if (std::max(array.size(), span_of(shape, layout.strides) * size) < Index{1} << 31) {
    type.classes |= TENON_OPERAND_SMALL;
  }
  return type;
}

std::string layout_text(const Call& call, const Arrangement& arrangement) {
  const std::vector<Layout> layouts = lay_out(call, arrangement);
  std::string text;
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    const Array& array = call.operands[i];
    if (!array.present()) continue;
    text.append("\n  ").append(call.schema->operands[i].name).append(": strides");
    for (const Index stride : layouts[i].strides) text += " " + std::to_string(stride);
    text += ", view offset " +
            std::to_string(layouts[i].offset * hal::element_size(array.dtype())) +
            ", layout class " + std::to_string(layout_class(array.shape(), layouts[i]));
  }
  for (const auto& [written, read] : arrangement.in_place) {
    text.append("\n  ").append(call.schema->operands[written].name).append(" is in place on ");
    text.append(call.schema->operands[read].name);
  }
  return text;
}

}  // namespace tenon::conform
