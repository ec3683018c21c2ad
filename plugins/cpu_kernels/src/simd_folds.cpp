// The routines of FoldMath.
#include "simd_folds.hpp"

#include <cmath>

#include "typed_rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd_folds.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which includes this file again for each instruction set.
#include "simd_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// Reads `dtype`, which is that of T, or for sums and means a 16-bit float.
template <typename T, Fold fold, tenon_dtype dtype = dtype_of<T>>
struct Folder {
  using X = std::conditional_t<dtype == dtype_of<T>, T, std::uint16_t>;
  using Tag = hn::ScalableTag<T>;
  using V = hn::Vec<Tag>;
  using Mask = hn::Mask<Tag>;
  static constexpr Tag tag{};
  static constexpr Index lanes = hn::MaxLanes(tag);

  static constexpr bool largest = fold == Fold::maximum || fold == Fold::placed_maximum;
  static constexpr bool placed = fold == Fold::placed_minimum || fold == Fold::placed_maximum;
  static constexpr bool picks = placed || fold == Fold::minimum || fold == Fold::maximum;
  static constexpr bool averages = fold == Fold::mean || fold == Fold::moments;
  static constexpr T identity = fold == Fold::product ? 1 : 0;

  static HWY_INLINE V load(const T* x) { return hn::LoadU(tag, x); }
  static HWY_INLINE V load(const std::uint16_t* x) { return widen_vector<dtype>(x, 0); }
  static HWY_INLINE T one(const T* x) { return *x; }
  static HWY_INLINE T one(const std::uint16_t* x) { return widen_one<dtype>(x, 0); }
  static HWY_INLINE V splat(T value) { return hn::Set(tag, value); }
  static HWY_INLINE T sum_of(V value) { return hn::GetLane(hn::SumOfLanes(tag, value)); }

  static HWY_INLINE V combine(V a, V b) { return fold == Fold::product ? hn::Mul(a, b) : a + b; }
  static HWY_INLINE V accumulate(V total, V x) {
    if constexpr (fold == Fold::sum_of_squares) return hn::MulAdd(x, x, total);
    return combine(total, x);
  }

  // Like `beats`.
  static HWY_INLINE Mask lanes_beat(V x, V best) {
    if constexpr (std::is_integral_v<T>) {
      return largest ? x > best : x < best;
    } else {
      return hn::AndNot(largest ? x <= best : x >= best, hn::Eq(best, best));
    }
  }

  // The corrected two-pass formula: the distances from a rounded mean show how far off it is.
  static HWY_INLINE void correct(V distances, V squares, T count, V& rest, V& corrected) {
    rest = distances / splat(count);
    rest = hn::IfThenElseZero(hn::IsFinite(rest), rest);
    corrected =
        hn::IfThenElse(hn::IsFinite(squares), hn::NegMulAdd(rest, distances, squares), squares);
    corrected = hn::IfThenZeroElse(corrected < splat(0), corrected);
  }

  // Calls `step(chain, vector)` for all of a run, in four chains. `padding` fills the last vector.
  template <typename Step>
  static HWY_INLINE void sweep(const X* x, Index n, T padding, Step step) {
    Index i = 0;
    for (; i + 4 * lanes <= n; i += 4 * lanes) {
      step(0, load(x + i));
      step(1, load(x + i + lanes));
      step(2, load(x + i + 2 * lanes));
      step(3, load(x + i + 3 * lanes));
    }
    for (; i + lanes <= n; i += lanes) step(0, load(x + i));
    if (i == n) return;
    if (i > 0) {
      const Mask seen = hn::FirstN(tag, i + lanes - n);
      return step(1, hn::IfThenElse(seen, splat(padding), load(x + n - lanes)));
    }
    T values[lanes];
    for (Index lane = 0; lane < lanes; ++lane) values[lane] = lane < n ? one(x + lane) : padding;
    step(1, load(values));
  }

