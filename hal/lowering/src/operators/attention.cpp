// Attention and its gradient, as products over a block of rows, key heads and queries at a time.
//
// A block's operands are [rows, G, H / G, queries, width], or [rows, G, keys, width]. Each row and
// key head has one matrix of them. A product would let a NaN through a weight of 0, so what is
// unseen is taken out of its operands first.
#include "lowerings.hpp"
#include "tenon/hal/operators/matmul.hpp"

namespace tenon::lowering {
namespace {

constexpr int key_axis = 4;  // of the scores

struct Block {
  Range rows, groups, queries;
};

// What the two operators share.
struct Inputs {
  View query, key, value, key_lengths, query_offsets, slots, bias, state;
  View out, grad_out{};
};

class Attention {
 public:
  Attention(Recipe& recipe, Inputs inputs)
      : recipe_(recipe),
        in_(std::move(inputs)),
        batch_(in_.query.extent(0)),
        queries_(in_.query.extent(1)),
        keys_(in_.key.extent(1)),
        groups_(in_.key.extent(2)),
        sharers_(in_.query.extent(2) / groups_),
        causal_(recipe.attributes[0] != 0) {
    find_limits();
    if (in_.state) {
      const Extents each_query{batch_, in_.query.extent(2), queries_};
      first_draws_ = recipe.evaluate({product(each_query)}, index(0) * number(keys_));
      first_draws_ = first_draws_.view(each_query);
    }
  }

  tenon_dtype work() const { return work_type(in_.query.dtype); }
  Expr scale() const { return real_scalar(0, work()); }
  // In 16 bits throughout, the weights are rounded, so that their products reach tensor cores.
  std::int64_t rounding() const {
    const tenon_dtype dtype = in_.query.dtype;
    const bool alike = in_.key.dtype == dtype && in_.value.dtype == dtype &&
                       in_.out.dtype == dtype && (!in_.grad_out || in_.grad_out.dtype == dtype);
    return alike && dtype != work() ? schemas::to_weights : schemas::exact;
  }
  // Whether a query may not see a key, and whether that depends on more than its row.
  bool hides_keys() const { return causal_ || in_.key_lengths || in_.slots; }
  bool hides_by_query() const { return causal_ && queries_ > 1; }

  // The blocks with all queries, and the parts of the queries in which each is then worked on.
  std::vector<Block> blocks() const {
    const std::int64_t each_group = std::max(query_size() * queries_, keys_ * width());
    std::vector<Block> all;
    for (const Range rows : chunks(batch_, each_group * groups_)) {
      for (const Range groups : chunks(groups_, each_group)) {
        all.push_back({rows, groups, {0, queries_}});
      }
    }
    return all;
  }
  std::vector<Block> parts(const Block& block) const {
    std::vector<Block> all;
    for (const Range queries : chunks(queries_, query_size())) {
      all.push_back({block.rows, block.groups, queries});
    }
    return all;
  }

  // A block of [B, H, Q, width].
  View by_head(const View& x, const Block& block) const {
    const View split = x.view({batch_, groups_, sharers_, queries_, x.extent(3)});
    return slice(slice(slice(split, 0, block.rows), 1, block.groups), 3, block.queries);
  }
  // A block of [B, Q, H, width].
  View by_query(const View& x, const Block& block) const {
    return by_head(x.transpose(1, 2), block);
  }
  // A block of [B or S, K, G, width]. With slots, it is a copy.
  View by_key(const View& x, const Block& block) const {
    const View all_rows = slice(x.transpose(1, 2), 1, block.groups);
    if (!in_.slots) return slice(all_rows, 0, block.rows);
    Extents shape = all_rows.shape;
    shape[0] = block.rows.count;
    View taken = recipe_.temporary(x.dtype, shape);
    take(recipe_, all_rows, 0, slice(slots_, 0, block.rows).view({shape[0], 1, 1, 1}), taken);
    return taken;
  }
  // Either kind of block, as the matrices of a product.
  View matrices(const View& x) const {
    const std::int64_t height = product(std::span(x.shape).subspan(2, x.shape.size() - 3));
    return recipe_.reshaped(x, {x.extent(0) * x.extent(1), height, x.extent(-1)});
  }
  // The product of two blocks, of which the first goes by query, as does the result.
  View times(const View& a, const View& b, bool transpose_b) const {
    Extents shape = a.shape;
    shape.back() = b.extent(transpose_b ? -2 : -1);
    View result = recipe_.temporary(work(), shape);
    matmul(recipe_, {.a = matrices(a),
                     .b = matrices(b),
                     .out = matrices(result),
                     .transpose_b = transpose_b,
                     .rounding = rounding()});
    return result;
  }
  // The same block, in a layout that `matrices` need not copy again.
  View packed(const View& x) const { return matrices(x).view(x.shape); }

