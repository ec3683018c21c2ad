// Cases for a network's layers, and for their gradients.
#include "operators/fixture.hpp"

namespace tenon::conform {
namespace {

struct Product {
  Index batch, rows, inner, columns;
  int transpose_a = 0, transpose_b = 0, accumulate = 0;
  bool bias = false;
  tenon_dtype weights = 0;  // if set, the dtype of b, with f32 for the rest

  // Bits 0 to 3 of `form` choose the four switches.
  Product in_form(int form) const {
    return {batch,         rows,          inner,     columns, form & 1,
            form >> 1 & 1, form >> 2 & 1, form >= 8, weights};
  }

  Call operator()(Inputs& in) const {
    const auto dtype = [&] { return weights != 0 ? TENON_F32 : in.float_dtype(); };
    const Shape a = transpose_a != 0 ? Shape{batch, inner, rows} : Shape{batch, rows, inner};
    const Shape b = transpose_b != 0 ? Shape{batch, columns, inner} : Shape{batch, inner, columns};
    const Shape out{batch, rows, columns};
    return {"matmul",
            {in.reals(dtype(), a), in.reals(weights != 0 ? weights : dtype(), b),
             bias ? in.reals(dtype(), {columns}) : Array(),
             accumulate != 0 ? in.reals(dtype(), out) : Array(dtype(), out, {not_a_number})},
            {transpose_a, transpose_b, accumulate}};
  }
};

TEST_F(Operator, matmul_forms) {
  for (int form = 0; form < 16; ++form) {
    sweep(Product{2, 5, 7, 3}.in_form(form));
    probe(Product{1, 1, 19, 21}.in_form(form));
    probe(Product{1, 19, 5, 18}.in_form(form));
  }
  for (const int form : {0, 3, 13, 14}) {
    for (const Product& product : {Product{1, 1, 1, 1}, {3, 4, 1, 5}, {1, 6, 9, 1}}) {
      sweep(product.in_form(form));
    }
  }
}

TEST_F(Operator, matmul_with_no_inner_dimension) {
  for (const int form : {0, 3, 4, 10, 13}) {
    probe(Product{2, 3, 0, 5}.in_form(form));
    probe(Product{1, 37, 0, 19}.in_form(form));
  }
}

TEST_F(Operator, matmul_few_rows) {
  int form = 0;
  for (const Index rows : {1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 32, 33}) {
    probe_large(Product{1, rows, 83, 71}.in_form(2));
    probe_large(Product{2, rows, 35, 67}.in_form(form++));
  }
  for (const int big_form : {0, 10, 14}) {
    probe_large(Product{1, 1, 293, 517}.in_form(big_form));
    probe_large(Product{1, 6, 1031, 131}.in_form(big_form));
  }
}

TEST_F(Operator, matmul_many_rows) {
  for (const int form : {0, 5, 10, 15}) probe_large(Product{1, 131, 139, 149}.in_form(form));
  probe_large(Product{3, 67, 33, 65}.in_form(10));
  probe_large(Product{1, 64, 64, 128}.in_form(2));
  probe_large(Product{1, 41, 1100, 37}.in_form(13));
  probe_large(Product{1, 37, 19, 2100}.in_form(14));
}

TEST_F(Operator, matmul_does_not_round_activations) {
  for (const tenon_dtype weights : {TENON_BF16, TENON_F16}) {
    for (const int form : {0, 2, 14}) {
      for (const Index rows : {1, 5, 35}) {
        probe(Product{.batch = 1, .rows = rows, .inner = 19, .columns = 21, .weights = weights}
                  .in_form(form));
      }
    }
    probe_large(Product{1, 4, 576, 259, 0, 1, 0, true, weights});
    probe_large(Product{1, 40, 130, 700, 0, 1, 0, true, weights});
  }
}

Case product_v2(const Product& product, int rounding) {
  return [=](Inputs& in) {
    Call call = product(in);
    call.attributes.push_back(rounding);
    return Call("matmul", call.operands, call.attributes);
  };
}

TEST_F(Operator, matmul_in_f64) {
  for (int form = 0; form < 16; ++form)
    probe_f64(product_v2(Product{2, 5, 19, 7}.in_form(form), form % 4));
  probe_f64(product_v2(Product{2, 3, 0, 5}.in_form(13), 0));
  probe_f64(product_v2(Product{1, 1, 37, 1}.in_form(2), 0));
  if (!settings.small) probe_f64(product_v2(Product{2, 67, 139, 71}.in_form(14), 0));
}

TEST_F(Operator, matmul_of_integers) {
  const auto integers = [](tenon_dtype dtype, const Product& product) {
    return [=](Inputs& in) {
      Call call = product_v2(product, 0)(in);
      for (Array& operand : call.operands) {
        if (operand.present()) operand = in.bits(dtype, operand.shape());
      }
      return call;
    };
  };
  int form = 0;
  for (const tenon_dtype dtype :
       dtypes_in(hal::dtypes::reals & ~(hal::dtypes::all_floats | hal::dtypes::boolean))) {
    for (int i = 0; i < 4; ++i) once(integers(dtype, Product{2, 5, 19, 7}.in_form(form += 5)));
    once(integers(dtype, Product{1, 3, 0, 5}.in_form(form)));
  }
  probe_large(integers(TENON_I64, Product{1, 67, 139, 71}.in_form(14)));
}

TEST_F(Operator, matmul_that_may_round) {
  for (const int rounding : {1, 2, 3}) {
    for (const int form : {0, 2, 5, 14}) {
      probe(product_v2(Product{2, 5, 19, 7}.in_form(form), rounding));
      for (const tenon_dtype weights : {TENON_BF16, TENON_F16}) {
        once(product_v2(
            Product{.batch = 1, .rows = 35, .inner = 19, .columns = 21, .weights = weights}.in_form(
                form),
            rounding));
      }
    }
    probe_large(product_v2(Product{1, 67, 130, 71, 0, 1, 0, true, TENON_BF16}, rounding));
  }
}

struct Convolution {
  Index batch, frames, inputs, outputs, taps, stride, padding, groups;
  bool bias = true;

