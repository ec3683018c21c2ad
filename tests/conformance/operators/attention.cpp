// Cases for attention and its gradient.
#include "operators/fixture.hpp"

namespace tenon::conform {
namespace {

struct Attention {
  Index batch, queries, keys, heads, key_heads, depth;
  int causal = 0;
  std::vector<double> lengths{}, offsets{}, slots{};  // an empty one is absent
  bool logsumexp = true;
  double range = 1;  // of the queries

  Call operator()(Inputs& in) const {
    const auto optional = [](const std::vector<double>& values) {
      return values.empty() ? Array() : ints(values);
    };
    const Shape query_shape{batch, queries, heads, depth};
    const Shape key_shape{slots.empty() ? batch : batch + 1, keys, key_heads, depth};
    Call call("attention",
              {in.floats(query_shape, -range, range), in.floats(key_shape), in.floats(key_shape),
               optional(lengths), optional(offsets), optional(slots), in.out(query_shape),
               logsumexp ? Array(TENON_F32, {batch, heads, queries}) : Array()},
              {causal}, {2 / std::sqrt(static_cast<double>(depth))});
    spoil_unseen_keys(call);
    return call;
  }

  // Sets the keys and values that no query sees to NaN.
  void spoil_unseen_keys(Call& call) const {
    if (lengths.empty() && offsets.empty()) return;  // this leaves something to broadcast
    const Index width = key_heads * depth;
    for (Index slot = 0; slot < call.operands[1].extent(0); ++slot) {
      double seen = 0;
      for (Index b = 0; b < batch; ++b) {
        if (static_cast<double>(slot) != (slots.empty() ? static_cast<double>(b) : slots[b]))
          continue;
        const double reach = static_cast<double>(queries) + (offsets.empty() ? 0 : offsets[b]);
        seen = std::max(seen, std::min(lengths.empty() ? infinity : lengths[b],
                                       causal != 0 ? reach : infinity));
      }
      const auto first = static_cast<Index>(std::min(seen, static_cast<double>(keys)));
      for (const int i : {1, 2}) {
        call.operands[i].set_range((slot * keys + first) * width, (keys - first) * width,
                                   not_a_number);
      }
    }
  }
};

enum class Bias : std::uint8_t {
  none,
  reals,
  shared,   // reals, broadcast over the batch and the heads
  padding,  // 0 or a large negative number, broadcast over the heads and the queries
  masking,  // reals and -inf, with a row of only -inf
  mask,     // bool, with a row that is all false
  window,   // bool, true for a few keys that move on with the query
};

// What version 2 adds.
struct Extended {
  Attention size;
  Bias bias = Bias::none;
  Index width = 0;  // of the values, if it is not the keys'
  std::optional<double> dropout{};

  Call operator()(Inputs& in) const {
    Call first = size(in);
    std::vector<Array>& operands = first.operands;
    for (const int i : {2, 6}) {
      Shape shape = operands[i].shape();
      shape.back() = width;
      if (width != 0) operands[i] = in.floats(shape);
    }
    if (size.logsumexp && operands[0].dtype() == TENON_F64) {
      operands[7] = Array(TENON_F64, operands[7].shape());
    }
    operands.push_back(make_bias(in));
    operands.push_back(dropout ? in.bits(TENON_I64, {2}) : Array());
    return {
        "attention", operands, first.attributes, {first.scalars[0].real, dropout.value_or(0.5)}};
  }