  // How many keys each query sees: [rows, 1, 1, queries, 1].
  View limits(const Block& block) const {
    return slice(slice(limits_, 0, block.rows), 1, block.queries)
        .view({block.rows.count, 1, 1, block.queries.count, 1});
  }
  Expr sees(const Block& block) const { return index_below(key_axis, keys_) < limits(block); }
  // For a block by key: whether any query sees the key. The last one sees the most.
  Expr is_reached(const Block& block) const {
    const View last = slice(limits_, 0, block.rows).select(1, limits_.extent(1) - 1);
    return index_below(2, keys_) < last.view({block.rows.count, 1, 1, 1});
  }

  Expr score(const View& products, const Block& block) const {
    Expr scaled = products * scale();
    if (!in_.bias) return scaled;
    const View bias = by_head(in_.bias, block);
    return scaled + (bias.dtype == TENON_BOOL ? select(bias, 0, -infinity) : bias);
  }

  // What dropout multiplies each weight by.
  Expr dropout(const Block& block) const {
    const Expr element = by_head(first_draws_.unsqueeze(3), block) + index(key_axis);
    const Expr u = uniform(in_.state.select(0, 0), in_.state.select(0, 1), element);
    return select(u < real_scalar(1), 0,
                  derived_scalar(1, [](double share) { return 1 / (1 - share); }, work()));
  }

 private:
  std::int64_t width() const { return std::max(in_.key.extent(3), in_.value.extent(3)); }
  std::int64_t query_size() const { return sharers_ * std::max(keys_, width()); }

  void find_limits() {
    Expr limit = number(keys_);
    if (const View& lengths = in_.key_lengths) {
      limit =
          checked(recipe_, batch_, lengths, (lengths >= 0) & (lengths <= limit), TENON_BAD_LENGTH)
              .unsqueeze(1);
    }
    if (const View& slots = in_.slots) {
      const View good =
          checked(recipe_, batch_, 1, is_within(slots, number(in_.key.extent(0))), TENON_BAD_INDEX);
      slots_ = recipe_.evaluate({batch_}, select(good, slots, 0));
      limit = select(good.unsqueeze(1), limit, 0);
    }
    if (causal_) {
      Expr end = index(1) + 1;
      if (in_.query_offsets) end = maximum(end + in_.query_offsets.unsqueeze(1), 0);
      limit = minimum(limit, end);
    }
    limits_ = recipe_.evaluate({batch_, std::max<std::int64_t>(queries_, 1)}, limit,
                               number(keys_).dtype());
  }

