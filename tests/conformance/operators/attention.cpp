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

Call gradients_of(const Call& forward, Inputs& in) {
  const std::vector<Array>& given = forward.operands;
  const Expected results = reference(forward);
  return {
      "attention_backward",
      {given[0], given[1], given[2], given[3], given[4],
       in.listed(given[0].shape(), results.outputs[6].values),
       Array(TENON_F32, given[7].shape(), results.outputs[7].values), in.floats(given[0].shape()),
       in.out(given[0].shape()), in.out(given[1].shape()), in.out(given[1].shape())},
      forward.attributes,
      {forward.scalars[0].real}};
}

Case backward(const Attention& size) {
  return [=](Inputs& in) { return gradients_of(size(in), in); };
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
    {3, 1, 1031, 9, 3, 64, 1, {1031, 5, 600}, {1030, 4, 599}},
};

const Attention bad_lengths[]{
    {3, 2, 5, 2, 1, 4, 0, {5, -1, 3}},
    {3, 2, 5, 2, 1, 4, 1, {5, 2, 6}},
    {3, 19, 21, 2, 1, 4, 0, {0x1p31 - 1, 2, 5}},
};

TEST_F(Operator, attention) {
  for (const Attention& size : small_sizes) sweep(size);
  for (const Attention& size : edge_sizes) probe(size);
  for (const Attention& size : large_sizes) probe_large(size);
  probe(Attention{2, 3, 5, 2, 2, 7, 1, {}, {}, {}, false});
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
  probe(backward({2, 0, 3, 2, 1, 4}));
}

TEST_F(Operator, attention_backward_matches_finite_differences) {
  for (const Attention& size :
       {Attention{1, 3, 4, 2, 2, 3}, {2, 3, 6, 4, 2, 3, 1, {6, 3}, {2, -1}}}) {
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
