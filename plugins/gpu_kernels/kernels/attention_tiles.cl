// Attention and its gradients on tensor cores, after Dao's FlashAttention-2: no score is stored.
//
// A group owns ROWS rows of one result, and walks over the columns of the scores a STEP at a time,
// while the next step's two tiles are on their way. Each PASS is a launch:
//
//   pass        own rows       tiles          adds up
//   OUT         queries        keys, values   weights x values
//   GRAD_QUERY  queries, grads keys, values   slopes x keys
//   GRAD_KEY    keys, values   queries, grads slopes x queries
//   GRAD_VALUE  keys           queries, grads weights x grads
//
// `query` has `sharers` rows for each position, one for each head that shares the keys. GRAD_QUERY
// leaves a Fact about each query in facts[b, head, position, :] for the two passes after it. It
// learns a Fact's norm only at its end, so a launch that goes `again` redoes the rows whose slopes
// may have overflowed without it. With several parts, OUT leaves what attention.cl merges.
#define OUT 0
#define GRAD_QUERY 1
#define GRAD_KEY 2
#define GRAD_VALUE 3
#define OWNS_QUERIES (PASS == OUT || PASS == GRAD_QUERY)
#define HAS_SLOPES (PASS == GRAD_QUERY || PASS == GRAD_KEY)

#define ROWS 64
#define ELEMENT query_dtype
#define key_dtype ELEMENT
#define value_dtype ELEMENT
#define out_dtype ELEMENT
#define grad_out_dtype ELEMENT
#define result_dtype ELEMENT
#define key_lengths_dtype I32
#define query_offsets_dtype I32
#define slots_dtype I32
#define logsumexp_dtype F32
#define mixes_dtype F32
#define facts_dtype F32
#include "philox.h"
#include "warp_tiles.h"

#define PARAMETERS(TENSOR, NUMBER)                                                                \
  TENSOR(query) TENSOR(key) TENSOR(value) TENSOR(key_lengths) TENSOR(query_offsets) TENSOR(slots) \
  TENSOR(out) TENSOR(logsumexp) TENSOR(bias) TENSOR(state) TENSOR(grad_out) TENSOR(facts)         \
  TENSOR(result) TENSOR(mixes) TENSOR(status) NUMBER(Index, queries) NUMBER(Index, key_heads)     \
  NUMBER(Index, sharers) NUMBER(Index, slot_count) NUMBER(Index, keys) NUMBER(Index, depth)       \
  NUMBER(Index, value_depth) NUMBER(Index, causal) NUMBER(Index, has_lengths)                     \
  NUMBER(Index, has_offsets) NUMBER(Index, has_slots) NUMBER(Index, has_logsumexp)                \
  NUMBER(Index, parts) NUMBER(Index, again) NUMBER(f32, scale) NUMBER(f32, dropout)               \
  NUMBER(f32, kept_factor)

struct __align__(16) Fact {
  f32 shift;   // is subtracted from a score before exp
  f32 centre;  // is subtracted from a weight's gradient
  f32 norm;    // mends the weights where a huge bias leaves `logsumexp` no digits for their sum
  u32 limit;   // the keys that it sees
};

// Each of the two stages has two tiles, and the Facts of their rows.
#define STAGE_WORDS (2 * TILE_WORDS + 4 * STEP)
// The shift follows a row's maximum only once that has grown by more than this.
#define SLACK 4.0f

// Where a thread's score lies.
#define EACH_SCORE EACH(block, STEP / 8) EACH(half, 2) EACH(i, 2)
#define SCORE(scores) scores.at[block][2 * half + i]
#define COLUMN (8 * block + PAIR + i)