  static HWY_INLINE T total_of(const X* x, Index n) {
    V totals[]{splat(identity), splat(identity), splat(identity), splat(identity)};
    sweep(x, n, identity,
          [&](int chain, V next) HWY_ATTR { totals[chain] = accumulate(totals[chain], next); });
    const V total = combine(combine(totals[0], totals[1]), combine(totals[2], totals[3]));
    if constexpr (fold != Fold::product) return sum_of(total);
    T factors[lanes];
    hn::StoreU(total, tag, factors);
    T product = 1;
    for (const T factor : factors) product = times(product, factor);
    return product;
  }

  static HWY_INLINE T best_of(const T* x, Index n) {
    const auto better = [](V a, V b) HWY_ATTR { return largest ? hn::Max(a, b) : hn::Min(a, b); };
    V bests[]{splat(*x), splat(*x), splat(*x), splat(*x)};
    Mask numbers = hn::FirstN(tag, lanes);
    sweep(x, n, *x, [&](int chain, V next) HWY_ATTR {
      bests[chain] = better(bests[chain], next);
      if constexpr (!std::is_integral_v<T>) numbers = hn::And(numbers, hn::Eq(next, next));
    });
    if (!hn::AllTrue(tag, numbers)) return std::numeric_limits<T>::quiet_NaN();
    const V best = better(better(bests[0], bests[1]), better(bests[2], bests[3]));
    return hn::GetLane(largest ? hn::MaxOfLanes(tag, best) : hn::MinOfLanes(tag, best));
  }

  // The first element that is `value`, or NaN. There is one.
  static HWY_INLINE Index place_of(const T* x, Index n, T value) {
    Index i = 0;
    for (; !std::isnan(value) && i + lanes <= n; i += lanes) {
      const Index lane = hn::FindFirstTrue(tag, load(x + i) == splat(value));
      if (lane >= 0) return i + lane;
    }
    while (x[i] != value && !std::isnan(x[i])) ++i;
    return i;
  }

  // Adding and dividing would miss the mean of equal values by a little.
  static HWY_INLINE T mean_of(const X* x, Index n) {
    if (const T first = one(x); first == one(x + n - 1)) {
      Mask same = hn::FirstN(tag, lanes);
      sweep(x, n, first, [&](int, V next) HWY_ATTR { same = hn::And(same, next == splat(first)); });
      if (hn::AllTrue(tag, same)) return first;
    }
    return total_of(x, n) / static_cast<T>(n);
  }

  static HWY_INLINE void spread_of(const X* x, Index n, T mean, T& rest, T& squares) {
    V sums[]{splat(0), splat(0), splat(0), splat(0)};
    V squared[]{splat(0), splat(0), splat(0), splat(0)};
    sweep(x, n, mean, [&](int chain, V next) HWY_ATTR {
      const V distance = next - splat(mean);
      sums[chain] += distance;
      squared[chain] = hn::MulAdd(distance, distance, squared[chain]);
    });
    correct(hn::SumOfLanes(tag, (sums[0] + sums[1]) + (sums[2] + sums[3])),
            hn::SumOfLanes(tag, (squared[0] + squared[1]) + (squared[2] + squared[3])),
            static_cast<T>(n), sums[0], squared[0]);
    rest = hn::GetLane(sums[0]);
    squares = hn::GetLane(squared[0]);
  }

  static void along(const void* start, Index stride, Index rows, Index n, Index first,
                    const Totals<T>& out) {
    for (Index r = 0; r < rows; ++r) {
      const X* const x = static_cast<const X*>(start) + r * stride;
      if constexpr (placed) {
        const Index place = place_of(x, n, best_of(x, n));
        out.value[r] = x[place];
        out.place[r] = first + place;
      } else if constexpr (picks) {
        out.value[r] = best_of(x, n);
      } else if constexpr (averages) {
        out.value[r] = mean_of(x, n);
        if (fold == Fold::moments) spread_of(x, n, out.value[r], out.rest[r], out.squares[r]);
      } else {
        out.value[r] = total_of(x, n);
      }
    }
  }

  // Columns are reduced a cache line at a time, in registers.
  static constexpr Index line_vectors = std::min<Index>(4, 64 / sizeof(T) / lanes);
  static constexpr Index line = line_vectors * lanes;

