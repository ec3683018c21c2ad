// The routines of AttentionMath.
#include "simd_attention.hpp"

#include <Random123/philox.h>

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd_attention.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which includes this file again for each instruction set.
#include "simd_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

template <tenon_dtype Dtype>
bool copy_rows_of(const RowCopy& shared) {
  const RowCopy copy = shared;  // which the stores cannot change
  constexpr Index rows_ahead = 8;
  const Index whole = copy.width / lanes * lanes, padded = round_up(copy.width, lane_unit);
  Vector check = splat(0);  // stays 0 until it meets infinity or NaN
  for (Index r = 0; r < copy.count; ++r) {
    const std::byte* const ahead = copy.rows[std::min(r + rows_ahead, copy.count - 1)];
    for (Index byte = 0; byte < copy.width * hal::element_size(Dtype); byte += 64) {
      __builtin_prefetch(ahead + byte);
    }
    const std::byte* const row = copy.rows[r];
    float* const out = copy.out + r * copy.out_stride;
    for (Index i = 0; i < whole; i += lanes) {
      const Vector value = widen_vector<Dtype>(row, i) * splat(copy.scale);
      store(value, out + i);
      check = hn::Or(check, value * splat(0));
    }
    for (Index i = whole; i < padded; ++i) {
      out[i] = i < copy.width ? widen_one<Dtype>(row, i) * copy.scale : 0;
      check = hn::Or(check, splat(out[i] * 0));
    }
  }
  return sum_of(check) == 0;
}

bool copy_rows(const RowCopy& copy) {
  if (copy.dtype == TENON_F32) return copy_rows_of<TENON_F32>(copy);
  return copy.dtype == TENON_F16 ? copy_rows_of<TENON_F16>(copy) : copy_rows_of<TENON_BF16>(copy);
}

// Four floats, which every instruction set can shuffle.
using Quad = float __attribute__((vector_size(16)));

HWY_INLINE void transpose_quads(Quad (&q)[4]) {
  const Quad a = __builtin_shufflevector(q[0], q[1], 0, 4, 1, 5);
  const Quad b = __builtin_shufflevector(q[0], q[1], 2, 6, 3, 7);
  const Quad c = __builtin_shufflevector(q[2], q[3], 0, 4, 1, 5);
  const Quad d = __builtin_shufflevector(q[2], q[3], 2, 6, 3, 7);
  q[0] = __builtin_shufflevector(a, c, 0, 1, 4, 5);
  q[1] = __builtin_shufflevector(a, c, 2, 3, 6, 7);
  q[2] = __builtin_shufflevector(b, d, 0, 1, 4, 5);
  q[3] = __builtin_shufflevector(b, d, 2, 3, 6, 7);
}

void transpose(const float* x, Index rows, Index columns, Index stride, float* out,
               Index out_stride) {
  const Index whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (Index r = 0; r < whole_rows; r += 4) {
    for (Index c = 0; c < whole_columns; c += 4) {
      Quad quads[4];
      TENON_UNROLLED for (int i = 0; i < 4; ++i) {
        std::memcpy(&quads[i], x + (r + i) * stride + c, sizeof(Quad));
      }
      transpose_quads(quads);
      TENON_UNROLLED for (int i = 0; i < 4; ++i) {
        std::memcpy(out + (c + i) * out_stride + r, &quads[i], sizeof(Quad));
      }
    }
  }
  for (Index r = 0; r < rows; ++r) {
    for (Index c = r < whole_rows ? whole_columns : 0; c < columns; ++c) {
      out[c * out_stride + r] = x[r * stride + c];
    }
  }
}

// The sums of four vectors' lanes.
HWY_INLINE void store_sums(const Vector (&totals)[4], float* out) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 4; ++i) store(totals[i], out + i);
#else
  const auto fold = [](Vector a, Vector b) HWY_ATTR {
    return hn::InterleaveLower(floats, a, b) + hn::InterleaveUpper(floats, a, b);
  };
  float parts[lanes];
  store(fold(fold(totals[0], totals[2]), fold(totals[1], totals[3])), parts);
  const hn::FixedTag<float, 4> four;
  auto sums = hn::LoadU(four, parts);
  TENON_UNROLLED for (Index i = 4; i < lanes; i += 4) sums += hn::LoadU(four, parts + i);
  hn::StoreU(sums, four, out);
#endif
}

// The keys or values that a thin product takes at a time. Their rows are too short and too far
// apart for the hardware to see them coming, so the next ones are fetched meanwhile.
constexpr Index thin_keys = 16;

template <tenon_dtype Dtype>
HWY_INLINE const std::byte* stored_row(const ThinProduct& p, Index key) {
  return p.stored + std::min(key, p.keys - 1) * p.stored_stride * hal::element_size(Dtype);
}

