#include "onednn_matmul.hpp"

#include <array>
#include <string_view>
#include <vector>

#include "onednn.hpp"

namespace tenon::cpu {
namespace {

using Layout = dnnl::memory::desc;
using Type = dnnl::memory::data_type;

bool lies_by_rows(const Matrix& matrix) {
  return matrix.row(0).stride == 1 && (matrix.rows == 1 || matrix.row_stride >= matrix.columns);
}

// oneDNN tells the order from a stride of 1, which an extent of 1 would leave unclear.
Layout layout_of(const Matrix& matrix) {
  const Type type = matrix.dtype == TENON_F32 ? Type::f32 : Type::bf16;
  using Strides = dnnl::memory::dims;
  return {{matrix.rows, matrix.columns},
          type,
          lies_by_rows(matrix) ? Strides{std::max(matrix.row_stride, matrix.columns), 1}
                               : Strides{1, std::max(matrix.column_stride, matrix.rows)}};
}

dnnl::matmul::primitive_desc describe(const Layout& a, const Layout& b, const Layout& out,
                                      bool accumulate) {
  dnnl::primitive_attr attributes = onednn::attributes();
  if (accumulate) {
    dnnl::post_ops after;
    after.append_sum();
    attributes.set_post_ops(after);
  }
  return onednn::describe<dnnl::matmul>(attributes, std::tuple{}, a, b, out);
}

// Each of these takes its sizes when it runs, so an f32 product never waits for new code, nor can
// it fail for want of room for it. Never freed: a stream may still multiply during exit.
using AnySize = std::array<onednn::Primitive, 8>;
const AnySize* any_size = nullptr;
bool bf16_products = false;

AnySize make_any_size() {
  const Index any = DNNL_RUNTIME_DIM_VAL;
  const Layout layouts[]{{{any, any}, Type::f32, dnnl::memory::dims{1, any}},
                         {{any, any}, Type::f32, dnnl::memory::dims{any, 1}}};
  AnySize all;
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i] =
        onednn::Primitive(describe(layouts[i / 4], layouts[i / 2 % 2], layouts[1], i % 2 != 0));
  }
  return all;
}

// Only the "brg" implementations use the processor's bf16 instructions, and keep their code in the
// primitive.
bool is_native(const dnnl::matmul::primitive_desc& descriptor) {
  return descriptor && std::string_view(descriptor.impl_info_str()).starts_with("brg");
}

bool run(const Matrix& a, const Matrix& b, const Matrix& out, bool accumulate) {
  const Layout left = layout_of(a), right = layout_of(b), result = layout_of(out);
  const auto with = [&](const onednn::Primitive& primitive) {
    if (!primitive) return false;
    primitive({{DNNL_ARG_SRC, left, a.data},
               {DNNL_ARG_WEIGHTS, right, b.data},
               {DNNL_ARG_DST, result, out.data}});
    return true;
  };
  const Index adds = accumulate ? 1 : 0;
  if (a.dtype == TENON_F32) {
    return with((*any_size)[(lies_by_rows(a) ? 4 : 0) + (lies_by_rows(b) ? 2 : 0) + adds]);
  }
  const Index key[]{a.rows,       a.columns,       b.columns,      a.row_stride, a.column_stride,
                    b.row_stride, b.column_stride, out.row_stride, adds};
  const auto primitive = onednn::cached(key, [&] {
    const auto descriptor = describe(left, right, result, accumulate);
    return is_native(descriptor) ? onednn::Primitive(descriptor) : onednn::Primitive();
  });
  return primitive && with(*primitive);
}

void use_each_family_of_code() {
  if (any_size == nullptr) any_size = new AnySize(make_any_size());
  constexpr Index side = 64;
  std::vector<float> zeros(side * side), results(side * side);
  const Matrix plain = plain_matrix(zeros.data(), side, side, side);
  for (const Index rows : {Index{1}, Index{4}, side}) {
    for (const Index columns : {Index{1}, Index{4}, side}) {
      for (const Matrix& a : {plain, plain.transposed()}) {
        for (const Matrix& b : {plain, plain.transposed()}) {
          run(a.row_range(0, rows), b.column_range(0, columns),
              plain_matrix(results.data(), rows, columns, side), false);
        }
      }
    }
  }
  Matrix halves = plain;
  halves.dtype = TENON_BF16;
  bf16_products =
      is_native(describe(layout_of(halves), layout_of(halves), layout_of(plain), false));
}

}  // namespace

void prepare_onednn_matmul() {
  [[maybe_unused]] static const bool prepared =
      (onednn::start([] { use_each_family_of_code(); }), true);
}

bool has_bf16_products() { return bf16_products; }

bool suits_onednn(const Matrix& matrix, tenon_dtype dtype) {
  return matrix.dtype == dtype && (lies_by_rows(matrix) || lies_by_rows(matrix.transposed()));
}

bool onednn_matmul(const Matrix& a, const Matrix& b, const Matrix& out, bool accumulate) {
  bool done = false;
  onednn::visit([&] { done = run(a, b, out, accumulate); });
  return done;
}

}  // namespace tenon::cpu
