#include "attention_blocks.hpp"

namespace tenon::cpu::attending {

Blocks::Blocks(const Problem& problem, Index b, Index group, Use use, bool keep, Scratch& scratch)
    : use_(use) {
  const View view = problem.view(b);
  const Index seen = view.keys_seen_by(problem.queries - 1);
  places_ = keep ? divide_up(seen, tile_keys) : 1;
  blocks_ = scratch.take<Block>(places_);
  std::uninitialized_default_construct_n(blocks_, places_);
  const auto side_of = [&](const Operand& x, bool keeps_rows, bool has_columns) {
    Side side{.stored = head_of(x, view.slot, group).row_range(0, seen), .keeps_rows = keeps_rows};
    const Index width = side.stored.columns;
    if (thin() && side.stored.column_stride == 1) return side;
    side.rows = scratch.take((keeps_rows ? places_ : 1) * tile_keys * stride_for(width));
    if (has_columns) side.columns = scratch.take(places_ * width * tile_stride);
    return side;
  };
  keys_ = side_of(problem.key, use != Use::forward, !thin());
  values_ = side_of(problem.value, use != Use::backward, use == Use::backward);
}

Forms Blocks::Side::make(Index first_key, Index place) const {
  Forms forms{.rows = stored.row_range(first_key, tile_keys), .columns = {}, .finite = false};
  if (rows == nullptr) return forms;
  const Index count = forms.rows.rows, width = stored.columns, stride = stride_for(width);
  float* const buffer = rows + (keeps_rows ? place : 0) * tile_keys * stride;
  const Copy copy = copy_rows(plain_matrix(buffer, count, width, stride), 1,
                              [&](Index r) { return forms.rows.row(r); });
  forms.rows = copy.matrix;
  forms.finite = copy.finite;
  if (columns == nullptr) return forms;
  float* const out = columns + place * width * tile_stride;
  attention_math().transpose(forms.rows.floats(), count, width, stride, out, tile_stride);
  for (Index i = 0; i < width; ++i) {
    std::fill_n(out + i * tile_stride + count, round_up(count, lane_unit) - count, 0.F);
  }
  forms.columns = plain_matrix(out, width, count, tile_stride);
  return forms;
}

void Blocks::fetch_next(Index first_key, Index r) const {
  if (first_key + tile_keys <= last_made_) return;
  constexpr Index share = divide_up(tile_keys, tile_rows);
  const Index first = first_key + tile_keys + r * share;
  for (Index key = first; key < std::min(first + share, keys_.stored.rows); ++key) {
    fetch(keys_.stored.row(key), keys_.stored.columns);
    fetch(values_.stored.row(key), values_.stored.columns);
  }
}

const Block& Blocks::at(Index first_key) {
  const Index place = first_key / tile_keys % places_;
  Block& block = blocks_[place];
  if (block.first_key != first_key) {
    block = {first_key, keys_.make(first_key, place), values_.make(first_key, place)};
    last_made_ = std::max(last_made_, first_key);
  }
  return block;
}

}  // namespace tenon::cpu::attending