template <tenon_dtype Dtype>
HWY_INLINE void fetch(const ThinProduct& p, Index first, Index count) {
  for (Index key = first; key < std::min(first + count, p.keys); ++key) {
    for (Index byte = 0; byte < p.width * hal::element_size(Dtype); byte += 64) {
      __builtin_prefetch(stored_row<Dtype>(p, key) + byte);
    }
  }
}

// Past the last key, that one is scored again.
template <tenon_dtype Dtype, int Rows>
HWY_INLINE void score_four(const ThinProduct& p, Index row, Index key) {
  const float* const a = p.a + row * p.a_stride;
  const std::byte* keys[4];
  Vector totals[Rows][4];
  TENON_UNROLLED for (int k = 0; k < 4; ++k) {
    keys[k] = stored_row<Dtype>(p, key + k);
    TENON_UNROLLED for (int r = 0; r < Rows; ++r) totals[r][k] = splat(0);
  }
  Index i = 0;
  for (; i + lanes <= p.width; i += lanes) {
    TENON_UNROLLED for (int k = 0; k < 4; ++k) {
      const Vector right = widen_vector<Dtype>(keys[k], i);
      TENON_UNROLLED for (int r = 0; r < Rows; ++r) {
        totals[r][k] = hn::MulAdd(load(a + r * p.a_stride + i), right, totals[r][k]);
      }
    }
  }
  TENON_UNROLLED for (int r = 0; r < Rows; ++r) {
    store_sums(totals[r], p.out + (row + r) * p.out_stride + key);
  }
  for (; i < p.width; ++i) {
    for (int j = 0; j < 4 * Rows; ++j) {
      p.out[(row + j / 4) * p.out_stride + key + j % 4] +=
          a[j / 4 * p.a_stride + i] * widen_one<Dtype>(keys[j % 4], i);
    }
  }
}

template <tenon_dtype Dtype>
void score_keys_of(const ThinProduct& shared) {
  const ThinProduct p = shared;
  fetch<Dtype>(p, 0, thin_keys);
  for (Index key = 0; key < p.keys; key += 4) {
    fetch<Dtype>(p, key + thin_keys, 4);
    Index row = 0;
    for (; row + 3 <= p.rows; row += 3) score_four<Dtype, 3>(p, row, key);
    for (; row < p.rows; ++row) score_four<Dtype, 1>(p, row, key);
  }
}

template <tenon_dtype Dtype, int Rows, int Vectors>
HWY_INLINE void add_some(const ThinProduct& p, Index row, Index first, Index column) {
  float* const out = p.out + row * p.out_stride + column;
  Vector totals[Rows * Vectors];
  TENON_UNROLLED for (int i = 0; i < Rows * Vectors; ++i) {
    totals[i] = load(out + i / Vectors * p.out_stride + i % Vectors * lanes);
  }
  const Index end = std::min(first + thin_keys, p.keys);
  for (Index key = first; key < end; ++key) {
    TENON_UNROLLED for (int v = 0; v < Vectors; ++v) {
      const Vector value =
          widen_vector<Dtype>(p.stored, key * p.stored_stride + column + v * lanes);
      TENON_UNROLLED for (int r = 0; r < Rows; ++r) {
        Vector& total = totals[r * Vectors + v];
        total = hn::MulAdd(splat(p.a[(row + r) * p.a_stride + key]), value, total);
      }
    }
  }
  TENON_UNROLLED for (int i = 0; i < Rows * Vectors; ++i) {
    store(totals[i], out + i / Vectors * p.out_stride + i % Vectors * lanes);
  }
}

template <tenon_dtype Dtype, int Vectors>
HWY_INLINE void add_strip(const ThinProduct& p, Index first, Index column) {
  Index row = 0;
  for (; row + 3 <= p.rows; row += 3) add_some<Dtype, 3, Vectors>(p, row, first, column);
  for (; row < p.rows; ++row) add_some<Dtype, 1, Vectors>(p, row, first, column);
}

template <tenon_dtype Dtype>
void add_values_of(const ThinProduct& shared) {
  const ThinProduct p = shared;
  for (Index key = 0; key < p.keys; key += thin_keys) {
    fetch<Dtype>(p, key + thin_keys, thin_keys);
    Index column = 0;
    for (; column + 4 * lanes <= p.width; column += 4 * lanes) add_strip<Dtype, 4>(p, key, column);
    for (; column + lanes <= p.width; column += lanes) add_strip<Dtype, 1>(p, key, column);
    for (Index k = key; column < p.width && k < std::min(key + thin_keys, p.keys); ++k) {
      for (Index i = column; i < p.width; ++i) {
        const float value = widen_one<Dtype>(p.stored, k * p.stored_stride + i);
        for (Index r = 0; r < p.rows; ++r)
          p.out[r * p.out_stride + i] += p.a[r * p.a_stride + k] * value;
      }
    }
  }
}

