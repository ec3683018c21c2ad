// Cases for the operators that make and move data.
#include <algorithm>
#include <numeric>
#include <set>

#include "operators/fixture.hpp"

namespace tenon::conform {
namespace {

constexpr tenon_dtype last_unpacked = TENON_F8_E5M2FNUZ;
constexpr tenon_dtype one_of_each_size[]{TENON_U8, TENON_BF16, TENON_F32, TENON_I64};

TEST_F(Operator, fill) {
  const auto fill = [](tenon_dtype dtype, const Shape& shape) {
    return [=](Inputs& in) {
      Call call("fill", {Array(dtype, shape)}, {}, {1});
      if (dtype != TENON_BOOL) call.scalars[0].integer = in.bits(TENON_I64, {}).integer(0);
      return call;
    };
  };
  for (tenon_dtype dtype = TENON_BOOL; dtype <= last_unpacked; ++dtype) probe(fill(dtype, {3, 23}));
  for (const tenon_dtype dtype : one_of_each_size) {
    for (const Shape& shape : elementwise_shapes) sweep(fill(dtype, shape));
    probe_large(fill(dtype, large_shape));
  }
}

TEST_F(Operator, copy_keeps_bits) {
  const auto copy = [](tenon_dtype dtype, const Shape& shape) {
    return [=](Inputs& in) { return Call("copy", {in.bits(dtype, shape), Array(dtype, shape)}); };
  };
  for (tenon_dtype dtype = TENON_BOOL; dtype <= last_unpacked; ++dtype) probe(copy(dtype, {3, 23}));
  for (const tenon_dtype dtype : one_of_each_size) {
    for (const Shape& shape : elementwise_shapes) sweep(copy(dtype, shape));
    sweep(copy(dtype, {35, 37}));
  }
  sweep(copy(TENON_F32, rank_8_shape));
  probe_large(copy(TENON_F32, large_shape));
}

TEST_F(Operator, copy_casts_floats) {
  const auto cast = [](const Shape& shape) {
    return [=](Inputs& in) { return Call("copy", {in.floats(shape, -9, 9), in.out(shape)}); };
  };
  for (const Shape& shape : elementwise_shapes) sweep(cast(shape));
  probe_large(cast(large_shape));
  for (const tenon_dtype narrow : {TENON_F16, TENON_BF16}) {
    const Shape shape{settings.small ? 300 : 70001};
    Inputs in(narrow);
    verify(Call("copy", {in.bits(narrow, shape), Array(TENON_F32, shape)}));
    verify(Call("copy", {in.bits(TENON_F32, shape), Array(narrow, shape)}));
  }
}

TEST_F(Operator, copy_casts_between_all_dtypes) {
  // Ties and limits of the float dtypes, and both sides of each integer's range.
  std::vector<double> edges{0,     0.5,     0.999,       1,          1.5,        2.5,
                            65504, 65519.9, 65520,       1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11,
                            1e30,  1e300,   1 + 0x3p-11, 0x1p-24,    0x1p-25,    0x3p-25,
                            257,   259,     2049,        0x1p24 + 1, infinity,   not_a_number};
  for (const int bits : {7, 8, 15, 16, 31, 32, 63, 64}) {
    for (const double step : {-1.0, -0.5, 0.0, 1.0}) edges.push_back(std::ldexp(1, bits) + step);
  }
  for (const double edge : std::vector(edges)) edges.push_back(-edge);
  const Shape shape{2, std::ssize(edges) / 2};
  for (tenon_dtype from = TENON_BOOL; from <= TENON_F64; ++from) {
    Inputs in(from);
    Array x = is_float(from) ? Array(from, shape, edges) : in.bits(from, shape);
    for (Index i = 0; i < x.size() && from != TENON_BOOL && !is_float(from); ++i) {
      if (std::abs(edges[i]) < 0x1p63) x.set(i, edges[i]);
    }
    for (tenon_dtype to = TENON_BOOL; to <= TENON_F64; ++to) {
      const auto placement = (from + to) % 3 == 0 ? Placement::strided : Placement::contiguous;
      verify(Call("copy", {x, Array(to, shape)}), {placement});
    }
  }
}

// Rows in the table, their width, and the number of ids.
struct Lookup {
  Index rows, width, ids;
};
constexpr Lookup lookups[]{{1, 1, 1}, {5, 3, 9}, {11, 67, 4}, {3, 1, 270}, {4, 261, 3}};
constexpr Lookup large_lookup{301, 259, 517};

TEST_F(Operator, gather) {
  const auto gather = [](Lookup size) {
    return [=](Inputs& in) {
      return Call("gather", {in.floats({size.rows, size.width}),
                             in.integers(TENON_I32, {size.ids}, 0, size.rows - 1),
                             in.out({size.ids, size.width})});
    };
  };
  for (const Lookup size : lookups) sweep(gather(size));
  probe_large(gather(large_lookup));
  for (tenon_dtype dtype = TENON_BOOL; dtype <= last_unpacked; ++dtype) {
    probe([=](Inputs& in) {
      return Call("gather", {in.bits(dtype, {4, 9}), ints({3, 0, 3}), Array(dtype, {3, 9})});
    });
  }
}

TEST_F(Operator, gather_bad_ids) {
  for (const double id : {-1.0, 5.0, 0x1p31 - 1, -0x1p31}) {
    probe([=](Inputs& in) {
      return Call("gather", {in.floats({5, 19}), ints({4, 0, id, 2}), in.out({4, 19})});
    });
  }
  probe(
      [](Inputs& in) { return Call("gather", {in.floats({0, 3}), ints({0, 1}), in.out({2, 3})}); });
  probe([](Inputs& in) {
    return Call("gather",
                {in.floats({5, 2}), in.integers(TENON_I32, {300}, -5, 9), in.out({300, 2})});
  });
}

TEST_F(Operator, scatter) {
  for (const int add : {0, 1}) {
    const auto scatter = [=](Lookup size, double skip_id) {
      return [=](Inputs& in) {
        return Call("scatter",
                    {in.floats({size.ids, size.width}),
                     in.integers(TENON_I32, {size.ids}, skip_id < 0 ? -1 : 0, size.rows - 1),
                     in.floats({size.rows, size.width})},
                    {add}, {skip_id});
      };
    };
    for (const Lookup size : lookups) sweep(scatter(size, -1));
    probe(scatter({5, 3, 19}, 2));
    probe(scatter({5, 3, 19}, 0x1p32 + 2));  // no id is this, though its low half is one
    probe(scatter({5, 3, 0}, -1));
    probe_large(scatter(large_lookup, 0));
  }
  for (tenon_dtype dtype = TENON_BOOL; dtype <= last_unpacked; ++dtype) {
    probe([=](Inputs& in) {
      return Call("scatter", {in.bits(dtype, {3, 9}), ints({3, 0, 3}), in.bits(dtype, {4, 9})}, {0},
                  {-1});
    });
  }
}

TEST_F(Operator, scatter_bad_ids) {
  for (const int add : {0, 1}) {
    for (const double id : {-1.0, 5.0, 0x1p31 - 1}) {
      probe([=](Inputs& in) {
        return Call("scatter", {in.floats({4, 19}), ints({4, -100, id, 2}), in.floats({5, 19})},
                    {add}, {-100});
      });
    }
  }
}

TEST_F(Operator, scatter_adds_the_gradient_of_gather) {
  Inputs in(1);
  const Array ids = ints({2, 0, 2, 2, 4});
  const Array grad_out = in.floats({5, 3});
  Call forward("gather", {in.floats({6, 3}), ids, in.out({5, 3})});
  const auto backward = verify(Call("scatter", {grad_out, ids, in.out({6, 3})}, {1}, {-1}));
  if (!backward) return;
  expect_gradient("table", backward->operands[2], forward.operands[0],
                  [&] { return dot(reference(forward).outputs[2].values, grad_out); });
}

TEST_F(Operator, random) {
  for (const int normal : {0, 1}) {
    const auto random = [=](const Shape& shape, double offset, double scale) {
      return [=](Inputs& in) {
        return Call("random", {in.bits(TENON_I64, {2}), in.out(shape)}, {normal}, {scale, offset});
      };
    };
    for (const Shape& shape : elementwise_shapes) sweep(random(shape, -0.75, 2.5));
    probe_large(random({3, 23003}, 0, 1));
  }
}

// Every row has the same logits and settings, and a counter of its own.
Call draws(const std::vector<double>& logits, Index rows, double temperature, double top_k,
           double top_p) {
  std::vector<double> counters(rows);
  std::iota(counters.begin(), counters.end(), 0.0);
  return {"sample",
          {Array(TENON_F32, {rows, std::ssize(logits)}, logits),
           Array(TENON_F32, {rows}, {temperature}), Array(TENON_I32, {rows}, {top_k}),
           Array(TENON_F32, {rows}, {top_p}), Array(TENON_I64, {rows}, {2024}),
           Array(TENON_I64, {rows}, counters), Array(TENON_I32, {rows})}};
}

std::set<double> tokens_drawn(const Outcome& outcome) {
  return {outcome.operands[6].values().begin(), outcome.operands[6].values().end()};
}

// Each row has settings of its own.
Call mixed_draws(Inputs& in, const Array& logits) {
  const Shape rows{logits.extent(0)};
  return {"sample",
          {logits, in.picks(TENON_F32, rows, {0, 0.3, 0.7, 1, 1, 1, 2.5}),
           in.picks(TENON_I32, rows, {0, 0, 0, -1, 1, 2, 7, 50, 2000, 1e9}),
           in.picks(TENON_F32, rows, {1, 1, 2, 0, 0.1, 0.55, 0.9, 0.9, 0.99}),
           in.bits(TENON_I64, rows), in.bits(TENON_I64, rows), Array(TENON_I32, rows)}};
}

TEST_F(Operator, sample) {
  const auto sample = [](const Shape& shape, double range) {
    return [=](Inputs& in) { return mixed_draws(in, in.floats(shape, -range, range)); };
  };
  for (const Shape& shape : {Shape{3, 1}, {9, 5}, {7, 67}, {3, 263}}) sweep(sample(shape, 4));
  probe(sample({2, 0}, 1));
  probe(sample({9, 33}, 300));
  probe([](Inputs& in) {  // many ties
    return mixed_draws(in, in.integers(in.float_dtype(), {12, 71}, -2, 2));
  });
  probe_large(sample({67, 1031}, 5));
  probe_large(sample({5, 49152}, 9));
}

TEST_F(Operator, sample_special_rows) {
  probe([](Inputs& in) {
    Call call = mixed_draws(in, in.picks(in.float_dtype(), {12, 37},
                                         {not_a_number, -infinity, 0.5, -0.0, 0, 1.25, -3}));
    call.operands[0].set_range(1 * 37, 37, not_a_number);
    call.operands[0].set_range(2 * 37, 37, -infinity);
    call.operands[0].set_range(3 * 37 + 20, 2, infinity);
    call.operands[0].set_range(4 * 37, 36, not_a_number);
    call.operands[1].set_range(1, 4, 1);
    call.operands[1].set(5, -1);
    call.operands[1].set(6, not_a_number);
    call.operands[1].set(7, 0);
    return call;
  });
  // The two zeros are one value, so the lower index ranks first.
  verify(draws({-1, -0.0, 0.0, -0.0, 0.0}, 8, 1, 1, 1));
  verify(draws({-1, 3, 2, 3}, 8, 1e-30, 0, 1));
}

TEST_F(Operator, sample_top_p_keeps_the_fewest) {
  const std::vector logits{std::log(0.5), std::log(0.25), std::log(0.125), std::log(0.125)};
  const std::pair<double, std::set<double>> cases[]{{1e-8, {0}}, {0.7, {0, 1}}, {1, {0, 1, 2, 3}}};
  for (const auto& [top_p, kept] : cases) {
    if (const auto outcome = verify(draws(logits, 64, 1, 0, top_p))) {
      EXPECT_EQ(tokens_drawn(*outcome), kept) << "with top_p " << top_p;
    }
  }
}

TEST_F(Operator, sample_keeps_what_a_sort_keeps) {
  if (settings.small) return;
  // The weights are nearly equal, so that 600 draws reach each of at most 32 kept tokens.
  const Array logits = Inputs(7).integers(TENON_F32, {1, 300}, -100, 100);
  const std::vector<Index> ranked = ranked_tokens(logits, 0);
  constexpr double temperature = 1e5;
  const std::tuple<double, double, int> cases[]{{23, 1, 23}, {0, 0.105, 32}, {40, 0.51, 21}};
  for (const auto& [top_k, top_p, kept] : cases) {
    if (const auto outcome = verify(draws(logits.values(), 600, temperature, top_k, top_p))) {
      EXPECT_EQ(tokens_drawn(*outcome), std::set<double>(ranked.begin(), ranked.begin() + kept))
          << "with top_k " << top_k << " and top_p " << top_p;
    }
  }
}

TEST_F(Operator, sample_passes_a_chi_square_test) {
  if (settings.small) return;
  constexpr Index count = 4000;
  constexpr double temperature = 0.8;
  const std::vector<double> logits = Inputs(3).floats({16}).values();
  const auto outcome = verify(draws(logits, count, temperature, 0, 1));
  if (!outcome) return;
  double total = 0;
  for (const double logit : logits) total += std::exp(logit / temperature);
  double statistic = 0;
  for (int token = 0; token < 16; ++token) {
    const double expected = count * std::exp(logits[token] / temperature) / total;
    const auto seen = static_cast<double>(std::ranges::count(outcome->operands[6].values(), token));
    statistic += (seen - expected) * (seen - expected) / expected;
  }
  EXPECT_LT(statistic, 37.7) << "the limit for 15 degrees of freedom at p = 0.001";
}

TEST_F(Operator, sample_draws_the_same_token_in_any_batch) {
  constexpr Index width = 301;
  const Call alone = draws(Inputs(5).floats({width}).values(), 1, 0.9, 200, 0.9);
  const auto expected = verify(alone);
  if (!expected) return;
  for (const auto& [rows, place] : {std::pair<Index, Index>{2, 1}, {5, 0}, {9, 6}}) {
    Inputs in(rows);
    Call batch = mixed_draws(in, in.floats({rows, width}));
    for (int i = 0; i < 6; ++i) {
      const Array& row = alone.operands[i];
      for (Index n = 0; n < row.size(); ++n) batch.operands[i].set(place * row.size() + n, row[n]);
    }
    if (const auto outcome = verify(batch)) {
      EXPECT_EQ(outcome->operands[6][place], expected->operands[6][0]) << "among " << rows;
    }
  }
}

}  // namespace
}  // namespace tenon::conform
