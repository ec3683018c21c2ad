// `scan`. Running totals are kept in f64 or i64.
#include <cmath>

#include "axes.hpp"
#include "operators.hpp"
#include "tenon/hal/operators/fold.hpp"
#include "tenon/hal/operators/ordering.hpp"
#include "typed_rows.hpp"

namespace tenon::cpu {
namespace {

namespace scan_kind = hal::operators::scan;
using scan_kind::Kind;

template <typename T, Kind kind>
class Scanner {
 public:
  explicit Scanner(const Operand* operands) : operands_(operands) {}

  // Scans one line, a run at a time.
  void along(Offsets at, const Axis& axis) {
    Total total = identity();
    Index place = 0;
    for (Index first = 0; first < axis.extent; first += run_length) {
      const Index n = std::min(run_length, axis.extent - first);
      update(at, first, axis, axis, n, [&](const T* x, T* out) {
        Total running = total;  // which the stores cannot change
        Index i = 0;
        if constexpr (kind == scan_kind::sum) i = sum_fours(x, out, n, running);
        for (; i < n; ++i) {
          step(running, place, x[i], first + i);
          out[i] = static_cast<T>(running);
          if (picks) places_[i] = place;
        }
        total = running;
      });
    }
  }

  // Scans `n` neighbouring lines side by side.
  void abreast(const Offsets& at, const Axis& axis, const Axis& across, Index n) {
    Total totals[run_length];
    std::fill_n(totals, n, identity());
    for (Index position = 0; position < axis.extent; ++position) {
      update(at, position, axis, across, n, [&](const T* x, T* out) {
        for (Index i = 0; i < n; ++i) {
          step(totals[i], places_[i], x[i], position);
          out[i] = static_cast<T>(totals[i]);
        }
      });
    }
  }

 private:
  static constexpr bool picks = kind == scan_kind::minimum || kind == scan_kind::maximum;
  using Total = std::conditional_t<std::is_integral_v<T> || picks, T, double>;

  static Total identity() {
    using Limits = std::numeric_limits<Total>;
    if (kind == scan_kind::sum || kind == scan_kind::product) return kind == scan_kind::product;
    if (kind == scan_kind::minimum)
      return Limits::has_infinity ? Limits::infinity() : Limits::max();
    return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  }

  static void step(Total& total, Index& place, Total x, Index position) {
    if constexpr (picks) {
      // Of equal values the last wins.
      if (beats < kind == scan_kind::maximum > (total, x)) return;
      total = x;
      place = position;
    } else if constexpr (kind == scan_kind::logsumexp) {
      const double larger = beats<true>(x, total) ? x : total;
      total = std::isfinite(larger) ? larger + std::log1p(std::exp(-std::abs(x - total))) : larger;
    } else {
      total = kind == scan_kind::sum ? plus(total, x) : times(total, x);
    }
  }

  // Only every fourth sum waits for the one before. Returns how many it has done.
  static Index sum_fours(const T* x, T* out, Index n, Total& total) {
    Index i = 0;
    for (; i + 4 <= n; i += 4) {
      Total partial[4]{x[i]};
      for (int j = 1; j < 4; ++j) partial[j] = plus<Total>(partial[j - 1], x[i + j]);
      for (int j = 0; j < 4; ++j) out[i + j] = static_cast<T>(plus(total, partial[j]));
      total = plus(total, partial[3]);
    }
    return i;
  }

  // Has `compute` make `n` results that lie along `run`, from that position on the axis.
  template <typename Compute>
  void update(const Offsets& at, Index position, const Axis& axis, const Axis& run, Index n,
              Compute compute) {
    const auto row = [&](std::size_t i) {
      return row_at(operands_[i], at[i] + position * axis.strides[i], run.strides[i]);
    };
    T* const out = staging_as(row(1), buffer_);
    compute(read_as(row(0), n, buffer_), out);
    write_as(out, row(1), n);
    if (picks && operands_[2]) write_as(places_, row(2), n);
  }

  const Operand* operands_;
  T buffer_[run_length];
  Index places_[run_length];
};

template <typename T, Kind kind>
void scan_lines(const Operand* operands, Axes& starts, const Axis& axis) {
  constexpr Index cost = kind == scan_kind::logsumexp ? 32 : 2;
  const Index lines = starts.count();
  const Axis across = starts.remove_innermost();
  const bool abreast =
      across.extent >= 8 && (across.strides[0] < axis.strides[0] || axis.extent < 8);
  const int parts = parts_for(lines * axis.extent * cost, lines);
  const Index width = std::clamp(round_up(lines / parts, lane_unit), lane_unit, run_length);
  const Strips strips{starts, across, abreast ? width : 1};
  run_parts(parts, [&](int part, int) {
    Scanner<T, kind> scanner(operands);
    const auto [begin, end] = share(strips.count(), part, parts);
    strips.visit(begin, end, [&](const Offsets& at, Index n) {
      abreast ? scanner.abreast(at, axis, across, n) : scanner.along(at, axis);
    });
  });
}

}  // namespace

void scan(const Arguments& arguments) {
  const Operand* operands = arguments.operands;
  Lines lines(operands, arguments.attributes[0]);
  if (lines.starts.count() == 0 || lines.axis.extent == 0) return;
  const tenon_dtype working = hal::operators::accumulator(operands[0].dtype, operands[1].dtype);
  with_working_type(working, [&]<typename T>(T) {
    // The logsumexp of integers is worked out in a float, since its result is one.
    using Float = std::conditional_t<std::is_integral_v<T>, double, T>;
    constexpr std::array by_kind{scan_lines<T, scan_kind::sum>, scan_lines<T, scan_kind::product>,
                                 scan_lines<T, scan_kind::minimum>,
                                 scan_lines<T, scan_kind::maximum>,
                                 scan_lines<Float, scan_kind::logsumexp>};
    by_kind[arguments.attributes[1]](operands, lines.starts, lines.axis);
  });
}

}  // namespace tenon::cpu