void score_keys(const ThinProduct& p) {
  if (p.dtype == TENON_F32) return score_keys_of<TENON_F32>(p);
  p.dtype == TENON_F16 ? score_keys_of<TENON_F16>(p) : score_keys_of<TENON_BF16>(p);
}

void add_values(const ThinProduct& p) {
  if (p.dtype == TENON_F32) return add_values_of<TENON_F32>(p);
  p.dtype == TENON_F16 ? add_values_of<TENON_F16>(p) : add_values_of<TENON_BF16>(p);
}

void add_mask(const std::uint8_t* mask, float* scores, Index n) {
  Index i = 0;
  for (; i + lanes <= n; i += lanes) {
    const auto bytes = hn::LoadU(hn::Rebind<std::uint8_t, Floats>{}, mask + i);
    const auto hidden = hn::PromoteTo(integers, bytes) == hn::Zero(integers);
    const Vector bias = hn::IfThenElseZero(hn::RebindMask(floats, hidden), splat(-infinity));
    store(load(scores + i) + bias, scores + i);
  }
  for (; i < n; ++i) scores[i] += mask[i] != 0 ? 0 : -infinity;
}

constexpr int chains = 4;

// `exp(x)` for each of several vectors, within 3e-7 where it is not tiny; otherwise like quick_exp.
// Their steps alternate, since the processor does not look far enough ahead to overlap them itself.
HWY_INLINE void exponentiate(Vector (&x)[chains]) {
  constexpr float series[]{0.00132647273F, 0.00967151299F, 0.0555073358F,
                           0.240222424F,   0.693147004F,   1};  // of 2^x
  const Vector rounder = splat(0x1.8p23F + 127), log2_e = splat(1.44269504F);
  Vector powers[chains], rests[chains];
  TENON_UNROLLED for (int i = 0; i < chains; ++i) powers[i] = hn::MulAdd(x[i], log2_e, rounder);
  TENON_UNROLLED for (int i = 0; i < chains; ++i) {
    const auto tiny = x[i] < splat(-87.F);
    rests[i] = hn::IfThenZeroElse(tiny, hn::MulAdd(x[i], log2_e, rounder - powers[i]));
    powers[i] = hn::IfThenZeroElse(
        tiny, hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(integers, powers[i]))));
    x[i] = splat(series[0]);
  }
  TENON_UNROLLED for (int term = 1; term < 6; ++term) {
    TENON_UNROLLED for (int i = 0; i < chains; ++i) {
      x[i] = hn::MulAdd(x[i], rests[i], splat(series[term]));
    }
  }
  TENON_UNROLLED for (int i = 0; i < chains; ++i) x[i] *= powers[i];
}

// Calls `use(i, exp(exponent(i)))` for each vector's index below `n`.
template <typename Exponent, typename Use>
HWY_INLINE void for_weights(Index n, Exponent exponent, Use use) {
  Index first = 0;
  for (; first + chains * lanes <= n; first += chains * lanes) {
    Vector x[chains];
    TENON_UNROLLED for (int i = 0; i < chains; ++i) x[i] = exponent(first + i * lanes);
    exponentiate(x);
    TENON_UNROLLED for (int i = 0; i < chains; ++i) use(first + i * lanes, x[i]);
  }
  for (; first < n; first += lanes) use(first, quick_exp(exponent(first)));
}

float soften(float* scores, Index n, RunningSoftmax& softmax) {
  Vector largest = splat(-infinity);
  for (Index i = 0; i < n; i += lane_unit) {
    Vector here = load(scores + i);
    for (Index j = lanes; j < lane_unit; j += lanes) here = hn::Max(load(scores + i + j), here);
    largest = hn::Max(here, largest);
  }
  // The shift need only be near the largest score. Moving it seldom spares rescaling, and lets the
  // processor start on the exponentials before it knows the largest.
  constexpr float slack = 4;
  float shrinkage = 1;
  if (!hn::AllFalse(floats, largest > splat(softmax.shift + slack))) {
    const float shift = max_of(largest);
    shrinkage = hn::GetLane(quick_exp(splat(softmax.shift - shift)));
    softmax.shift = shift;
  }
  const Vector shift = splat(softmax.shift == -infinity ? 0 : softmax.shift);
  Vector total = splat(0);
  for_weights(
      n, [=](Index i) HWY_ATTR { return load(scores + i) - shift; },
      [&](Index i, Vector weight) HWY_ATTR {
        store(weight, scores + i);
        total += weight;
      });
  softmax.sum = softmax.sum * shrinkage + sum_of(total);
  return shrinkage;
}