  Call operator()(Inputs& in) const {
    return {"conv1d",
            {in.floats({batch, frames, inputs * groups}), in.floats({outputs, taps, inputs}),
             bias ? in.floats({outputs}) : Array(),
             in.out({batch, (frames + 2 * padding - taps) / stride + 1, outputs})},
            {stride, padding, groups}};
  }
};

TEST_F(Operator, conv1d) {
  for (const Convolution& size : {Convolution{1, 1, 1, 1, 1, 1, 0, 1},
                                  {2, 11, 3, 5, 3, 1, 1, 1},
                                  {2, 43, 1, 7, 10, 5, 0, 1, false},
                                  {1, 12, 2, 9, 4, 2, 2, 3},
                                  {2, 9, 1, 4, 3, 1, 1, 4, false}}) {
    sweep(size);
  }
  probe(Convolution{1, 3, 2, 3, 8, 1, 4, 1});   // more taps than frames
  probe(Convolution{1, 4, 2, 3, 2, 1, 5, 1});   // outputs that see only padding
  probe(Convolution{1, 17, 2, 3, 2, 5, 0, 1});  // frames that no tap sees
  probe(Convolution{2, 0, 2, 3, 2, 1, 2, 1});
  probe(Convolution{2, 5, 0, 3, 2, 1, 0, 1});
  probe_large(Convolution{2, 301, 37, 67, 3, 2, 1, 1});
  probe_large(Convolution{1, 5003, 1, 35, 10, 5, 0, 1, false});
  probe_large(Convolution{2, 71, 12, 48, 32, 1, 16, 4});
}

const std::vector<Shape> row_shapes{{1, 1}, {3, 7}, {5, 67}, {2, 263}};
const std::vector<Shape> large_row_shapes{{517, 131}, {3, 5003}};

TEST_F(Operator, layer_norm) {
  const auto norm = [](const Shape& shape, bool bias, double epsilon) {
    return [=](Inputs& in) {
      return Call("layer_norm",
                  {in.floats(shape, -1, 3), in.floats({shape[1]}),
                   bias ? in.floats({shape[1]}) : Array(), in.out(shape)},
                  {}, {epsilon});
    };
  };
  for (const Shape& shape : row_shapes) sweep(norm(shape, true, 1e-5));
  sweep(norm({4, 19}, false, 0.5));
  for (const Shape& shape : large_row_shapes) probe_large(norm(shape, true, 1e-5));
  // The variance must not be taken as a difference of two large sums.
  Inputs in(1);
  Call call = norm({3, 131}, true, 1e-5)(in);
  call.operands[0] = in.floats({3, 131}, 999, 1001);
  verify(call);
}

Call layer_norm_gradients(Inputs& in, const Shape& shape, double epsilon) {
  return {"layer_norm_backward",
          {in.floats(shape, -1, 3), in.floats({shape[1]}), in.floats(shape), in.out(shape),
           Array(TENON_F32, {shape[1]}), Array(TENON_F32, {shape[1]})},
          {},
          {epsilon}};
}

TEST_F(Operator, layer_norm_backward) {
  const auto backward = [](const Shape& shape, double epsilon) {
    return [=](Inputs& in) { return layer_norm_gradients(in, shape, epsilon); };
  };
  for (const Shape& shape : row_shapes) sweep(backward(shape, 1e-5));
  probe(backward({35, 5}, 0.5));
  probe(backward({0, 5}, 1e-5));
  for (const Shape& shape : large_row_shapes) probe_large(backward(shape, 1e-5));
}

TEST_F(Operator, layer_norm_backward_matches_finite_differences) {
  Inputs in(1);
  const Call call = layer_norm_gradients(in, {3, 11}, 1e-2);
  const auto backward = verify(call);
  if (!backward) return;
  Call forward("layer_norm", {call.operands[0], call.operands[1], in.floats({11}), in.out({3, 11})},
               {}, {1e-2});
  const auto loss = [&] { return dot(reference(forward).outputs[3].values, call.operands[2]); };
  expect_gradient("grad_x", backward->operands[3], forward.operands[0], loss);
  expect_gradient("grad_weight", backward->operands[4], forward.operands[1], loss);
  expect_gradient("grad_bias", backward->operands[5], forward.operands[2], loss);
}

TEST_F(Operator, rms_norm) {
  const auto norm = [](const Shape& shape, double range, double epsilon) {
    return [=](Inputs& in) {
      return Call("rms_norm",
                  {in.floats(shape, -range, range), in.floats({shape[1]}), in.out(shape)}, {},
                  {epsilon});
    };
  };
  for (const Shape& shape : row_shapes) sweep(norm(shape, 2, 1e-5));
  probe(norm({4, 19}, 1, 0.5));
  probe(norm({4, 19}, 3000, 1e-5));  // squares that f16 cannot hold
  probe(norm({4, 19}, 0, 1e-5));
  for (const Shape& shape : large_row_shapes) probe_large(norm(shape, 2, 1e-5));
}

// Frames past a length are NaN.
Case group_norm_case(const Shape& shape, Index groups, const std::vector<double>& lengths = {}) {
  return [=](Inputs& in) {
    Array x = in.floats(shape, -1, 3);
    for (Index b = 0; b < std::ssize(lengths); ++b) {
      const auto valid = static_cast<Index>(lengths[b]);
      if (valid < 0 || valid > shape[1]) continue;
      x.set_range((b * shape[1] + valid) * shape[2], (shape[1] - valid) * shape[2], not_a_number);
    }
    return Call("group_norm",
                {x, in.floats({shape[2]}), in.floats({shape[2]}),
                 lengths.empty() ? Array() : ints(lengths), in.out(shape)},
                {groups}, {1e-3});
  };
}

TEST_F(Operator, group_norm) {
  sweep(group_norm_case({1, 1, 1}, 1));
  sweep(group_norm_case({2, 7, 6}, 2));
  sweep(group_norm_case({2, 5, 19}, 1, {5, 2}));
  sweep(group_norm_case({4, 13, 5}, 5, {13, 0, 1, 7}));
  probe(group_norm_case({1, 270, 2}, 2, {263}));
  probe_large(group_norm_case({2, 1031, 37}, 37, {1031, 600}));
  probe_large(group_norm_case({3, 131, 96}, 4));
}

// Every element of the first operand becomes `value`. Epsilon is small, to magnify a mean's error.
Case constant(const Case& make, double value) {
  return [=](Inputs& in) {
    Call call = make(in);
    call.operands[0].set_range(0, call.operands[0].size(), value);
    call.scalars[0].real = 1e-5;
    return call;
  };
}

const std::pair<Index, double> constant_rows[]{{7, 1234.567}, {768, 12.345}, {771, -1234.567}};

TEST_F(Operator, layer_norm_of_constant_rows) {
  const auto norm = [](Index width) {
    return [=](Inputs& in) {
      return Call("layer_norm",
                  {in.out({2, width}), in.floats({width}), Array(), in.out({2, width})}, {}, {0});
    };
  };
  for (const auto& [width, value] : constant_rows) probe(constant(norm(width), value));
  probe_large(constant(norm(96000), 12.345));
}

TEST_F(Operator, layer_norm_backward_of_constant_rows) {
  for (const auto& row : constant_rows) {
    probe(constant([=](Inputs& in) { return layer_norm_gradients(in, {2, row.first}, 0); },
                   row.second));
  }
}

TEST_F(Operator, group_norm_of_constant_groups) {
  for (const auto& [width, value] : constant_rows) {
    probe(constant(group_norm_case({1, width, 2}, 2), value));
    probe(constant(group_norm_case({2, 3, width}, 1, {3, 2}), value));
  }
  probe_large(constant(group_norm_case({1, 96000, 1}, 1), 12.345));
}

TEST_F(Operator, group_norm_bad_lengths) {
  for (const double length : {-1.0, 8.0, 0x1p31 - 1}) {
    probe(group_norm_case({3, 7, 6}, 3, {4, length, 7}));
  }
}

TEST_F(Operator, softmax) {
  for (const int log : {0, 1}) {
    const auto softmax = [=](const Shape& shape, double least, double most) {
      return [=](Inputs& in) {
        return Call("softmax", {in.floats(shape, least, most), in.out(shape)}, {log});
      };
    };
    for (const Shape& shape : row_shapes) sweep(softmax(shape, -5, 5));
    probe(softmax({3, 37}, 500, 520));
    probe(softmax({3, 37}, -520, -500));
    probe(softmax({3, 37}, -200, 200));
    probe([=](Inputs& in) {  // masked entries
      Call call = softmax({2, 300}, -5, 5)(in);
      call.operands[0].set_range(0, 290, -infinity);
      call.operands[0].set_range(310, 290, -infinity);
      return call;
    });
    for (const Shape& shape : large_row_shapes) probe_large(softmax(shape, -5, 5));
  }
}

TEST_F(Operator, rope) {
  const auto rope = [](const Shape& shape, Index farthest) {
    return [=](Inputs& in) {
      return Call("rope", {in.floats(shape), in.integers(TENON_I32, {shape[0]}, -3, farthest),
                           in.reals(TENON_F32, {shape[2] / 2}, 0, 1), in.out(shape)});
    };
  };
  for (const Shape& shape : {Shape{1, 1, 2}, {3, 2, 6}, {5, 3, 38}, {2, 1, 270}}) {
    sweep(rope(shape, 50));
  }
  probe(rope({7, 2, 64}, 130000));
  probe_large(rope({131, 9, 64}, 8000));
}

}  // namespace
}  // namespace tenon::conform
