// The schemas of attention and its gradient.
#pragma once

#include "tenon/hal/schema.hpp"

namespace tenon::hal::operators {

namespace attention {
inline constexpr OperandSchema operands[]{{"query", Access::read, dtypes::floats, "BQHD"},
                                          {"key", Access::read, dtypes::floats, "SKGD"},
                                          {"value", Access::read, dtypes::floats, "SKGD"},
                                          {"key_lengths", Access::read, dtypes::i32, "B", true},
                                          {"query_offsets", Access::read, dtypes::i32, "B", true},
                                          {"slots", Access::read, dtypes::i32, "B", true},
                                          {"out", Access::write, dtypes::floats, "BQHD"},
                                          {"logsumexp", Access::write, dtypes::f32, "BHQ", true}};
inline constexpr AttributeSchema attributes[]{{"causal"}};
inline constexpr ScalarSchema scalars[]{{"scale"}};
constexpr const char* head_rule(const RuleInput& in) {
  return in.extent(1, 2) > 0 && in.extent(0, 2) % in.extent(1, 2) == 0
             ? nullptr
             : "the key heads G must divide the query heads H";
}
constexpr const char* rule(const RuleInput& in) {
  if (in.operands[5] == nullptr && in.extent(0, 0) != in.extent(1, 0)) {
    return "without slots, query and key must have one batch size";
  }
  return head_rule(in);
}
constexpr ValidData valid_data(const RuleInput& in, std::span<const tenon_scalar>) {
  return {"a key length must be from 0 to {}, and a slot at least 0 and below {}",
          {in.extent(1, 1), in.extent(1, 0)}};
}
// Each query meets each key in that many products. Lengths, being data, are not counted.
template <int Products>
constexpr Cost cost(const RuleInput& in) {
  const auto queries = static_cast<double>(in.extent(0, 1));
  const auto keys = static_cast<double>(in.extent(1, 1));
  const double seen = in.attributes[0] != 0 && queries <= keys ? keys - (queries - 1) / 2 : keys;
  const auto rows = static_cast<double>(in.extent(0, 0));
  const auto slots = static_cast<double>(in.extent(1, 0));
  const double unused = slots > rows ? (in.bytes(1) + in.bytes(2)) * (1 - rows / slots) : 0;
  return {2 * Products * in.count(0) * seen, in.all_bytes() - unused};
}
inline constexpr Schema schema{
    .name = "attention",
    .meaning =
        "`softmax(scale * query key^T) value`. Row b uses the keys and values of `slots[b]` (else "
        "b), and head h those of head `h / (H / G)`. Query q sees key k if `k < key_lengths[b]` "
        "and, with `causal`, `k <= q + query_offsets[b]` (else offset 0). Unseen keys and values "
        "have no effect, even as NaN. A query that sees no key gives 0, with `logsumexp` -inf. A "
        "slot outside [0, S) is a bad index, and a length outside [0, K] a bad length; such a row "
        "sees no key. If `query`, `key`, `value` and `out` have one 16-bit dtype, the weights may "
        "be "
        "rounded to it.",
    .operands = operands,
    .attributes = attributes,
    .scalars = scalars,
    .rule = rule,
    .checks_data = true,
    .valid_data = valid_data,
    .cost = cost<2>};

namespace v2 {
inline constexpr DTypeSet wide_floats = dtype_set({TENON_F32, TENON_F64});
inline constexpr OperandSchema bias{"bias", Access::read, dtypes::all_floats | dtypes::boolean,
                                    "BHQK", true};
inline constexpr OperandSchema state{"state", Access::read, dtypes::i64, "2", true};
inline constexpr OperandSchema operands[]{{"query", Access::read, dtypes::all_floats, "BQHD"},
                                          {"key", Access::read, dtypes::all_floats, "SKGD"},
                                          {"value", Access::read, dtypes::all_floats, "SKGE"},
                                          attention::operands[3],
                                          attention::operands[4],
                                          attention::operands[5],
                                          {"out", Access::write, dtypes::all_floats, "BQHE"},
                                          {"logsumexp", Access::write, wide_floats, "BHQ", true},
                                          bias,
                                          state};
inline constexpr ScalarSchema scalars[]{{"scale"}, {"dropout"}};
// The bias, which is the last operand but one, may have any precision.
constexpr const char* precision_rule(const RuleInput& in) {
  for (const tenon_tensor* operand : in.operands.first(in.operands.size() - 2)) {
    if (operand != nullptr && contains(dtypes::all_floats, operand->dtype) &&
        (operand->dtype == TENON_F64) != (in.dtype(0) == TENON_F64)) {
      return "the floats must all be f64, or none of them";
    }
  }
  return nullptr;
}
constexpr const char* rule(const RuleInput& in) {
  const char* const broken = precision_rule(in);
  return broken != nullptr ? broken : attention::rule(in);
}
inline constexpr Schema schema{
    .name = "attention",
    .meaning =
        "As version 1, also in f64, and with values of their own width E. `bias` is added to the "
        "scaled scores; as a bool, it adds 0 where it is true and -inf elsewhere. A query whose "
        "scores are all -inf gives 0, with `logsumexp` -inf. With `state`, the weights after the "
        "softmax drop out: draw u for [B, H, Q, K] as `random` does from that state; a weight is 0 "
        "where u is below `dropout` as an f32, and is divided by `1 - dropout` elsewhere.",
    .operands = operands,
    .attributes = attributes,
    .scalars = scalars,
    .rule = rule,
    .checks_data = true,
    .version = 2,
    .valid_data = valid_data,
    .earlier = &attention::schema,
    .cost = cost<2>};
}  // namespace v2
}  // namespace attention

namespace attention_backward {
inline constexpr OperandSchema operands[]{{"query", Access::read, dtypes::floats, "BQHD"},
                                          {"key", Access::read, dtypes::floats, "BKGD"},
                                          {"value", Access::read, dtypes::floats, "BKGD"},
                                          {"key_lengths", Access::read, dtypes::i32, "B", true},
                                          {"query_offsets", Access::read, dtypes::i32, "B", true},
                                          {"out", Access::read, dtypes::floats, "BQHD"},
                                          {"logsumexp", Access::read, dtypes::f32, "BHQ"},
                                          {"grad_out", Access::read, dtypes::floats, "BQHD"},
                                          {"grad_query", Access::write, dtypes::floats, "BQHD"},
                                          {"grad_key", Access::write, dtypes::floats, "BKGD"},
                                          {"grad_value", Access::write, dtypes::floats, "BKGD"}};
constexpr ValidData valid_data(const RuleInput& in, std::span<const tenon_scalar>) {
  return {"a key length must be from 0 to {}", {in.extent(1, 1)}};
}
inline constexpr Schema schema{
    .name = "attention_backward",
    .meaning =
        "The gradients of `attention` without slots, given its `out` and `logsumexp`. Keys that no "
        "query sees, and queries that see no key, get 0. Where the weights may be rounded, and "
        "`grad_out` has that dtype too, so may "
        "the gradients of the scores.",
    .operands = operands,
    .attributes = attention::attributes,
    .scalars = attention::scalars,
    .rule = attention::head_rule,
    .checks_data = true,
    .valid_data = valid_data,
    .cost = attention::cost<5>};

namespace v2 {
inline constexpr OperandSchema operands[]{
    {"query", Access::read, dtypes::all_floats, "BQHD"},
    {"key", Access::read, dtypes::all_floats, "BKGD"},
    {"value", Access::read, dtypes::all_floats, "BKGE"},
    attention_backward::operands[3],
    attention_backward::operands[4],
    {"out", Access::read, dtypes::all_floats, "BQHE"},
    {"logsumexp", Access::read, attention::v2::wide_floats, "BHQ"},
    {"grad_out", Access::read, dtypes::all_floats, "BQHE"},
    {"grad_query", Access::write, dtypes::all_floats, "BQHD"},
    {"grad_key", Access::write, dtypes::all_floats, "BKGD"},
    {"grad_value", Access::write, dtypes::all_floats, "BKGE"},
    attention::v2::bias,
    attention::v2::state};
constexpr const char* rule(const RuleInput& in) {
  const char* const broken = attention::v2::precision_rule(in);
  return broken != nullptr ? broken : attention::head_rule(in);
}
inline constexpr Schema schema{
    .name = "attention_backward",
    .meaning = "The gradients of version 2 of `attention`, given the same `bias` and `state`.",
    .operands = operands,
    .attributes = attention::attributes,
    .scalars = attention::v2::scalars,
    .rule = rule,
    .checks_data = true,
    .version = 2,
    .valid_data = valid_data,
    .earlier = &attention_backward::schema,
    .cost = attention::cost<5>};
}  // namespace v2
}  // namespace attention_backward

}  // namespace tenon::hal::operators
