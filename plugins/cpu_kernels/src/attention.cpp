// Attention, with a running softmax over the blocks of keys.
#include <cmath>

#include "attention_blocks.hpp"
#include "cpu_kernels/host.hpp"
#include "operators.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::cpu {
namespace attending {
namespace {

// Whether copying the keys would cost more than it gains, as in decoding.
bool is_thin(const Problem& p) { return p.queries <= 3 && p.group_rows <= 12; }

ThinProduct thin_product(const Matrix& a, const Matrix& stored, Index keys, const Matrix& out) {
  return {a.rows,      keys,         stored.columns,    a.floats(),   a.row_stride,
          stored.data, stored.dtype, stored.row_stride, out.floats(), out.row_stride};
}

void attend(const Arguments& arguments, const Problem& p, Blocks& blocks, Tile& tile,
            const Tile& next) {
  const AttentionMath& math = attention_math();
  Scratch scratch;
  const auto [queries, finite] = tile.read(p.query, p.scale, scratch);
  const Matrix out = zeros(tile.rows(), p.value_depth, scratch);
  const Matrix scores =
      plain_matrix(scratch.take(tile.rows() * tile_stride), tile.rows(), tile_keys, tile_stride);
  RunningSoftmax softmax[tile_rows];
  for (Index k = 0; k < tile.keys_seen(); k += tile_keys) {
    const Block& block = blocks.at(k);
    for (const Step& step : tile.steps(k, finite && block.finite())) {
      const Matrix weights = step.part_of(scores);
      if (blocks.thin()) {
        math.score_keys(
            thin_product(step.rows_of(queries), block.keys.rows, step.end_key, weights));
      } else {
        multiply(step.rows_of(queries), block.keys.columns, weights, false);
      }
      for (Index r = step.first_row; r < step.end_row; ++r) {
        float* const row = scores.floats() + r * tile_stride;
        blocks.fetch_next(k, r);
        if (k == 0) tile.fetch(arguments.operands[6], r);
        if (k == 0) next.fetch(p.query, r);
        tile.add_bias(r, k, step, row);
        const float shrinkage = math.soften(row, step.padded_keys(), softmax[r]);
        if (shrinkage != 1 && k > 0) scale_row(out, r, shrinkage);
        if (const float* factors = tile.dropout_factors(r, k, step)) {
          row_math().multiply(row, factors, row, step.padded_keys());
        }
      }
      if (blocks.thin()) {
        math.add_values(thin_product(weights, block.values.rows, step.end_key, step.rows_of(out)));
      } else {
        multiply(weights, block.values.rows, step.rows_of(out), true);
      }
    }
  }
  const Operand& logsumexp = arguments.operands[7];
  for (Index r = 0; r < tile.rows(); ++r) {
    const auto [shift, sum] = softmax[r];
    if (sum == 0) {
      std::fill_n(out.row(r).as(), out.columns, 0.F);
    } else {
      scale_row(out, r, 1 / sum);
    }
    if (logsumexp) tile.logsumexp(logsumexp, r) = shift + std::log(sum);
  }
  tile.write(out, arguments.operands[6]);
}

void forward(const Arguments& arguments, const Operand* bias_and_state) {
  const Problem p(arguments, arguments.operands[5], bias_and_state);
  const Index planes = p.batch * p.groups, tiles = p.group_tiles;
  if (planes * tiles == 0) return;
  const auto use = is_thin(p) ? Blocks::Use::thin : Blocks::Use::forward;
  // A group's tiles are dealt out to as few hands as keep the threads busy: each copies its keys.
  const Index hands = std::min(tiles, divide_up(4 * thread_count(), planes));
  for_items(planes * hands, (p.group_rows / hands + 4) * p.row_cost(), [&](Index item) {
    const Index b = item / hands / p.groups, group = item / hands % p.groups, hand = item % hands;
    Scratch scratch;
    Blocks blocks(p, b, group, use, hand + hands < tiles, scratch);
    for (Index number = hand; number < tiles; number += hands) {
      Tile tile(p, b, group, number);
      const Tile next(p, b, group, number + hands);
      attend(arguments, p, blocks, tile, next);
    }
  });
}

}  // namespace
}  // namespace attending

void attention(const Arguments& arguments) { attending::forward(arguments, nullptr); }

void attention_v2(const Arguments& arguments) {
  attending::forward(arguments, arguments.operands + 8);
}

std::shared_ptr<const void> prepare_attention(const tenon_signature& signature,
                                              std::span<const Index>) {
  if (signature.operands[0]->dtype == TENON_F64) hal::decline("query is f64");
  return nullptr;
}

}  // namespace tenon::cpu