  static HWY_INLINE void pick_line(const T* x, const Index* offsets, Index count, Index first,
                                   T* value, Index* place) {
    constexpr hn::RebindToSigned<Tag> integers;
    using Integer = hn::TFromD<decltype(integers)>;
    V best[line_vectors];
    hn::Vec<decltype(integers)> row[line_vectors];
    for (Index v = 0; v < line_vectors; ++v) {
      best[v] = load(x + offsets[0] + v * lanes);
      row[v] = hn::Zero(integers);
    }
    for (Index r = 1; r < count; ++r) {
      for (Index v = 0; v < line_vectors; ++v) {
        const V next = load(x + offsets[r] + v * lanes);
        const Mask wins = lanes_beat(next, best[v]);
        best[v] = hn::IfThenElse(wins, next, best[v]);
        row[v] = hn::IfThenElse(hn::RebindMask(integers, wins),
                                hn::Set(integers, static_cast<Integer>(r)), row[v]);
      }
    }
    Integer rows[line];
    for (Index v = 0; v < line_vectors; ++v) {
      hn::StoreU(best[v], tag, value + v * lanes);
      hn::StoreU(row[v], integers, rows + v * lanes);
    }
    for (Index c = 0; placed && c < line; ++c) place[c] = first + rows[c];
  }

  static HWY_INLINE void total_line(const X* x, const Index* offsets, Index count, T* value) {
    V total[line_vectors];
    Mask same[line_vectors];
    for (Index v = 0; v < line_vectors; ++v) {
      total[v] = splat(identity);
      same[v] = hn::FirstN(tag, lanes);
    }
    const X* const top = x + offsets[0];
    for (Index r = 0; r < count; ++r) {
      for (Index v = 0; v < line_vectors; ++v) {
        const V next = load(x + offsets[r] + v * lanes);
        total[v] = accumulate(total[v], next);
        if constexpr (averages) same[v] = hn::And(same[v], next == load(top + v * lanes));
      }
    }
    for (Index v = 0; v < line_vectors; ++v) {
      if constexpr (averages) {
        const V mean = total[v] / splat(static_cast<T>(count));
        total[v] = hn::IfThenElse(same[v], load(top + v * lanes), mean);
      }
      hn::StoreU(total[v], tag, value + v * lanes);
    }
  }

  static HWY_INLINE void spread_line(const X* x, const Index* offsets, Index count, const T* mean,
                                     T* rest, T* squares) {
    V sum[line_vectors], squared[line_vectors];
    for (Index v = 0; v < line_vectors; ++v) sum[v] = squared[v] = splat(0);
    for (Index r = 0; r < count; ++r) {
      for (Index v = 0; v < line_vectors; ++v) {
        const V distance = load(x + offsets[r] + v * lanes) - load(mean + v * lanes);
        sum[v] += distance;
        squared[v] = hn::MulAdd(distance, distance, squared[v]);
      }
    }
    for (Index v = 0; v < line_vectors; ++v) {
      correct(sum[v], squared[v], static_cast<T>(count), sum[v], squared[v]);
      hn::StoreU(sum[v], tag, rest + v * lanes);
      hn::StoreU(squared[v], tag, squares + v * lanes);
    }
  }

  static void down(const void* start, const Index* offsets, Index count, Index n, Index first,
                   const Totals<T>& totals) {
    const X* const x = static_cast<const X*>(start);
    const Totals<T> out = totals;  // which the stores cannot change
    for (Index next = 0; next < n; next += line) {
      const Index c = std::min(next, n - line);  // the last line overlaps the one before
      if constexpr (picks) {
        pick_line(x + c, offsets, count, first, out.value + c, placed ? out.place + c : nullptr);
      } else {
        total_line(x + c, offsets, count, out.value + c);
      }
      if constexpr (fold == Fold::moments) {
        spread_line(x + c, offsets, count, out.value + c, out.rest + c, out.squares + c);
      }
    }
  }