KERNEL {
  DECLARE_SCRATCH;
  const Index rows = OWNS_QUERIES ? p.queries * p.sharers : p.keys;
  const Index tiles = ceil_div(rows, ROWS);
  // The groups with the most columns to walk over start first.
  const Index tile = OWNS_QUERIES ? tiles - 1 - GROUP_INDEX % tiles : GROUP_INDEX % tiles;
  const Index first_row = tile * ROWS;
  const Index part = GROUP_INDEX / tiles % p.parts;
  const Index key_head = GROUP_INDEX / tiles / p.parts % p.key_heads;
  const Index b = GROUP_INDEX / tiles / p.parts / p.key_heads;
  const Index heads = p.key_heads * p.sharers;
  const auto position_of = [&](Index row) { return row / p.sharers; };
  const auto head_of = [&](Index row) { return key_head * p.sharers + row % p.sharers; };

  const u64 given_slot = p.has_slots != 0 ? AS(u64, get_integer(VECTOR(slots), b)) : AS(u64, b);
  const u64 given_length = p.has_lengths != 0 ? AS(u64, get_integer(VECTOR(key_lengths), b)) : p.keys;
  const bool is_bad = given_slot >= p.slot_count || given_length > p.keys;
  if (is_bad && THREAD == 0) {
    note_bad_data(VECTOR(status), given_length > p.keys ? BAD_LENGTH : BAD_INDEX, b);
  }
  const Index slot = AS(Index, given_slot);
  const u32 length = is_bad ? 0u : AS(u32, given_length);
  const i64 offset = p.has_offsets != 0 ? get_integer(VECTOR(query_offsets), b) : 0;
  const auto limit_of = [&](Index position) {
    const i64 reach = AS(i64, position) + 1 + offset;
    return p.causal == 0 || reach >= length ? length : reach > 0 ? AS(u32, reach) : 0u;
  };
  const auto number_of = [&](Index head, Index position) {
    return (AS(u64, b) * heads + head) * p.queries + position;
  };
  const auto fact_of = [&](Index head, Index position) {
    return VECTOR(facts).memory + sizeof(Fact) * number_of(head, position);
  };

  const auto norm_of = [&](Index row) {
    const bool is_known = PASS == GRAD_QUERY && p.again != 0 && row < rows;
    return is_known ? LOAD(Fact, fact_of(head_of(row), position_of(row))).norm : 1.0f;
  };
  if (PASS == GRAD_QUERY && p.again != 0) {
    const f32 norm = norm_of(first_row + THREAD % ROWS);
    if (__syncthreads_or(norm > 0.0f && norm < 0.75f) == 0) return;
  }

  ROLLED for (u32 turn = 0; turn < ROWS / ROWS_AT_ONCE; ++turn) {
    const Index row = first_row + CHUNK_ROW + turn * ROWS_AT_ONCE;
    const Index position = position_of(row), head = head_of(row);
    fetch_chunk(CHUNK_IN(scratch, turn),
                OWNS_QUERIES ? ROW3(query, b, position, head) : ROW3(key, b, row, key_head),
                row < rows ? p.depth : 0);
    if (!HAS_SLOPES) continue;
    fetch_chunk(CHUNK_IN(scratch + ROWS * PITCH, turn),
                OWNS_QUERIES ? ROW3(grad_out, b, position, head) : ROW3(value, b, row, key_head),
                row < rows ? p.value_depth : 0);
  }

  // Of this thread's two rows, if they are queries.
  Index own_head[2], own_position[2];
  Fact own[2];
  f32 totals[2] = {0.0f, 0.0f};
  EACH(half, 2) {
    const Index row = first_row + OWN_ROW(half);
    const Index head = own_head[half] = head_of(row), position = own_position[half] = position_of(row);
    own[half] = {-INFINITY, 0.0f, norm_of(row), row < rows ? limit_of(position) : 0u};
    if (PASS != GRAD_QUERY) continue;
    if (row < rows) own[half].shift = get(ROW2(logsumexp, b, head), position);
    if (own[half].shift == -INFINITY) own[half].limit = 0;
    ROLLED for (Index first = 4 * PAIR; row < rows && first < p.value_depth; first += 32) {
      const Values grads = load_values(ROW3(grad_out, b, position, head), first, p.value_depth);
      const Values outs = load_values(ROW3(out, b, position, head), first, p.value_depth);
      FOR_EACH_LANE(i) own[half].centre = fma(grads.at[i], outs.at[i], own[half].centre);
    }
    own[half].centre = TEAM_SUM(own[half].centre, 4);
  }
  await_copies();
  BARRIER();
  const Left left = left_in(scratch);
  const Left left_of_slopes = HAS_SLOPES ? left_in(scratch + ROWS * PITCH) : left;
  BARRIER();

  // The columns from `begin` to `end`. If they are queries, that is for each head in turn.
  u32 begin = 0, end = 0;
  if (OWNS_QUERIES) {
    const u32 seen = limit_of(position_of(least(first_row + ROWS, rows) - 1));
    const u32 part_size = ceil_div(seen, p.parts * STEP) * STEP;
    begin = least(part * part_size, seen);
    end = least(begin + part_size, seen);
  } else if (first_row < length) {
    const i64 earliest = p.causal != 0 ? AS(i64, first_row) - offset : 0;
    end = p.queries;
    begin = earliest < 0 ? 0u : earliest < end ? AS(u32, earliest) : end;
  }
  const u32 seen_by_all = PASS == OUT ? limit_of(position_of(first_row)) : 0u;
  const Index last_head = key_head * p.sharers + (OWNS_QUERIES ? 0 : p.sharers - 1);

  const auto fetch = [&](u32* stage, Index head, u32 start) {
    if (OWNS_QUERIES) {
      fetch_tile(stage, ROW3(key, slot, start, key_head), STRIDE(key, 1), end - start, p.depth);
      fetch_tile(stage + TILE_WORDS, ROW3(value, slot, start, key_head), STRIDE(value, 1),
                 end - start, p.value_depth);
      return;
    }
    fetch_tile(stage, ROW3(query, b, start, head), STRIDE(query, 1), end - start, p.depth);
    fetch_tile(stage + TILE_WORDS, ROW3(grad_out, b, start, head), STRIDE(grad_out, 1), end - start,
               p.value_depth);
    if (THREAD >= STEP) return;
    u32* const fact = stage + 2 * TILE_WORDS + 4 * THREAD;
    if (THREAD < end - start) return start_copy(fact, fact_of(head, start + THREAD));
    EACH(w, 4) fact[w] = 0;
  };

  Sums sums = {};
  Index next_head = key_head * p.sharers;
  u32 next = begin;
  if (next < end) fetch(scratch, next_head, next);
  for (u32 turn = 0; next < end; turn ^= 1) {
    u32* const stage = scratch + turn * STAGE_WORDS;
    u32* const mixed = HAS_SLOPES ? stage : stage + TILE_WORDS;
    const Fact* const facts = (const Fact*)(stage + 2 * TILE_WORDS);
    const Index walked_head = next_head;
    const u32 start = next;
    await_copies();
    const bool is_spoilt = __syncthreads_or(start + STEP > seen_by_all && has_spoilers(mixed)) != 0;
    next += STEP;
    if (next >= end && next_head != last_head) next = begin, ++next_head;
    if (next < end) fetch(scratch + (turn ^ 1) * STAGE_WORDS, next_head, next);

    const auto query_at = [&](int half, u32 column) {
      return OWNS_QUERIES ? own[half] : facts[column];
    };
    const auto key_at = [&](int half, u32 column) {
      return OWNS_QUERIES ? start + column : AS(u32, first_row) + OWN_ROW(half);
    };
    const auto sees = [&](int half, u32 column) {
      return key_at(half, column) < query_at(half, column).limit;
    };
    const auto head_at = [&](int half) {
      return !OWNS_QUERIES ? walked_head : half == 0 ? own_head[0] : own_head[1];
    };
    const auto position_at = [&](int half, u32 column) {
      return !OWNS_QUERIES ? AS(Index, start + column) : half == 0 ? own_position[0] : own_position[1];
    };

    const bool is_needed = !OWNS_QUERIES || ANY_IN_WARP(sees(0, 0) || sees(1, 0));
    Scores weights;
    if (is_needed) {
      weights = products_with(left, stage);
      EACH_SCORE {
        f32 score = SCORE(weights) * p.scale;
        if (bias_dtype != 0 && sees(half, COLUMN)) {
          const Line biases = ROW3(bias, b, head_at(half), position_at(half, COLUMN));
          const f32 bias = get(biases, key_at(half, COLUMN));
          score += bias_dtype != BOOL ? bias : bias != 0.0f ? 0.0f : -INFINITY;
        }
        SCORE(weights) = PASS != OUT || sees(half, COLUMN) ? score : -INFINITY;
      }
      if (PASS == OUT) {
        f32 peaks[2] = {-INFINITY, -INFINITY};
        EACH_SCORE peaks[half] = fmaxf(peaks[half], SCORE(weights));
        if (ANY_IN_WARP(peaks[0] > own[0].shift + SLACK || peaks[1] > own[1].shift + SLACK)) {
          EACH(half, 2) {
            const f32 peak = TEAM_MAXIMUM(peaks[half], 4);
            const f32 shift = peak > own[half].shift + SLACK ? peak : own[half].shift;
            const f32 share = quick_exp(own[half].shift - exp_shift(shift));
            own[half].shift = shift;
            totals[half] *= share;
            EACH(block, DEPTH / 8) EACH(i, 2) SCORE(sums) *= share;
          }
        }
      }

      u32 dropped = 0;  // a bit for each score
      ROLLED for (u32 bit = 0; state_dtype != 0 && bit < STEP / 2; ++bit) {
        const u32 half = bit / 2 % 2, column = bit / 4 * 8 + PAIR + bit % 2;
        const u64 first = number_of(head_at(half), position_at(half, column)) * p.keys;
        const u32 word = philox(get_integer(VECTOR(state), 0), get_integer(VECTOR(state), 1),
                                first + key_at(half, column));
        if (AS(f32, word >> 8) * 0x1p-24f < p.dropout) dropped |= 1u << bit;
      }
      const Scores slopes = HAS_SLOPES ? products_with(left_of_slopes, stage + TILE_WORDS) : weights;
      EACH_SCORE {
        const Fact fact = query_at(half, COLUMN);
        const bool counts = PASS == OUT || sees(half, COLUMN);
        const bool drops = (dropped >> (4 * block + 2 * half + i) & 1) != 0;
        const f32 kept = drops ? 0.0f : PASS == OUT || state_dtype == 0 ? 1.0f : p.kept_factor;
        f32 weight = quick_exp(SCORE(weights) - (PASS == OUT ? exp_shift(fact.shift) : fact.shift));
        if (PASS != OUT && bias_dtype != 0) weight *= fact.norm;
        if (OWNS_QUERIES && counts) totals[half] += weight;
        weight *= HAS_SLOPES ? (SCORE(slopes) * kept - fact.centre) * p.scale : kept;
        SCORE(weights) = counts ? weight : 0.0f;
      }
    }

    // A product would let an infinity or a NaN through the weight 0 of what is not seen.
    if (is_spoilt) {
      ROLLED for (u32 column = 0; column < STEP; ++column) {
        EACH(half, 2) if (sees(half, column)) add_spoilers(sums, half, mixed + column * PITCH);
      }
      BARRIER();
      zero_spoilers(mixed);
      BARRIER();
    }
    if (is_needed) add_mixes(sums, weights, mixed);
  }

  const auto mix_of = [&](Index row) {
    return ROW2(mixes, (b * p.queries + position_of(row)) * heads + head_of(row), part);
  };
  const bool is_part = PASS == OUT && p.parts > 1;
  f32 factors[2] = {1.0f, 1.0f};
  EACH(half, 2) {
    if (!OWNS_QUERIES) continue;
    const f32 total = TEAM_SUM(totals[half], 4);
    if ((PASS == OUT || bias_dtype != 0) && !is_part) {
      factors[half] = total == 0.0f ? 0.0f : 1.0f / total;
      own[half].norm *= factors[half];
    }
    if (PASS == OUT) factors[half] *= p.kept_factor;
    const Index row = first_row + OWN_ROW(half);
    if (PAIR != 0 || row >= rows) continue;
    if (PASS == GRAD_QUERY) {
      LOAD(Fact, fact_of(own_head[half], own_position[half])) = own[half];
    } else if (is_part) {
      put(mix_of(row), p.value_depth, isnan(total) ? total : own[half].shift);
      put(mix_of(row), p.value_depth + 1, total);
    } else if (p.has_logsumexp != 0) {
      put(ROW2(logsumexp, b, own_head[half]), own_position[half], own[half].shift + log(total));
    }
  }
  spread_sums(sums, factors, scratch);
  const Index width = HAS_SLOPES ? p.depth : p.value_depth;
  ROLLED for (u32 local = CHUNK_ROW; local < least(ROWS, rows - first_row); local += ROWS_AT_ONCE) {
    const Index row = first_row + local;
    if (is_part) {
      store_spread_chunk(mix_of(row), width, local, scratch);
    } else {
      store_spread_chunk(OWNS_QUERIES ? ROW3(result, b, position_of(row), head_of(row))
                                      : ROW3(result, b, row, key_head),
                         width, local, scratch);
    }
  }
}
