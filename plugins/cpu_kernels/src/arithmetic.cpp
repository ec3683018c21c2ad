// Elementwise arithmetic.
#include "tenon/hal/operators/arithmetic.hpp"

#include <cmath>
#include <type_traits>

#include "operators.hpp"

namespace tenon::cpu {
namespace {

namespace binary_kind = hal::operators::binary;

template <typename T>
void compare(Index kind, Row a, Row b, Row out, Index n) {
  for (Index i = 0; i < n; ++i) {
    const T left = a.as<T>()[i * a.stride], right = b.as<T>()[i * b.stride];
    out.as<bool>()[i * out.stride] = kind == binary_kind::equal ? left == right : left < right;
  }
}

template <typename T>
T combine(Index kind, T left, T right) {
  const std::make_unsigned_t<T> a = left, b = right;  // which wrap
  switch (kind) {
    case binary_kind::add:
      return static_cast<T>(a + b);
    case binary_kind::subtract:
      return static_cast<T>(a - b);
    case binary_kind::multiply:
      return static_cast<T>(a * b);
    case binary_kind::minimum:
      return std::min(left, right);
    default:
      return std::max(left, right);
  }
}

template <typename T>
void integer_run(Index kind, Row a, Row b, Row out, Index n) {
  if (binary_kind::compares(kind)) return compare<T>(kind, a, b, out, n);
  for (Index i = 0; i < n; ++i) {
    out.as<T>()[i * out.stride] = combine(kind, a.as<T>()[i * a.stride], b.as<T>()[i * b.stride]);
  }
}

void float_run(RowMath::Binary function, const Row* rows, Index n) {
  RunBuffer a, b;
  float* const out = staging(rows[2], a);
  function(read(rows[0], n, a), read(rows[1], n, b), out, n);
  write(out, rows[2], n);
}

void compare_floats(Index kind, const Row* rows, Index n) {
  RunBuffer a, b;
  read_into(rows[0], n, a);
  read_into(rows[1], n, b);
  compare<float>(kind, plain_matrix(a, 1, n, n).row(0), plain_matrix(b, 1, n, n).row(0), rows[2],
                 n);
}

}  // namespace

void binary(const Arguments& arguments) {
  const Operand* operands = arguments.operands;
  const Index kind = arguments.attributes[0];
  for_runs({operands[0], operands[1], operands[2]}, 1, [&](const Row* rows, Index n, Index) {
    if (rows[0].dtype == TENON_I32) {
      integer_run<std::int32_t>(kind, rows[0], rows[1], rows[2], n);
    } else if (rows[0].dtype == TENON_I64) {
      integer_run<std::int64_t>(kind, rows[0], rows[1], rows[2], n);
    } else if (binary_kind::compares(kind)) {
      compare_floats(kind, rows, n);
    } else {
      float_run(row_math().binary[kind], rows, n);
    }
  });
}

void unary(const Arguments& arguments) {
  const Index kind = arguments.attributes[0];
  const bool affine = kind == hal::operators::unary::affine;
  for_runs({arguments.operands[0], arguments.operands[1]}, affine ? 1 : 4,
           [&](const Row* rows, Index n, Index) {
             RunBuffer buffer;
             const float* x = read(rows[0], n, buffer);
             float* const out = staging(rows[1], buffer);
             if (affine) {
               row_math().affine(x, arguments.real(0), arguments.real(1), out, n);
             } else {
               row_math().unary[kind](x, out, n);
             }
             write(out, rows[1], n);
           });
}

void gelu_backward(const Arguments& arguments) {
  const Operand* operands = arguments.operands;
  const RowMath::Binary function = row_math().gelu_backward[arguments.attributes[0]];
  for_runs({operands[0], operands[1], operands[2]}, 4,
           [&](const Row* rows, Index n, Index) { float_run(function, rows, n); });
}

void rope(const Arguments& arguments) {
  const Operand &x = arguments.operands[0], &positions = arguments.operands[1],
                &frequencies = arguments.operands[2], &out = arguments.operands[3];
  const Index heads = x.shape[1], half = frequencies.shape[0];
  for_ranges(x.shape[0], (heads * 4 + 64) * half, [&](Index begin, Index end) {
    Scratch scratch;
    float* const cosines = scratch.take(half);
    float* const sines = scratch.take(half);
    float* const buffer = scratch.take(2 * half);
    float* const turned = scratch.take(2 * half);
    for (Index t = begin; t < end; ++t) {
      for (Index j = 0; j < half; ++j) {
        const float angle =
            static_cast<float>(positions.at<std::int32_t>(t)) * frequencies.at<float>(j);
        cosines[j] = std::cos(angle);
        sines[j] = std::sin(angle);
      }
      for (Index h = 0; h < heads; ++h) {
        const float* values = read(x.row(t, h), 2 * half, buffer);
#pragma omp simd
        for (Index j = 0; j < half; ++j) {
          const float a = values[j], b = values[j + half];
          turned[j] = a * cosines[j] - b * sines[j];
          turned[j + half] = b * cosines[j] + a * sines[j];
        }
        write(turned, out.row(t, h), 2 * half);
      }
    }
  });
}

}  // namespace tenon::cpu
