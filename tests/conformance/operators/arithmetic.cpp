// Cases for the elementwise operators and reductions.
#include "tenon/hal/operators/arithmetic.hpp"

#include "operators/fixture.hpp"

namespace tenon::conform {
namespace {

namespace op = hal::operators;

Call binary_call(int kind, Array a, Array b, tenon_dtype result) {
  Array out(op::binary::compares(kind) ? TENON_BOOL : result, a.shape());
  return {"binary", {std::move(a), std::move(b), std::move(out)}, {kind}};
}

TEST_F(Operator, binary_floats) {
  const auto binary = [](int kind, const Shape& shape) {
    return [=](Inputs& in) {
      Array a = op::binary::compares(kind) ? in.integers(in.float_dtype(), shape, -2, 2)
                                           : in.floats(shape, -4, 4);
      Array b = op::binary::compares(kind) ? in.integers(in.float_dtype(), shape, -2, 2)
                                           : in.floats(shape, -4, 4);
      return binary_call(kind, std::move(a), std::move(b), in.float_dtype());
    };
  };
  for (const Shape& shape : elementwise_shapes) sweep(binary(op::binary::subtract, shape));
  for (int kind = op::binary::add; kind <= op::binary::less; ++kind) {
    sweep(binary(kind, {3, 2, 37}));
    probe([=](Inputs& in) {
      Array a = in.picks(in.float_dtype(), {263}, special_values);
      Array b = in.picks(in.float_dtype(), {263}, special_values);
      return binary_call(kind, std::move(a), std::move(b), in.float_dtype());
    });
  }
  probe_large(binary(op::binary::add, large_shape));
}

TEST_F(Operator, binary_broadcasts) {
  const Shape shape{settings.small ? 3 : 67, settings.small ? 37 : 1031};
  Inputs in(1);
  const Array full = in.floats(shape, 1, 2);
  const Array scalar(TENON_F32, shape, {1.5});
  const Array row(TENON_F32, shape, in.floats({shape[1]}, 1, 2).values());
  Array column(TENON_F32, shape);
  for (Index r = 0; r < shape[0]; ++r) column.set_range(r * shape[1], shape[1], full[r]);
  for (const Array& other : {scalar, row, column}) {
    verify(binary_call(op::binary::divide, full, other, TENON_F32), {Placement::broadcast});
    verify(binary_call(op::binary::subtract, other, full, TENON_F32),
           {Placement::broadcast, {{2, 1}}});
  }
  verify(binary_call(op::binary::multiply, row, column, TENON_F32), {Placement::broadcast});
}

TEST_F(Operator, binary_integers) {
  for (const tenon_dtype dtype : {TENON_I32, TENON_I64}) {
    for (int kind = op::binary::add; kind <= op::binary::less; ++kind) {
      if (kind == op::binary::divide) continue;
      const auto binary = [=](Inputs& in) {
        Array a = in.bits(dtype, {3, 23});
        Array b = in.bits(dtype, {3, 23});
        // Equal pairs, and pairs that only a float would take for equal.
        for (Index i = 0; i < 12; ++i) b.set_bits(i, a.bits(i) + i % 3 - 1);
        return binary_call(kind, std::move(a), std::move(b), dtype);
      };
      kind == op::binary::add ? sweep(binary) : probe(binary);
    }
  }
}

TEST_F(Operator, select) {
  const auto select = [](tenon_dtype dtype, const Shape& shape) {
    return [=](Inputs& in) {
      return Call("select", {in.bits(TENON_BOOL, shape), in.bits(dtype, shape),
                             in.bits(dtype, shape), Array(dtype, shape)});
    };
  };
  for (const Shape& shape : elementwise_shapes) sweep(select(TENON_F32, shape));
  for (const tenon_dtype dtype : {TENON_BOOL, TENON_F16, TENON_I64}) sweep(select(dtype, {3, 37}));
  for (tenon_dtype dtype = TENON_BOOL; dtype < TENON_F4; ++dtype) probe(select(dtype, {3, 23}));
  probe_large(select(TENON_F32, large_shape));
  Inputs in(1);
  verify(select(TENON_BOOL, {37})(in), {.in_place = {{3, 0}}});
}

TEST_F(Operator, unary) {
  const auto unary = [](int kind, const Shape& shape) {
    const double least = kind == op::unary::log || kind == op::unary::sqrt ? 1e-3 : -8;
    return [=](Inputs& in) {
      return Call("unary", {in.floats(shape, least, 8), in.out(shape)}, {kind}, {-1.75, 0.3});
    };
  };
  for (const Shape& shape : elementwise_shapes) sweep(unary(op::unary::silu, shape));
  for (int kind = op::unary::exp; kind <= op::unary::affine; ++kind) sweep(unary(kind, {3, 2, 47}));
  probe_large(unary(op::unary::gelu, large_shape));
}

TEST_F(Operator, unary_extremes) {
  for (int kind = op::unary::exp; kind <= op::unary::affine; ++kind) {
    std::vector<double> values{0,  -0.0, 1,   -1,   1e-6, -1e-6, 20,   -20,
                               80, -80,  100, -100, 1e4,  -1e4,  1e-3, not_a_number};
    // The limits of GELU and SiLU at infinity are left open.
    if (kind <= op::unary::sqrt || kind == op::unary::affine) {
      values.insert(values.end(), {infinity, -infinity});
    }
    probe([=](Inputs& in) {
      return Call("unary", {in.listed({37}, values), in.out({37})}, {kind}, {2, -1});
    });
  }
}

TEST_F(Operator, gelu_backward) {
  for (const int tanh : {0, 1}) {
    const auto backward = [=](const Shape& shape, double range) {
      return [=](Inputs& in) {
        return Call("gelu_backward",
                    {in.floats(shape, -range, range), in.floats(shape), in.out(shape)}, {tanh});
      };
    };
    for (const Shape& shape : elementwise_shapes) sweep(backward(shape, 6));
    probe(backward({67}, 200));
    probe_large(backward({67, 1031}, 6));
  }
}

TEST_F(Operator, gelu_backward_matches_finite_differences) {
  for (const int tanh : {0, 1}) {
    Inputs in(tanh);
    const Array grad_out = in.floats({41});
    Call forward("unary", {in.floats({41}, -4, 4), in.out({41})}, {op::unary::gelu + tanh}, {0, 0});
    const auto backward =
        verify(Call("gelu_backward", {forward.operands[0], grad_out, in.out({41})}, {tanh}));
    if (!backward) continue;
    expect_gradient("grad_x", backward->operands[2], forward.operands[0],
                    [&] { return dot(reference(forward).outputs[1].values, grad_out); });
  }
}

TEST_F(Operator, reduce) {
  for (int kind = op::reduce::sum; kind <= op::reduce::sum_of_squares; ++kind) {
    const auto reduce = [=](const Shape& shape) {
      return [=](Inputs& in) {
        // Below zero for the maximum, which must not start from 0.
        return Call("reduce",
                    {in.floats(shape, -1, kind == op::reduce::max ? -0.1 : 1),
                     in.out({shape[0], shape[2]})},
                    {kind});
      };
    };
    for (const Shape& shape : {Shape{1, 1, 1}, {2, 7, 3}, {3, 263, 1}, {1, 5, 67}, {2, 0, 3}}) {
      sweep(reduce(shape));
    }
    for (const Shape& shape : {Shape{1, 140009, 1}, {1, 517, 263}, {1031, 67, 1}, {3, 5003, 5}}) {
      probe_large(reduce(shape));
    }
    for (const Index inner : {1, 19}) {
      probe([=](Inputs& in) {
        Call call = reduce({5, 37, inner})(in);
        call.operands[0].set(0, not_a_number);
        call.operands[0].set((37 + 17) * inner, not_a_number);
        call.operands[0].set((2 * 37 + 36) * inner, not_a_number);
        call.operands[0].set((3 * 37 + 5) * inner, infinity);
        call.operands[0].set_range(4 * 37 * inner, 37 * inner, -infinity);
        return call;
      });
    }
  }
}

TEST_F(Operator, argmax) {
  const auto call_with = [](Array x) {
    Array out(TENON_I32, {x.extent(0)});
    return Call("argmax", {std::move(x), std::move(out)});
  };
  for (const Shape& shape : {Shape{1, 1}, {3, 7}, {5, 67}, {2, 531}, {2, 0}}) {
    sweep([=](Inputs& in) { return call_with(in.floats(shape, -3, -1)); });
  }
  probe([=](Inputs& in) { return call_with(in.integers(in.float_dtype(), {7, 300}, -20, 20)); });
  probe([=](Inputs& in) {
    Array x = in.picks(in.float_dtype(), {6, 41}, {not_a_number, -infinity, -0.0, 0});
    x.set_range(0, 41, not_a_number);
    x.set_range(41, 41, -infinity);
    x.set_range(2 * 41, 40, not_a_number);
    x.set(3 * 41 - 1, -infinity);
    x.set_range(3 * 41 + 30, 3, infinity);
    return call_with(x);
  });
  for (const Shape& shape : {Shape{2, 70001}, large_shape}) {
    probe_large([=](Inputs& in) { return call_with(in.floats(shape)); });
  }
}

}  // namespace
}  // namespace tenon::conform
