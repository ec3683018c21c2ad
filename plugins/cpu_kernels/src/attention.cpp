// Attention and its gradient, a tile of scores at a time, so that the whole matrix never exists.
#include <cmath>

#include "cpu_kernels/host.hpp"
#include "operators.hpp"

namespace tenon::cpu {
namespace {

constexpr Index tile_queries = 96;
constexpr Index tile_keys = 96;

// With fewer queries than this, most of a tile's lanes would be empty.
constexpr Index few_queries = 5;

// Which keys the queries of one batch row see.
struct View {
  Index slot = 0, length = 0, offset = 0;
  bool causal = false;
  std::int32_t fault = 0;

  Index keys_seen_by(Index query) const {
    return causal ? std::clamp(query + offset + 1, Index{0}, length) : length;
  }
};

// What both directions share. Making it notes bad data.
struct Problem {
  const Operand &query, &key, &value, &lengths, &offsets;
  const Operand slots;
  const bool causal;
  const float scale;
  const Index batch = query.shape[0], queries = query.shape[1], heads = query.shape[2];
  const Index groups = key.shape[2], group_size = heads / groups;
  const Index depth = query.shape[3], padded_depth = round_up(depth, lane_unit);

  Problem(const Arguments& arguments, const Operand& given_slots)
      : query(arguments.operands[0]),
        key(arguments.operands[1]),
        value(arguments.operands[2]),
        lengths(arguments.operands[3]),
        offsets(arguments.operands[4]),
        slots(given_slots),
        causal(arguments.attributes[0] != 0),
        scale(arguments.real(0)) {
    for (Index b = 0; b < batch; ++b) {
      if (const std::int32_t fault = view(b).fault) arguments.note(fault, b);
    }
  }

  View view(Index b) const {
    const Index slot = slots ? slots.at<std::int32_t>(b) : b;
    const Index length = lengths ? lengths.at<std::int32_t>(b) : key.shape[1];
    if (slot < 0 || slot >= key.shape[0]) return {.fault = TENON_BAD_INDEX};
    if (length < 0 || length > key.shape[1]) return {.fault = TENON_BAD_LENGTH};
    return {slot, length, offsets ? offsets.at<std::int32_t>(b) : 0, causal};
  }

  // The work of one query of one head.
  Index query_cost() const { return key.shape[1] * (depth / 8 + 4) + 64; }

  // An f32 copy whose rows are padded with zeros.
  Matrix padded(const Matrix& matrix, float* buffer) const {
    return read_into(matrix, buffer, padded_depth);
  }
  Matrix zeros(Index rows, Scratch& scratch) const {
    float* const data = scratch.take(rows * padded_depth);
    std::fill_n(data, rows * padded_depth, 0.F);
    return plain_matrix(data, rows, depth, padded_depth);
  }
};

// One head of one batch row, with a row per position.
Matrix head_of(const Operand& x, Index b, Index head) {
  return {x.address(b, 0, head), x.dtype, x.shape[1], x.shape[3], x.strides[1], x.strides[3]};
}

void scale_rows(const Matrix& matrix, float factor) {
  row_math().affine(matrix.floats(), factor, 0, matrix.floats(), matrix.rows * matrix.row_stride);
}

// out += weights rows. The rows of both `rows` and `out` are padded. With `masked`, a weight of 0
// stands for a pair that must not meet, even if the row is NaN.
void add_weighted(const Matrix& weights, const Matrix& rows, const Matrix& out, bool masked) {
  const Index columns = round_up(rows.columns, lane_unit);
  if (!masked || row_math().all_finite(rows.floats(), rows.rows * rows.row_stride)) {
    return tile_math().product({weights.rows, weights.columns, columns, weights.floats(),
                                weights.row_stride, weights.column_stride, rows.floats(),
                                rows.row_stride, out.floats(), out.row_stride, true});
  }
  for (Index r = 0; r < weights.rows; ++r) {
    for (Index k = 0; k < weights.columns; ++k) {
      const float* weight = weights.row(r).from(k).as();
      if (*weight == 0) continue;
      tile_math().product(
          {1, 1, columns, weight, 0, 0, rows.row(k).as(), 0, out.row(r).as(), 0, true});
    }
  }
}

// A block of queries, and the tile of scores that they have with a block of keys.
class Tile {
 public:
  Tile(const View& view, Index first_query, Index queries)
      : view_(view), first_query_(first_query), queries_(queries) {}

