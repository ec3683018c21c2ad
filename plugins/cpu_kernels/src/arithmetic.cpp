// Elementwise operators that are faster in one pass than as their lowerings.
#include <cmath>

#include "operators.hpp"

namespace tenon::cpu {

void gelu_backward(const Arguments& arguments) {
  const Operand* operands = arguments.operands;
  const RowMath::Binary function = row_math().gelu_backward[arguments.attributes[0]];
  for_runs({operands[0], operands[1], operands[2]}, 4, [&](const Row* rows, Index n, Index) {
    RunBuffer x, grad;
    float* const out = staging(rows[2], x);
    function(read(rows[0], n, x), read(rows[1], n, grad), out, n);
    write(out, rows[2], n);
  });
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