  // The formula of Chan, Golub and LeVeque, in f64.
  static HWY_INLINE void join_means(const Totals<T> a, double a_count, const Totals<T> b,
                                    double b_count, Index n) {
    const double count = a_count + b_count, a_share = a_count / count, b_share = b_count / count;
#pragma omp simd
    for (Index c = 0; c < n; ++c) {
      const double left = a.value[c], right = b.value[c];
      if constexpr (std::is_same_v<T, float>) {
        a.value[c] = static_cast<T>(left * a_share + right * b_share);  // exact if they are equal
      } else {
        a.value[c] = left == right ? left : (left * a_count + right * b_count) / count;
      }
      if constexpr (fold == Fold::moments) {
        const double a_rest = left - a.value[c] + a.rest[c];
        const double b_rest = right - a.value[c] + b.rest[c];
        const double gap = b_rest - a_rest;
        a.rest[c] = static_cast<T>(a_rest * a_share + b_rest * b_share);
        a.squares[c] += b.squares[c] + static_cast<T>(gap * gap * (a_count * b_share));
      }
    }
  }

  static void join(const Totals<T>& totals, Index count, const Totals<T>& later, Index later_count,
                   Index n) {
    const Totals<T> a = totals, b = later;
    if constexpr (averages) {
      join_means(a, static_cast<double>(count), b, static_cast<double>(later_count), n);
    } else {
#pragma omp simd
      for (Index c = 0; c < n; ++c) {
        const T left = a.value[c], right = b.value[c];
        if constexpr (picks) {
          const bool wins = beats<largest>(right, left);
          a.value[c] = wins ? right : left;
          if constexpr (placed) a.place[c] = wins ? b.place[c] : a.place[c];
        } else {
          a.value[c] = fold == Fold::product ? times(left, right) : plus(left, right);
        }
      }
    }
  }
};

template <typename T, Fold fold, tenon_dtype dtype>
constexpr FoldMath<T> routines() {
  using Plain = Folder<T, fold>;
  if constexpr ((std::is_integral_v<T> && Plain::averages) ||
                (!std::is_same_v<T, float> && fold == Fold::sum_of_squares)) {
    return {};
  } else if constexpr (fold == Fold::sum || Plain::averages) {
    return {dtype, Folder<T, fold, dtype>::along, Folder<T, fold, dtype>::down, Plain::join};
  } else {
    return {dtype_of<T>, Plain::along, Plain::down, Plain::join};
  }
}

template <typename T, tenon_dtype dtype = dtype_of<T>>
constexpr FoldMath<T> table[]{routines<T, Fold::sum, dtype>(),
                              routines<T, Fold::product, dtype>(),
                              routines<T, Fold::minimum, dtype>(),
                              routines<T, Fold::maximum, dtype>(),
                              routines<T, Fold::mean, dtype>(),
                              routines<T, Fold::placed_minimum, dtype>(),
                              routines<T, Fold::placed_maximum, dtype>(),
                              routines<T, Fold::moments, dtype>(),
                              routines<T, Fold::sum_of_squares, dtype>()};

}  // namespace

FoldTables fold_tables() {
  return {{table<float>, table<double>, table<Index>},
          table<float, TENON_F16>,
          table<float, TENON_BF16>};
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(fold_tables);

template <typename T>
const FoldMath<T>& fold_math(Fold fold, tenon_dtype dtype) {
  static const FoldTables tables = HWY_DYNAMIC_DISPATCH(fold_tables)();
  const auto* table = std::get<const FoldMath<T>*>(tables.plain);
  if constexpr (std::is_same_v<T, float>) {
    if (dtype == TENON_F16) table = tables.f16;
    if (dtype == TENON_BF16) table = tables.bf16;
  }
  return table[static_cast<int>(fold)];
}

template const FoldMath<float>& fold_math(Fold, tenon_dtype);
template const FoldMath<double>& fold_math(Fold, tenon_dtype);
template const FoldMath<Index>& fold_math(Fold, tenon_dtype);

}  // namespace tenon::cpu
#endif