  Index lanes() const { return round_up(queries_, lane_unit); }
  Index keys_seen() const { return view_.keys_seen_by(first_query_ + queries_ - 1); }
  bool hides_some(Index end_key) const { return view_.keys_seen_by(first_query_) < end_key; }

  // A value for each query, in lanes.
  float* per_query(float value, Scratch& scratch) const {
    float* const values = scratch.take(lanes());
    std::fill_n(values, lanes(), value);
    return values;
  }
  // Turns a row per query into a lane per query.
  Matrix in_lanes(const Matrix& rows, Scratch& scratch) const {
    return read_into(rows.transposed(), scratch.take(rows.columns * lanes()), lanes());
  }
  // The dot product of each key's row with each query's lane.
  Matrix scores(const Matrix& keys, const Matrix& query_lanes, float* buffer) const {
    tile_math().product({keys.rows, keys.columns, lanes(), keys.floats(), keys.row_stride, 1,
                         query_lanes.floats(), lanes(), buffer, lanes(), false});
    return plain_matrix(buffer, keys.rows, queries_, lanes());
  }
  // Sets the pairs whose query does not see the key.
  void mask(const Matrix& scores, Index first_key, float value) const {
    for (Index k = 0; view_.causal && k < scores.rows; ++k) {
      const Index blind = first_key + k - view_.offset - first_query_;
      std::fill_n(scores.row(k).as(), std::clamp(blind, Index{0}, queries_), value);
    }
  }

 private:
  View view_;
  Index first_query_, queries_;
};

// Divides a query's weighted values by its weights' sum, and writes its results.
void finish_query(const Arguments& arguments, Index b, Index q, Index head, float* values,
                  float max, float sum) {
  const Operand &out = arguments.operands[6], &logsumexp = arguments.operands[7];
  row_math().affine(values, sum == 0 ? 0 : 1 / sum, 0, values, out.shape[3]);
  write(values, out.row(b, q, head), out.shape[3]);
  if (logsumexp) logsumexp.at<float>(b, head, q) = max + std::log(sum);
}

// One group's keys and values in f32, as far as any query sees them.
struct Group {
  Matrix keys, values;