  Recipe& recipe_;
  Inputs in_;
  std::int64_t batch_, queries_, keys_, groups_;
  std::int64_t sharers_;  // the query heads for each key head
  bool causal_;
  View limits_;       // [B, Q], and at least one column; 0 in a bad row
  View slots_;        // [B]; 0 in a bad row
  View first_draws_;  // [B, H, Q]: the number of key 0's element of `random`
};

View finite_part(Recipe& recipe, const View& x) {
  return recipe.evaluate(x.shape, select(is_finite(x), x, 0), x.dtype);
}

// A block's values, fit for a product.
struct Values {
  View harmless;
  // Where queries see different keys, the running sum of the infinities and NaNs that were taken
  // out. Each query gets those of its own keys back.
  View spoilers{};
};

Values read_values(Recipe& recipe, const Attention& attention, const View& x, const Block& block) {
  if (!attention.hides_keys()) return {attention.packed(x)};
  if (!attention.hides_by_query()) {
    return {recipe.evaluate(x.shape, select(attention.is_reached(block), x, 0), x.dtype)};
  }
  const View spoilers = recipe.evaluate(x.shape, select(is_finite(x), 0, x), x.dtype);
  running_sum(recipe, spoilers, 2, spoilers);
  return {finite_part(recipe, x), spoilers};
}

View spoilers_seen(Recipe& recipe, const View& spoilers, const View& limits) {
  const View last = recipe.evaluate(limits.shape, maximum(limits - 1, 0));
  View seen = recipe.temporary(spoilers.dtype, {spoilers.extent(0), spoilers.extent(1), 1,
                                                limits.extent(3), spoilers.extent(3)});
  take(recipe, spoilers.unsqueeze(2), 3, last, seen);
  return seen;
}

Extents each_query(const View& x) {
  Extents shape = x.shape;
  shape.back() = 1;
  return shape;
}

}  // namespace

void lower_attention(Recipe& recipe) {
  const auto [query, key, value, lengths, offsets, slots, out, logsumexp, bias, state] =
      operands_of<10>(recipe);
  const Attention attention(recipe, {query, key, value, lengths, offsets, slots, bias, state, out});
  for (const Block& block : attention.blocks()) {
    if (key.extent(0) == 0 || key.extent(1) == 0) {
      const View zeros = attention.limits(block);
      recipe.assign(attention.by_query(out, block), zeros);
      if (logsumexp) recipe.assign(attention.by_head(logsumexp.unsqueeze(3), block), log(zeros));
      continue;
    }
    const View keys = attention.packed(attention.by_key(key, block));
    const Values values = read_values(recipe, attention, attention.by_key(value, block), block);
    for (const Block& part : attention.parts(block)) {
      const View weights = attention.times(attention.by_query(query, part), keys, true);
      const Expr score = attention.score(weights, part);
      recipe.assign(
          weights, attention.hides_keys() ? select(attention.sees(part), score, -infinity) : score);
      const View peak = folded(recipe, schemas::fold::maximum, weights, each_query(weights));
      recipe.assign(weights, exp(weights - peak));
      const View total = folded(recipe, schemas::fold::sum, weights, peak.shape);
      if (state) recipe.assign(weights, weights * attention.dropout(part));
      Expr mixed = attention.times(weights, values.harmless, false) / total;
      if (values.spoilers) {
        mixed = mixed + spoilers_seen(recipe, values.spoilers, attention.limits(part));
      }
      const Expr blind = equal(peak, -infinity);
      recipe.assign(attention.by_query(out, part), select(blind, 0, mixed));
      if (logsumexp) {
        recipe.assign(attention.by_head(logsumexp.unsqueeze(3), part),
                      select(blind, peak, peak + log(total)));
      }
    }
  }
}

void lower_attention_backward(Recipe& recipe) {
  const auto [query, key, value, lengths, offsets, out, logsumexp, grad_out, grad_query, grad_key,
              grad_value, bias, state] = operands_of<13>(recipe);
  const Attention attention(recipe,
                            {query, key, value, lengths, offsets, {}, bias, state, out, grad_out});
  for (const Block& block : attention.blocks()) {
    const View keys = attention.packed(attention.by_key(key, block));
    const View values = attention.packed(attention.by_key(value, block));
    // A key or query that is not finite spoils the gradients through the scores that it is seen in.
    const View finite_keys = finite_part(recipe, keys);
    const View key_sums = recipe.temporary(attention.work(), keys.shape);
    const View value_sums = recipe.temporary(attention.work(), values.shape);
    for (const Block& part : attention.parts(block)) {
      const View queries = attention.by_query(query, part);
      const View shift = attention.by_head(logsumexp.unsqueeze(3), part);
      const View sighted =
          recipe.evaluate(shift.shape, (attention.limits(part) > 0) & not_equal(shift, -infinity));
      const View given = attention.by_query(grad_out, part);
      const View grads = recipe.evaluate(given.shape, select(sighted, given, 0), given.dtype);
      const View centre =
          folded(recipe, schemas::fold::sum,
                 recipe.evaluate(grads.shape, grads * attention.by_query(out, part)), shift.shape);

      const View weights = attention.times(queries, keys, true);
      const View slopes = attention.times(grads, values, true);
      const Expr seen = sighted & attention.sees(part);
      Expr weight = exp(attention.score(weights, part) - shift);
      if (bias) {
        // A huge bias leaves `logsumexp` no digits for the sum of the weights.
        const View rough = recipe.evaluate(weights.shape, select(seen, weight, 0));
        weight = rough / folded(recipe, schemas::fold::sum, rough, shift.shape);
      }
      const Expr kept = state ? attention.dropout(part) : Expr();
      const Expr slope = weight * ((kept ? slopes * kept : slopes) - centre) * attention.scale();
      recipe.assign({{weights, select(seen, kept ? weight * kept : weight, 0)},
                     {slopes, select(seen, slope, 0)}});

      recipe.assign(attention.by_query(grad_query, part),
                    select(sighted, attention.times(slopes, finite_keys, false), 0));
      const auto add_up = [&](const View& scores, const View& rows, const View& sums) {
        matmul(recipe, {.a = attention.matrices(scores),
                        .b = attention.matrices(rows),
                        .out = attention.matrices(sums),
                        .transpose_a = true,
                        .accumulate = part.queries.first != 0,
                        .rounding = attention.rounding()});
      };
      add_up(slopes, finite_part(recipe, queries), key_sums);
      add_up(weights, grads, value_sums);
    }
    const Expr reached = attention.is_reached(block);
    recipe.assign(attention.by_key(grad_key, block), select(reached, key_sums, 0));
    recipe.assign(attention.by_key(grad_value, block), select(reached, value_sums, 0));
  }
}

}  // namespace tenon::lowering