  Array make_bias(Inputs& in) const {
    const Index keys = size.keys;
    const Shape shape{size.batch, size.heads, size.queries, keys};
    if (bias == Bias::none) return {};
    if (bias == Bias::reals) return in.reals(in.dtype_in(hal::dtypes::all_floats), shape, -3, 3);
    if (bias == Bias::shared)
      return viewed(in.floats({size.queries, keys}, -3, 3), shape, {0, 0, keys, 1});
    if (bias == Bias::padding) {
      Array rows =
          in.picks(TENON_F32, {size.batch, keys}, {0, 0, std::numeric_limits<float>::lowest()});
      for (Index b = 0; b < size.batch; ++b) rows.set(b * keys, 0);
      return viewed(rows, shape, {keys, 0, 0, 1});
    }
    if (bias == Bias::window) {
      Array seen = in.bits(TENON_BOOL, {size.queries, keys});
      for (Index i = 0; i < size.queries * keys; ++i) {
        seen.set(i, std::abs(i % keys - i / keys * keys / size.queries) < 20 ? 1 : 0);
      }
      return viewed(seen, shape, {0, 0, keys, 1});
    }
    const bool is_bool = bias == Bias::mask;
    Array array = is_bool ? in.bits(TENON_BOOL, shape)
                          : in.picks(in.float_dtype(), shape, {-infinity, 0, 1.5});
    // The second row loses all its keys, and the third all but its last.
    array.set_range(keys, 2 * keys - 1, is_bool ? 0 : -infinity);
    array.set(3 * keys - 1, 1);
    return array;
  }
};

Call gradients_of(const Call& forward, Inputs& in) {
  const std::vector<Array>& given = forward.operands;
  const Expected results = reference(forward);
  const Shape& out = given[6].shape();
  std::vector<Array> operands(given.begin(), given.begin() + 5);
  operands.insert(operands.end(),
                  {in.listed(out, results.outputs[6].values),
                   realised(given[7], results.outputs[7]), in.floats(out), in.out(given[0].shape()),
                   in.out(given[1].shape()), in.out(given[2].shape())});
  operands.insert(operands.end(), given.begin() + 8, given.end());
  return {"attention_backward",
          operands,
          forward.attributes,
          {forward.scalars[0].real, forward.scalars.back().real}};
}

Case backward(const Case& forward) {
  return [=](Inputs& in) { return gradients_of(forward(in), in); };
}

const Attention small_sizes[]{
    {1, 1, 1, 1, 1, 1},
    {2, 3, 5, 2, 2, 7},
    {2, 5, 5, 4, 2, 6, 1},
    {3, 2, 9, 3, 1, 19, 0, {9, 0, 4}},
    {3, 3, 11, 2, 1, 4, 1, {11, 6, 9}, {8, 4, -2}},
};

const Attention edge_sizes[]{
    {2, 3, 0, 2, 1, 4},
    {1, 7, 3, 1, 1, 5, 1},                             // more queries than keys
    {2, 3, 6, 1, 1, 5, 1, {}, {0x1p31 - 1, -0x1p31}},  // offsets that overflow 32 bits when added
                                                       // to
    {2, 3, 6, 1, 1, 5, 0, {}, {-9, 1}},                // offsets mean nothing unless it is causal
    {1, 2, 270, 1, 1, 3, 0, {263}},
    {1, 2, 3, 1, 1, 270},
    {1, 19, 21, 1, 1, 8, 1, {}, {}, {}, true, 80},  // scores whose exponential overflows
};

const Attention large_sizes[]{
    {2, 67, 67, 4, 2, 64, 1},
    {2, 37, 301, 2, 2, 24, 0, {301, 130}},
    {1, 270, 290, 1, 1, 16, 1, {283}, {11}},
    {1, 101, 610, 2, 1, 4, 1, {}, {500}},
    {3, 1, 1031, 9, 3, 64, 1, {1031, 5, 600}, {1030, 4, 599}},
};

const Attention bad_lengths[]{
    {3, 2, 5, 2, 1, 4, 0, {5, -1, 3}},
    {3, 2, 5, 2, 1, 4, 1, {5, 2, 6}},
    {3, 19, 21, 2, 1, 4, 0, {0x1p31 - 1, 2, 5}},
};

const Extended extended_sizes[]{
    {{2, 3, 5, 2, 2, 7}, Bias::reals},
    {{2, 5, 5, 4, 2, 6, 1}, Bias::shared},
    {{2, 3, 19, 2, 1, 4}, Bias::padding},
    {{2, 3, 9, 2, 2, 5}, Bias::masking},
    {{1, 19, 21, 2, 1, 8}, Bias::mask},
    {{1, 3, 270, 1, 1, 3}, Bias::mask},
    {{2, 3, 5, 2, 1, 7}, Bias::none, 19},
    {{2, 3, 0, 2, 1, 4}, Bias::reals, 3},
    {{2, 3, 7, 4, 2, 5}, Bias::none, 0, 0.3},
    {{1, 19, 21, 2, 1, 8, 1}, Bias::none, 0, 0.6},
    {{1, 2, 5, 1, 1, 4}, Bias::none, 0, 0.0},
    {{1, 2, 5, 1, 1, 4}, Bias::none, 0, 1.0},
    {{3, 3, 11, 2, 1, 4, 1, {11, 6, 9}, {8, 4, -2}}, Bias::mask, 3, 0.25},
    {{3, 2, 5, 2, 1, 4, 0, {5, 6, 3}}, Bias::reals},  // a bad length
};

const Extended large_extended_sizes[]{
    {{2, 67, 67, 4, 2, 32, 1}, Bias::shared, 24, 0.1},
    {{1, 131, 301, 2, 2, 16}, Bias::mask},
    {{1, 107, 641, 2, 1, 4}, Bias::window, 0, 0.2},  // hides whole tiles
    {{2, 1, 1031, 6, 2, 32, 0, {1031, 600}}, Bias::masking, 40},
};

TEST_F(Operator, attention) {
  for (const Attention& size : small_sizes) sweep(size);
  for (const Attention& size : edge_sizes) probe(size);
  for (const Attention& size : large_sizes) probe_large(size);
  probe(Attention{2, 3, 5, 2, 2, 7, 1, {}, {}, {}, false});
}

TEST_F(Operator, attention_version_2) {
  for (const Extended& size : extended_sizes) {
    &size == extended_sizes ? sweep(size) : probe(size);
    probe_f64(size);
  }
  for (const Extended& size : large_extended_sizes) probe_large(size);
  probe_f64(Extended{small_sizes[4]});
  probe(
      Extended{{3, 1, 9, 4, 2, 6, 1, {9, 3, 5}, {8, 2, 4}, {3, 0, 3}, false}, Bias::reals, 5, 0.2});
}

TEST_F(Operator, attention_with_slots) {
  sweep(Attention{3, 1, 9, 4, 2, 6, 1, {9, 3, 5}, {8, 2, 4}, {3, 0, 3}, false});
  probe(Attention{2, 19, 23, 2, 1, 5, 0, {}, {}, {2, 0}});
  probe_large(Attention{4, 1, 300, 9, 3, 64, 0, {300, 1, 77, 257}, {}, {4, 2, 0, 1}, false});
}

TEST_F(Operator, attention_keeps_later_values_from_earlier_queries) {
  for (const Index length : {5, 37}) {
    probe([=](Inputs& in) {
      Call call = Attention{1, length, length, 2, 1, 8, 1}(in);
      call.operands[2].set_range((length - 2) * 8, 8, not_a_number);
      return call;
    });
  }
}

TEST_F(Operator, attention_bad_data) {
  for (const Attention& size : bad_lengths) probe(size);
  for (const double slot : {-1.0, 4.0, 0x1p31 - 1}) {
    probe(Attention{3, 2, 5, 2, 1, 4, 0, {}, {}, {0, slot, 3}});
  }
}

TEST_F(Operator, attention_backward) {
  for (const Attention& size : small_sizes) sweep(backward(size));
  for (const Attention& size : edge_sizes) probe(backward(size));
  for (const Attention& size : bad_lengths) probe(backward(size));
  for (const Attention& size : large_sizes) probe_large(backward(size));
  probe(backward(Attention{2, 0, 3, 2, 1, 4}));
}

TEST_F(Operator, attention_backward_version_2) {
  for (const Extended& size : extended_sizes) {
    &size == extended_sizes ? sweep(backward(size)) : probe(backward(size));
    probe_f64(backward(size));
  }
  for (const Extended& size : large_extended_sizes) probe_large(backward(size));
  probe_f64(backward(Extended{small_sizes[4]}));
}

// Operands of one 16-bit dtype are what a device's matrix units take.
TEST_F(Operator, attention_in_16_bits) {
  const auto both_ways = [&](const Case& make, Precision precision) {
    for (const Placement placement : {Placement::aligned, Placement::mixed}) {
      trial(make, placement, precision);
      trial(backward(make), placement, precision);
    }
  };
  both_ways(Attention{2, 35, 70, 2, 1, 128, 1, {70, 41}, {33, -3}}, Precision::bf16);
  both_ways(Attention{1, 70, 67, 1, 1, 24, 1, {}, {}, {}, true, 40}, Precision::bf16);
  // The first query sees no key, and only the last sees the key and the value that are NaN.
  both_ways(
      [](Inputs& in) {
        Call call = Attention{1, 20, 19, 1, 1, 8, 1, {}, {-1}}(in);
        call.operands[0].set_range(0, 8, not_a_number);
        for (const int i : {1, 2}) call.operands[i].set(Index{18} * 8, not_a_number);
        return call;
      },
      Precision::bf16);
  both_ways(Attention{2, 0, 3, 2, 1, 4, 0, {9, 3}}, Precision::bf16);  // a bad length
  trial(Attention{2, 1, 530, 4, 2, 8, 0, {530, 200}, {}, {2, 0}}, Placement::aligned,
        Precision::bf16);
  if (settings.small) return;
  both_ways(Attention{1, 150, 200, 6, 2, 80, 1, {}, {50}}, Precision::f16);
  both_ways(Attention{2, 2, 1100, 4, 1, 128, 0, {1100, 300}}, Precision::f16);
  both_ways(Extended{{2, 70, 100, 2, 1, 96}, Bias::padding, 64, 0.1}, Precision::f16);
  both_ways(Extended{{1, 2, 600, 1, 1, 8}, Bias::padding, 0, 0.5}, Precision::f16);
  both_ways(Extended{{1, 2, 5, 1, 1, 8}, Bias::padding, 0, 1.0}, Precision::f16);
}

TEST_F(Operator, attention_backward_matches_finite_differences) {
  for (const Extended& size : {Extended{{1, 3, 4, 2, 2, 3}},
                               {{2, 3, 6, 4, 2, 3, 1, {6, 3}, {2, -1}}},
                               {{2, 3, 4, 2, 1, 3}, Bias::masking, 5, 0.3}}) {
    Inputs in(1);
    Call forward = size(in);
    const Call call = gradients_of(forward, in);
    const auto outcome = verify(call);
    if (!outcome) continue;
    const auto loss = [&] { return dot(reference(forward).outputs[6].values, call.operands[7]); };
    expect_gradient("grad_query", outcome->operands[8], forward.operands[0], loss);
    expect_gradient("grad_key", outcome->operands[9], forward.operands[1], loss);
    expect_gradient("grad_value", outcome->operands[10], forward.operands[2], loss);
  }
}

}  // namespace
}  // namespace tenon::conform
