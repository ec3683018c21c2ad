// The gradients of attention, whose weights are computed again from `logsumexp`.
#include <cmath>
#include <ranges>

#include "attention_blocks.hpp"
#include "operators.hpp"

namespace tenon::cpu {
namespace attending {
namespace {

// The gradients of a group's keys and values, so far.
struct Sums {
  Matrix keys, values;

  Sums(const Problem& p, Scratch& scratch)
      : keys(zeros(p.keys, p.depth, scratch)), values(zeros(p.keys, p.value_depth, scratch)) {}

  void add(const Sums& other) const {
    for (const auto& [own, more] : {std::pair(keys, other.keys), std::pair(values, other.values)}) {
      row_math().add(own.floats(), more.floats(), own.floats(), own.rows * own.row_stride);
    }
  }
};

// What a tile's rows bring to each block of keys.
struct Queries {
  Matrix scaled, grad_out;
  float logsumexp[tile_rows];
  float mean_grad[tile_rows];  // of the weights, under the weights
  bool finite;

  Queries(const Operand* operands, const Problem& p, const Tile& tile, Scratch& scratch) {
    const Copy queries = tile.read(p.query, p.scale, scratch);
    const Copy grads = tile.read(operands[7], 1, scratch);
    const Matrix out = tile.read(operands[5], 1, scratch).matrix;
    scaled = queries.matrix;
    grad_out = grads.matrix;
    for (Index r = 0; r < tile.rows(); ++r) {
      logsumexp[r] = tile.logsumexp(operands[6], r);
      mean_grad[r] = row_math().dot(out.row(r).as(), grad_out.row(r).as(), out.columns);
      if (logsumexp[r] != -infinity) continue;
      // A query without weights adds nothing to any gradient.
      logsumexp[r] = mean_grad[r] = 0;
      std::fill_n(scaled.row(r).as(), scaled.columns, 0.F);
      std::fill_n(grad_out.row(r).as(), grad_out.columns, 0.F);
    }
    finite = queries.finite && grads.finite && row_math().all_finite(logsumexp, tile.rows()) &&
             row_math().all_finite(mean_grad, tile.rows());
  }
};

// A huge bias, such as the least f32 on all of a row, leaves `logsumexp` no digits for the sum of
// the weights, which then add up to more than 1. Each gradient is linear in the row of `grad_out`,
// so that is divided by their sum.
void renormalise(Queries& queries, Blocks& blocks, Tile& tile, const Matrix& scores) {
  const auto is_coarse = [&](Index r) { return std::abs(queries.logsumexp[r]) > 0x1p12F; };
  if (std::ranges::none_of(std::views::iota(Index{0}, tile.rows()), is_coarse)) return;
  float sums[tile_rows]{};
  for (Index k = 0; k < tile.keys_seen(); k += tile_keys) {
    const Block& block = blocks.at(k);
    for (const Step& step : tile.steps(k, queries.finite && block.finite())) {
      multiply(step.rows_of(queries.scaled), block.keys.columns, step.part_of(scores), false);
      for (Index r = step.first_row; r < step.end_row; ++r) {
        if (!is_coarse(r)) continue;
        float* const row = scores.floats() + r * tile_stride;
        const Index seen = tile.add_bias(r, k, step, row);
        for (Index i = 0; i < seen; ++i) sums[r] += std::exp(row[i] - queries.logsumexp[r]);
      }
    }
  }
  for (Index r = 0; r < tile.rows(); ++r) {
    if (!(sums[r] > 0)) continue;
    scale_row(queries.grad_out, r, 1 / sums[r]);
    queries.mean_grad[r] /= sums[r];
  }
}

// sums += tile^T rows, for the keys that begin at this step.
void add_to_keys(const Step& step, const Matrix& tile, const Matrix& rows, const Matrix& sums) {
  const Index count = step.end_key - step.first_key;
  multiply(tile.row_range(step.first_row, tile_rows).transposed().row_range(step.first_key, count),
           rows.row_range(step.first_row, tile_rows), sums.row_range(step.first_key, count), true);
}

void differentiate(const Operand* operands, const Problem& p, Blocks& blocks, Tile& tile,
                   const Tile& next, const Sums& sums) {
  Scratch scratch;
  Queries queries(operands, p, tile, scratch);
  const Matrix grad_queries = zeros(tile.rows(), p.depth, scratch);
  const auto new_tile = [&] {
    return plain_matrix(scratch.take(tile_rows * tile_stride), tile.rows(), tile_keys, tile_stride);
  };
  const Matrix weights = new_tile(), grads = new_tile();
  if (p.bias) renormalise(queries, blocks, tile, weights);
  for (Index k = 0; k < tile.keys_seen(); k += tile_keys) {
    const Block& block = blocks.at(k);
    const std::span<const Step> steps = tile.steps(k, queries.finite && block.finite());
    for (const Step& step : steps) {
      multiply(step.rows_of(queries.scaled), block.keys.columns, step.part_of(weights), false);
      multiply(step.rows_of(queries.grad_out), block.values.columns, step.part_of(grads), false);
      for (Index r = step.first_row; r < step.end_row; ++r) {
        float* const row = weights.floats() + r * tile_stride;
        float* const grad_row = grads.floats() + r * tile_stride;
        blocks.fetch_next(k, r);
        if (k == 0) {
          tile.fetch(operands[8], r);
          for (const int input : {0, 5, 7}) next.fetch(operands[input], r);
        }
        std::fill(grad_row + tile.add_bias(r, k, step, row), grad_row + step.padded_keys(), 0.F);
        attention_math().soften_backward(row, grad_row, tile.dropout_factors(r, k, step),
                                         step.padded_keys(), queries.logsumexp[r],
                                         queries.mean_grad[r]);
      }
      multiply(step.part_of(grads), block.keys.rows, step.rows_of(grad_queries), true);
    }
    for (const Step& step : steps) {
      add_to_keys(step, grads, queries.scaled, sums.keys.row_range(k, tile_keys));
      add_to_keys(step, weights, queries.grad_out, sums.values.row_range(k, tile_keys));
    }
  }
  for (Index r = 0; r < tile.rows(); ++r) {
    if (tile.logsumexp(operands[6], r) == -infinity) {
      std::fill_n(grad_queries.row(r).as(), p.depth, 0.F);
    } else {
      scale_row(grad_queries, r, p.scale);
    }
  }
  tile.write(grad_queries, operands[8]);
}

void backward(const Arguments& arguments, const Operand* bias_and_state) {
  const Problem p(arguments, Operand{}, bias_and_state);
  const Index planes = p.batch * p.groups, cost = 3 * p.group_rows * p.row_cost();
  if (planes == 0) return;
  // Idle threads get a share of a group's tiles. Each hand has sums of its own, and they are added
  // in a fixed order.
  const Index hands = std::max<Index>(1, parts_for(planes * cost, planes * p.group_tiles) / planes);
  const auto work = [&](Index plane, Index hand, const Sums& sums) {
    const Index b = plane / p.groups, group = plane % p.groups;
    Scratch scratch;
    Blocks blocks(p, b, group, Blocks::Use::backward, hand + hands < p.group_tiles, scratch);
    for (Index number = hand; number < p.group_tiles; number += hands) {
      Tile tile(p, b, group, number);
      differentiate(arguments.operands, p, blocks, tile, Tile(p, b, group, number + hands), sums);
    }
  };
  const auto finish = [&](Index plane, const Sums& sums) {
    write(sums.keys, head_of(arguments.operands[9], plane / p.groups, plane % p.groups));
    write(sums.values, head_of(arguments.operands[10], plane / p.groups, plane % p.groups));
  };
  if (hands == 1) {
    return for_items(planes, cost, [&](Index plane) {
      Scratch scratch;
      const Sums sums(p, scratch);
      work(plane, 0, sums);
      finish(plane, sums);
    });
  }
  Scratch scratch;
  Sums* const sums = scratch.take<Sums>(planes * hands);
  for (Index item = 0; item < planes * hands; ++item) std::construct_at(sums + item, p, scratch);
  for_items(planes * hands, cost / hands,
            [&](Index item) { work(item / hands, item % hands, sums[item]); });
  for_items(planes, hands * p.row_cost(), [&](Index plane) {
    const Sums* const own = sums + plane * hands;
    for (Index hand = 1; hand < hands; ++hand) own->add(own[hand]);
    finish(plane, *own);
  });
}

}  // namespace
}  // namespace attending

void attention_backward(const Arguments& arguments) { attending::backward(arguments, nullptr); }

void attention_backward_v2(const Arguments& arguments) {
  attending::backward(arguments, arguments.operands + 11);
}

}  // namespace tenon::cpu