void soften_backward(float* scores, float* grads, const float* factors, Index n, float logsumexp,
                     float mean_grad) {
  for_weights(
      n, [=](Index i) HWY_ATTR { return at_most(load(scores + i) - splat(logsumexp), 88.F); },
      [=](Index i, Vector weight) HWY_ATTR {
        const Vector factor = factors != nullptr ? load(factors + i) : splat(1);
        store(weight * factor, scores + i);
        store(weight * hn::MulSub(load(grads + i), factor, splat(mean_grad)), grads + i);
      });
}

// Philox's words lie in the low halves of 64-bit lanes, a block to a lane, so that products stay
// where they are. The high halves are ignored.
constexpr hn::ScalableTag<std::uint64_t> wides;
using Words = hn::Vec<decltype(wides)>;
constexpr Index wide_lanes = hn::MaxLanes(wides);

HWY_INLINE Words low_half(Words x) { return hn::And(x, hn::Set(wides, UINT32_MAX)); }

HWY_INLINE Words times(Words x, std::uint32_t factor) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(wides, hn::GetLane(low_half(x)) * factor);
#else
  const hn::ScalableTag<std::uint32_t> halves;
  return hn::MulEven(hn::BitCast(halves, x), hn::Set(halves, factor));
#endif
}

// Several vectors of blocks at once hide the products' latency.
constexpr int philox_vectors = 2;
constexpr Index philox_blocks = philox_vectors * wide_lanes;

HWY_INLINE void philox(const Dropout& dropout, std::uint64_t block, std::uint64_t* word_pairs) {
  Words state[philox_vectors][4];
  TENON_UNROLLED for (int v = 0; v < philox_vectors; ++v) {
    state[v][0] = hn::Set(wides, block) + hn::Iota(wides, v * wide_lanes);
    state[v][1] = hn::ShiftRight<32>(state[v][0]);
    state[v][2] = hn::Set(wides, dropout.counter);
    state[v][3] = hn::Set(wides, dropout.counter >> 32);
  }
  TENON_UNROLLED for (std::uint64_t round = 0; round < 10; ++round) {
    const Words key0 = hn::Set(wides, dropout.seed + round * PHILOX_W32_0);
    const Words key1 = hn::Set(wides, (dropout.seed >> 32) + round * PHILOX_W32_1);
    TENON_UNROLLED for (auto& words : state) {
      const Words first = times(words[0], PHILOX_M4x32_0);
      const Words second = times(words[2], PHILOX_M4x32_1);
      words[0] = hn::Xor(hn::ShiftRight<32>(second), hn::Xor(words[1], key0));
      words[1] = second;
      words[2] = hn::Xor(hn::ShiftRight<32>(first), hn::Xor(words[3], key1));
      words[3] = first;
    }
  }
  TENON_UNROLLED for (int v = 0; v < philox_vectors; ++v) {
    hn::StoreInterleaved2(hn::Or(low_half(state[v][0]), hn::ShiftLeft<32>(state[v][1])),
                          hn::Or(low_half(state[v][2]), hn::ShiftLeft<32>(state[v][3])), wides,
                          word_pairs + 2 * v * wide_lanes);
  }
}

void draw_factors(const Dropout& shared, std::uint64_t first, float* factors, Index n) {
  const Dropout dropout = shared;
  constexpr Index run = 256;
  const hn::RebindToUnsigned<Floats> naturals;
  const Vector limit = splat(dropout.rate * 0x1p24F), gain = splat(dropout.gain);
  const auto skipped = static_cast<Index>(first % 4);
  std::uint64_t word_pairs[run / 2 + 2 * philox_blocks];
  for (Index done = 0; done < n; done += run) {
    const Index count = std::min(run, n - done);
    for (Index block = 0; 4 * block < skipped + count; block += philox_blocks) {
      philox(dropout, (first + done) / 4 + block, word_pairs + 2 * block);
    }
    const auto* const words = reinterpret_cast<const std::uint32_t*>(word_pairs) + skipped;
    for (Index i = 0; i < count; i += lanes) {
      const auto drawn = hn::BitCast(integers, hn::ShiftRight<8>(hn::LoadU(naturals, words + i)));
      store(hn::IfThenZeroElse(hn::ConvertTo(floats, drawn) < limit, gain), factors + done + i);
    }
  }
}

}  // namespace

const AttentionMath* attention_table() {
  static constexpr AttentionMath table{score_keys, add_values, copy_rows,       transpose,
                                       add_mask,   soften,     soften_backward, draw_factors};
  return &table;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(attention_table);

const AttentionMath& attention_math() {
  static const AttentionMath* const table = HWY_DYNAMIC_DISPATCH(attention_table)();
  return *table;
}

}  // namespace tenon::cpu
#endif
