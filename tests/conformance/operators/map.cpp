// Cases for `map`. Its reference is in the library, since other tests use it too.
#include "reference/map.hpp"

#include "operators/fixture.hpp"

namespace tenon::conform {
namespace {

namespace map = hal::operators::map;

// One node over those inputs, whose result is stored in its own type.
Call one_node(Op op, tenon_dtype type, const std::vector<Array>& inputs) {
  MapCall made;
  std::array<Source, 3> sources{};
  for (int i = 0; i < map::facts_of(op).sources; ++i) sources[i] = made.input(inputs[i]);
  made.output(made.node(op, type, sources[0], sources[1], sources[2]),
              {map::Node{op, type}.result(), inputs[0].shape()});
  return made.call();
}

// Each edge value, or each pair of them, and then ordinary values.
std::vector<Array> sources_for(Op op, tenon_dtype type, Inputs& in) {
  const Array edges = edge_values(type);
  const Index count = edges.size() * (map::facts_of(op).sources > 1 ? edges.size() : 1);
  const Shape shape{count + 99};
  std::vector<Array> sources;
  for (int n = 0; n < map::facts_of(op).sources; ++n) {
    Array source = is_float(type) ? in.reals(type, shape, -9, 9) : in.integers(type, shape, -9, 70);
    const Array others = in.any(type, {48});
    for (Index i = 0; i < others.size(); ++i) source.set_bits(count + i, others.bits(i));
    for (Index i = 0; i < count && n < 2; ++i) {
      source.set_bits(i, edges.bits(n == 0 ? i % edges.size() : i / edges.size()));
    }
    sources.push_back(source);
  }
  return sources;
}

TEST_F(Operator, map_each_opcode) {
  for (auto code = static_cast<std::size_t>(Op::select); code < std::size(map::op_facts); ++code) {
    const auto op = static_cast<Op>(code);
    for (const tenon_dtype type : dtypes_in(map::facts_of(op).types)) {
      const auto make = [=](Inputs& in) { return one_node(op, type, sources_for(op, type, in)); };
      trial(make, Placement::contiguous);
      if (!settings.small) once(make);
    }
  }
}

TEST_F(Operator, map_keeps_the_sign_of_zero) {
  for (const Op op : {Op::negate, Op::abs, Op::floor, Op::ceil, Op::trunc, Op::round}) {
    for (const tenon_dtype type : {TENON_F32, TENON_F64}) {
      MapCall made;
      const Source result = made.node(op, type, made.input({type, {19}, {0, -0.0, 0.25, -0.25}}));
      made.output(made.node(Op::copysign, type, made.constant(type, 1), result), {type, {19}});
      verify(made.call());
    }
  }
}

TEST_F(Operator, map_rounds_each_node) {
  for (const tenon_dtype type : {TENON_F32, TENON_F64}) {
    // A fused multiplication would leave the product's rounding error.
    Inputs in(type);
    const Array a = in.reals(type, {67});
    Array square(type, {67});
    for (Index i = 0; i < a.size(); ++i) square.set(i, a[i] * a[i]);
    MapCall made;
    const Source x = made.input(a);
    const Source product = made.node(Op::multiply, type, x, x);
    made.output(made.node(Op::subtract, type, product, made.input(square)), {type, {67}});
    verify(made.call());
  }
}

TEST_F(Operator, map_converts_between_all_dtypes) {
  const std::vector<tenon_dtype> dtypes = dtypes_in(hal::dtypes::reals);
  for (const tenon_dtype from : dtypes) {
    for (std::size_t first = 0; first < dtypes.size(); first += map::max_outputs) {
      // On the way out, and by nodes.
      for (const bool by_node : {false, true}) {
        MapCall made;
        const Array edges = edge_values(from);
        const Source x = made.input(edges);
        for (std::size_t i = first; i < std::min(first + map::max_outputs, dtypes.size()); ++i) {
          const tenon_dtype wide = is_float(dtypes[i]) ? TENON_F32 : TENON_I64;
          made.output(by_node ? made.node(Op::cast, dtypes[i], x) : x,
                      {by_node ? wide : dtypes[i], edges.shape()});
        }
        once([&](Inputs&) { return made.call(); });
      }
    }
    // On the way into a node of each type.
    for (const tenon_dtype type : dtypes_in(map::types::all)) {
      const Array edges = edge_values(from);
      verify(one_node(Op::select, type, {edges, edges, Inputs(1).picks(edges, edges.shape())}));
    }
  }
}

// Two outputs that each read both inputs, so that work in place must read before it writes.
Case butterfly(const Shape& shape) {
  return [=](Inputs& in) {
    MapCall made;
    const Source a = made.input(in.floats(shape));
    const Source b = made.input(in.floats(shape));
    const Source scaled =
        made.node(Op::multiply, TENON_F32, a, made.scalar(in.reals(TENON_F32, {})));
    made.output(made.node(Op::add, TENON_F32, scaled, b), in.out(shape));
    made.output(made.node(Op::subtract, TENON_F32, a, b), in.out(shape));
    made.output(a, in.out(shape));
    return made.call();
  };
}

TEST_F(Operator, map_layouts) {
  for (const Shape& shape : elementwise_shapes) sweep(butterfly(shape));
  sweep(butterfly(rank_8_shape));
  probe(butterfly({35, 37}));
  if (settings.small) return;
  for (const Placement placement :
       {Placement::contiguous, Placement::transposed, Placement::broadcast}) {
    trial(butterfly(large_shape), placement);
  }
  trial(butterfly({70001}), Placement::contiguous, Precision::bf16, true);
  once(butterfly({23003, 3}));
}

// More strides than fit in the arguments of some drivers' kernels.
TEST_F(Operator, map_with_all_operands_at_the_highest_rank) {
  once([](Inputs& in) {
    const Shape shape(hal::max_rank, 2);
    MapCall made;
    Source sum = made.index(TENON_I32, 0);
    for (std::size_t i = 0; i < map::max_inputs; ++i) {
      sum = made.node(Op::add, TENON_I32, sum, made.input(in.integers(TENON_I32, shape, -9, 9)));
    }
    made.output(sum, {TENON_I32, shape});
    for (const std::uint32_t axis : {1, 6, 7}) {
      made.output(made.index(TENON_I32, axis), {TENON_I32, shape});
    }
    return made.call();
  });
}

TEST_F(Operator, map_swaps_in_place) {
  Inputs in(1);
  MapCall made;
  const Source a = made.input(in.floats({3, 67}));
  made.output(made.input(in.floats({3, 67})), in.out({3, 67}));
  made.output(a, in.out({3, 67}));
  verify(made.call(), {.in_place = {{map::max_inputs, 0}, {map::max_inputs + 1, 1}}});
}

TEST_F(Operator, map_uniform_values) {
  for (const tenon_dtype type : dtypes_in(map::types::all)) {
    probe([=](Inputs& in) {
      MapCall made;
      const tenon_dtype stored = type == TENON_I32 ? TENON_I64 : type;
      made.output(made.constant(type, type == TENON_BOOL ? 1 : -77.3), {stored, {3, 19}});
      for (std::size_t i = 0; i < hal::max_scalars; ++i) {
        const Source scalar = made.scalar(in.any(type, {}));
        if (i % 3 == 1) made.output(scalar, {stored, {3, 19}});
      }
      return made.call();
    });
  }
}

// The row-major number of each element, and the random word that it gets.
Case numbered(const Shape& shape, tenon_dtype type) {
  return [=](Inputs& in) {
    MapCall made;
    Source number = made.index(type, 0);
    for (std::uint32_t axis = 1; axis < shape.size(); ++axis) {
      const Source extent = made.constant(type, static_cast<double>(shape[axis]));
      const Source start = made.node(Op::multiply, type, number, extent);
      number = made.node(Op::add, type, start, made.index(type, axis));
    }
    made.output(number, {type, shape});
    const Source seed = made.input(viewed(in.bits(TENON_I64, {}), shape, Shape(shape.size())));
    const Source counter = made.scalar(in.bits(TENON_I64, {}));
    made.output(made.node(Op::philox, TENON_I64, seed, counter, number), {TENON_I64, shape});
    return made.call();
  };
}

TEST_F(Operator, map_index_and_philox) {
  for (const tenon_dtype type : {TENON_I32, TENON_I64}) {
    sweep(numbered({3, 1, 2, 17}, type));
    probe(numbered({263}, type));
    probe(numbered(rank_8_shape, type));
  }
  probe_large(numbered({67, 1031}, TENON_I64));
}

TEST_F(Operator, map_random_programs) {
  const auto program = [](Inputs& in) {
    Shape shape(in.below(4) == 0 ? in.below(hal::max_rank + 1) : 1 + in.below(2));
    for (Index& extent : shape) extent = 1 + in.below(shape.size() > 4 ? 2 : 4);
    if (!shape.empty() && shape.size() < 3) shape.back() += in.below(37);
    return random_map(in, shape);
  };
  for (int i = 0; i < (settings.small ? 20 : 150); ++i) {
    once(program);
    trial(program, i % 2 == 0 ? Placement::contiguous : Placement::broadcast);
    trial(program, i % 2 == 0 ? Placement::padded : Placement::contiguous, Precision::f32, true);
  }
  for (int i = 0; i < 4 && !settings.small; ++i) {
    once([](Inputs& in) { return random_map(in, {37, 1031}); });
  }
}

}  // namespace
}  // namespace tenon::conform