  Group(const Problem& p, Index b, Index group, Scratch& scratch) {
    const View view = p.view(b);
    const Index seen = view.keys_seen_by(p.queries - 1);
    const auto copy_of = [&](const Operand& x) {
      return p.padded(head_of(x, view.slot, group).row_range(0, seen),
                      scratch.take(seen * p.padded_depth));
    };
    keys = copy_of(p.key);
    values = copy_of(p.value);
  }
};

void attend_tile(const Arguments& arguments, const Problem& p, const Group& group, Index b,
                 Index head, Index first) {
  Scratch scratch;
  const Matrix queries = head_of(p.query, b, head).row_range(first, tile_queries);
  const Tile tile(p.view(b), first, queries.rows);
  const Matrix query_lanes = tile.in_lanes(queries, scratch);
  scale_rows(query_lanes, p.scale);
  const Matrix out = p.zeros(queries.rows, scratch);
  float* const max = tile.per_query(-infinity, scratch);
  float* const sum = tile.per_query(0, scratch);
  float* const shrinkage = tile.per_query(1, scratch);
  float* const weights = scratch.take(tile_keys * tile.lanes());
  for (Index k = 0; k < tile.keys_seen(); k += tile_keys) {
    const Index count = std::min(tile_keys, tile.keys_seen() - k);
    const Matrix scores = tile.scores(group.keys.row_range(k, count), query_lanes, weights);
    tile.mask(scores, k, -infinity);
    tile_math().soften({weights, count, tile.lanes()}, max, sum, shrinkage);
    for (Index q = 0; k > 0 && q < out.rows; ++q) {
      if (shrinkage[q] != 1) scale_rows(out.row_range(q, 1), shrinkage[q]);
    }
    add_weighted(scores.transposed(), group.values.row_range(k, count), out,
                 tile.hides_some(k + count));
  }
  for (Index q = 0; q < out.rows; ++q) {
    finish_query(arguments, b, first + q, head, out.row(q).as(), max[q], sum[q]);
  }
}

// One query, for all the heads that share a group's keys: a step of decoding.
void attend_one(const Arguments& arguments, const Problem& p, Index b, Index group, Index q) {
  const RowMath& math = row_math();
  const View view = p.view(b);
  const Index seen = view.keys_seen_by(q), heads = p.group_size, first_head = group * heads;
  Scratch scratch;
  const Matrix queries = p.padded({p.query.address(b, q, first_head), p.query.dtype, heads, p.depth,
                                   p.query.strides[2], p.query.strides[3]},
                                  scratch.take(heads * p.padded_depth));
  scale_rows(queries, p.scale);
  const Matrix weights = plain_matrix(scratch.take(heads * seen), heads, seen, seen);
  const Matrix out = p.zeros(heads, scratch);
  float* const block = scratch.take(tile_keys * p.padded_depth);
  float* const max = scratch.take(heads);
  float* const sum = scratch.take(heads);
  const auto block_of = [&](const Operand& x, Index k) {
    return head_of(x, view.slot, group).row_range(k, std::min(tile_keys, seen - k));
  };
  for (Index k = 0; k < seen; k += tile_keys) {
    Matrix keys = block_of(p.key, k);
    if (keys.column_stride != 1) keys = p.padded(keys, block);
    tile_math().dots({heads, p.depth, keys.rows, queries.floats(), p.padded_depth, keys.data,
                      keys.dtype, keys.row_stride, weights.floats() + k, seen});
  }
  for (Index h = 0; h < heads; ++h) {
    float* const row = weights.row(h).as();
    max[h] = math.max(row, seen);
    sum[h] = math.exp_shifted(row, max[h] == -infinity ? 0 : max[h], 1, row, seen);
  }
  for (Index k = 0; k < seen; k += tile_keys) {
    Matrix values = block_of(p.value, k);
    if (!values.plain() || p.depth != p.padded_depth) values = p.padded(values, block);
    add_weighted(weights.column_range(k, tile_keys), values, out, false);
  }
  for (Index h = 0; h < heads; ++h) {
    finish_query(arguments, b, q, first_head + h, out.row(h).as(), max[h], sum[h]);
  }
}

// The gradients of a group's keys and values, so far.
struct GroupGradients {
  Matrix keys, values;
};

void backward_tile(const Arguments& arguments, const Problem& p, const Group& group,
                   const GroupGradients& sums, Index b, Index head, Index first) {
  const Operand* operands = arguments.operands;
  const auto rows_of = [&](const Operand& x) {
    return head_of(x, b, head).row_range(first, tile_queries);
  };
  const Index count = rows_of(p.query).rows;
  const Tile tile(p.view(b), first, count);
  Scratch scratch;
  const Matrix queries = p.padded(rows_of(p.query), scratch.take(count * p.padded_depth));
  scale_rows(queries, p.scale);
  const Matrix grad_out = p.padded(rows_of(operands[7]), scratch.take(count * p.padded_depth));
  const Matrix query_lanes = tile.in_lanes(queries, scratch);
  const Matrix grad_lanes = tile.in_lanes(grad_out, scratch);
  const Matrix grad_queries = p.zeros(count, scratch);
  float* const logsumexp = tile.per_query(0, scratch);
  float* const delta = tile.per_query(0, scratch);
  float* const buffer = scratch.take(p.depth);
  for (Index q = 0; q < count; ++q) {
    logsumexp[q] = operands[6].at<float>(b, head, first + q);
    const float* out = read(rows_of(operands[5]).row(q), p.depth, buffer);
    delta[q] = row_math().dot(out, grad_out.row(q).as(), p.depth);
  }
  float* const weight_buffer = scratch.take(tile_keys * tile.lanes());
  float* const grad_buffer = scratch.take(tile_keys * tile.lanes());
  for (Index k = 0; k < tile.keys_seen(); k += tile_keys) {
    const Index n = std::min(tile_keys, tile.keys_seen() - k);
    const Matrix keys = group.keys.row_range(k, n);
    const Matrix weights = tile.scores(keys, query_lanes, weight_buffer);
    const Matrix grads = tile.scores(group.values.row_range(k, n), grad_lanes, grad_buffer);
    tile_math().soften_backward({weight_buffer, n, tile.lanes()}, grad_buffer, logsumexp, delta);
    tile.mask(weights, k, 0);
    tile.mask(grads, k, 0);
    const bool masked = tile.hides_some(k + n);
    add_weighted(weights, grad_out, sums.values.row_range(k, n), masked);
    add_weighted(grads, queries, sums.keys.row_range(k, n), masked);
    add_weighted(grads.transposed(), keys, grad_queries, masked);
  }
  scale_rows(grad_queries, p.scale);
  write(grad_queries, rows_of(operands[8]));
}

}  // namespace

void attention(const Arguments& arguments) {
  const Problem p(arguments, arguments.operands[5]);
  if (p.queries < few_queries) {
    for_items(p.batch * p.groups * p.queries, (p.group_size + 4) * p.query_cost(), [&](Index item) {
      const Index plane = item / p.queries;
      attend_one(arguments, p, plane / p.groups, plane % p.groups, item % p.queries);
    });
    return;
  }
  // A group's tiles are dealt out to as few hands as keep the threads busy: each copies its keys.
  const Index planes = p.batch * p.groups, per_head = divide_up(p.queries, tile_queries);
  const Index tiles = p.group_size * per_head;
  if (planes * tiles == 0) return;
  const Index hands = std::min(tiles, divide_up(4 * thread_count(), planes));
  for_items(planes * hands, p.group_size * p.queries / hands * p.query_cost(), [&](Index item) {
    const Index b = item / hands / p.groups, g = item / hands % p.groups;
    Scratch scratch;
    const Group group(p, b, g, scratch);
    for (Index tile = item % hands; tile < tiles; tile += hands) {
      attend_tile(arguments, p, group, b, g * p.group_size + tile / per_head,
                  tile % per_head * tile_queries);
    }
  });
}

void attention_backward(const Arguments& arguments) {
  const Problem p(arguments, Operand{});
  const Index all_keys = p.key.shape[1];
  // A thread takes all that adds to one group's keys, so the sums have a fixed order.
  for_items(p.batch * p.groups, 3 * p.group_size * p.queries * p.query_cost(), [&](Index item) {
    const Index b = item / p.groups, g = item % p.groups;
    Scratch scratch;
    const Group group(p, b, g, scratch);
    const GroupGradients sums{p.zeros(all_keys, scratch), p.zeros(all_keys, scratch)};
    for (Index head = g * p.group_size; head < (g + 1) * p.group_size; ++head) {
      for (Index first = 0; first < p.queries; first += tile_queries) {
        backward_tile(arguments, p, group, sums, b, head, first);
      }
    }
    write(sums.keys, head_of(arguments.operands[9], b, g));
    write(sums.values, head_of(arguments.operands[10], b, g));
  });
}

}  // namespace tenon::cpu
