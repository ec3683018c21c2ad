#include "attention_tile.hpp"

#include <bit>

namespace tenon::cpu::attending {
namespace {

// A step is worth having for this many rows.
constexpr Index step_rows = 24;

// How far ahead the bias is fetched.
constexpr Index rows_ahead = 4;

// The bits with which a bias hides a key.
std::uint64_t hiding_bits(tenon_dtype dtype) {
  switch (dtype) {
    case TENON_F16:
      return hal::float_to_f16(-infinity);
    case TENON_BF16:
      return hal::float_to_bf16(-infinity);
    case TENON_F32:
      return std::bit_cast<std::uint32_t>(-infinity);
    case TENON_F64:
      return std::bit_cast<std::uint64_t>(-std::numeric_limits<double>::infinity());
    default:
      return 0;
  }
}

// `end`, less the keys just before it that the bias hides, but at least `least`.
Index trim_hidden(Row bias, Index least, Index end) {
  with_bits(bias.dtype, [&]<typename Bits>(Bits) {
    const auto hiding = static_cast<Bits>(hiding_bits(bias.dtype));
    const Bits* const bits = bias.as<Bits>();
    constexpr Index run = 32;
    for (; bias.stride == 1 && end - run >= least; end -= run) {
      Bits differences = 0;
      for (Index i = 0; i < run; ++i) differences |= bits[end - run + i] ^ hiding;
      if (differences != 0) break;
    }
    while (end > least && bits[(end - 1) * bias.stride] == hiding) --end;
  });
  return end;
}

void add_row(Row bias, float* scores, Index n) {
  if (bias.dtype == TENON_BOOL) {
    const std::uint8_t* mask = bias.as<std::uint8_t>();
    std::uint8_t gathered[tile_keys];
    if (bias.stride != 1) {
      for (Index i = 0; i < n; ++i) gathered[i] = mask[i * bias.stride];
      mask = gathered;
    }
    attention_math().add_mask(mask, scores, n);
  } else if (bias.dtype == TENON_F64) {
    for (Index i = 0; i < n; ++i) {
      scores[i] += static_cast<float>(bias.as<double>()[i * bias.stride]);
    }
  } else {
    alignas(64) float buffer[tile_keys];
    row_math().add(scores, read(bias, n, buffer), scores, n);
  }
}

}  // namespace

Problem::Problem(const Arguments& arguments, const Operand& given_slots,
                 const Operand* bias_and_state)
    : query(arguments.operands[0]),
      key(arguments.operands[1]),
      value(arguments.operands[2]),
      lengths(arguments.operands[3]),
      offsets(arguments.operands[4]),
      slots(given_slots),
      bias(bias_and_state != nullptr ? bias_and_state[0] : Operand{}),
      causal(arguments.attributes[0] != 0),
      scale(arguments.real(0)) {
  if (bias_and_state != nullptr && bias_and_state[1]) {
    const Operand& state = bias_and_state[1];
    dropout = {state.at<std::uint64_t>(0), state.at<std::uint64_t>(1), arguments.real(1),
               static_cast<float>(1 / (1 - arguments.scalars[1].real))};
  }
  for (Index b = 0; b < batch; ++b) {
    if (const std::int32_t fault = view(b).fault) arguments.note(fault, b);
  }
}

View Problem::view(Index b) const {
  const Index slot = slots ? slots.at<std::int32_t>(b) : b;
  const Index length = lengths ? lengths.at<std::int32_t>(b) : keys;
  if (slot < 0 || slot >= key.shape[0]) return {.fault = TENON_BAD_INDEX};
  if (length < 0 || length > keys) return {.fault = TENON_BAD_LENGTH};
  return {slot, length, offsets ? offsets.at<std::int32_t>(b) : 0, causal};
}

Matrix head_of(const Operand& x, Index b, Index head) {
  return {x.address(b, 0, head), x.dtype, x.shape[1], x.shape[3], x.strides[1], x.strides[3]};
}

Matrix zeros(Index rows, Index columns, Scratch& scratch) {
  const Index stride = stride_for(columns);
  float* const data = scratch.take(rows * stride);
  std::fill_n(data, rows * stride, 0.F);
  return plain_matrix(data, rows, columns, stride);
}

void scale_row(const Matrix& matrix, Index r, float factor) {
  float* const row = matrix.floats() + r * matrix.row_stride;
  row_math().affine(row, factor, 0, row, round_up(matrix.columns, lane_unit));
}

void multiply(const Matrix& a, const Matrix& b, const Matrix& out, bool accumulate) {
  tile_math().product({out.rows, a.columns, round_up(out.columns, lane_unit), a.floats(),
                       a.row_stride, a.column_stride, b.floats(), b.row_stride, out.floats(),
                       out.row_stride, accumulate});
}

Tile::Tile(const Problem& problem, Index b, Index group, Index number)
    : problem_(problem),
      b_(b),
      rows_(std::clamp(problem.group_rows - number * tile_rows, Index{0}, tile_rows)) {
  const View view = problem.view(b);
  const Operand& bias = problem.bias;
  if (bias) {
    bias_stride_ = bias.row().stride;
    bias_step_ = bias_stride_ * hal::element_size(bias.dtype);
  }
  const Index size = problem.group_size;
  for (Index r = 0; r < rows_; ++r) {
    const Index row = number * tile_rows + r, query = row / size, head = group * size + row % size;
    places_[r] = {query, head, view.keys_seen_by(query),
                  bias ? bias.address(b, head, query) : nullptr};
  }
}

Copy Tile::read(const Operand& x, float scale, Scratch& scratch) const {
  const Index stride = stride_for(x.shape[3]);
  return copy_rows(plain_matrix(scratch.take(rows_ * stride), rows_, x.shape[3], stride), scale,
                   [&](Index r) { return row_of(x, r); });
}

void Tile::write(const Matrix& values, const Operand& x) const {
  for (Index r = 0; r < rows_; ++r) cpu::write(values.row(r).as(), row_of(x, r), values.columns);
}

std::span<const Step> Tile::steps(Index first_key, bool finite) {
  const Index unit = finite ? step_rows : 1;
  const bool trims = finite && problem_.bias;
  std::size_t count = 0;
  Index end_key = 0;
  for (Index first = 0; first < rows_; first += unit) {
    const Index end = std::min(first + unit, rows_), earlier = end_key;
    for (Index r = end; r-- > first;) {
      const Index seen = std::min(places_[r].keys_seen - first_key, tile_keys);
      if (seen <= end_key) break;
      end_key = trims ? trim_hidden(bias_of(r, first_key), end_key, seen) : seen;
    }
    if (end_key > earlier) {
      steps_[count++] = {first, end, earlier, end_key};
    } else if (count > 0) {
      steps_[count - 1].end_row = end;
    }
  }
  return {steps_, count};
}

Index Tile::add_bias(Index r, Index first_key, const Step& step, float* scores) const {
  const Index seen = std::clamp(places_[r].keys_seen - first_key, Index{0}, step.end_key);
  if (problem_.bias) {
    if (r + rows_ahead < rows_ && bias_stride_ == 1) {
      attending::fetch(bias_of(r + rows_ahead, first_key).data, step.end_key * bias_step_);
    }
    add_row(bias_of(r, first_key), scores, seen);
  }
  std::fill(scores + seen, scores + step.padded_keys(), -infinity);
  return seen;
}

const float* Tile::dropout_factors(Index r, Index first_key, const Step& step) {
  const Problem& p = problem_;
  if (!p.dropout) return nullptr;
  const std::uint64_t row = (b_ * p.heads + places_[r].head) * p.queries + places_[r].query;
  attention_math().draw_factors(*p.dropout, row * p.keys + first_key, factors_, step.padded_keys());
  return factors_;
}

}  // namespace tenon::cpu::attending
