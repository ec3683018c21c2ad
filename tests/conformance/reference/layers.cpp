// References for a network's layers, and for their gradients.
#include <algorithm>

#include "reference/number.hpp"

namespace tenon::conform {
namespace {

// The mean and spread of some elements.
class Normaliser {
 public:
  Normaliser(const std::vector<double>& values, double epsilon) {
    const auto count = static_cast<double>(values.size());
    for (const double value : values) mean_ += value / count;
    double variance = 0;
    for (const double value : values) variance += (value - mean_) * (value - mean_) / count;
    constant_ = !values.empty() && std::ranges::count(values, values[0]) == std::ssize(values);
    if (constant_) {
      mean_ = values[0];
      variance = 0;
    }
    inverse_deviation_ = 1 / std::sqrt(variance + epsilon);
  }

  double operator()(double x) const { return (x - mean_) * inverse_deviation_; }
  // The mean of equal values must be exact, since a small epsilon magnifies its error.
  double magnitude(double x) const {
    if (constant_) return 1;
    return std::abs((*this)(x)) + 1 + std::abs(mean_) * inverse_deviation_;
  }
  double inverse_deviation() const { return inverse_deviation_; }

 private:
  bool constant_ = false;
  double mean_ = 0;
  double inverse_deviation_ = 0;
};

std::vector<double> row_of(const Array& x, Index row) {
  const auto first = x.values().begin() + row * x.extent(1);
  return {first, first + x.extent(1)};
}

}  // namespace

void references::matmul(const Call& call, Expected& expected) {
  const Array& a = call.operands[0];
  const Array& b = call.operands[1];
  const Array& old = call.operands[3];
  const Index rows = old.extent(1);
  const Index columns = old.extent(2);
  const bool turn_a = call.attributes[0] != 0;
  const bool turn_b = call.attributes[1] != 0;
  const Index inner = a.extent(turn_a ? 1 : 2);
  for (Index i = 0; i < old.size(); ++i) {
    const Index batch = i / (rows * columns);
    const Index m = i / columns % rows;
    const Index n = i % columns;
    const double start = call.attributes[2] != 0 ? old[i] : 0;
    double sum = start + or_zero(call.operands[2], n);
    double magnitude = std::abs(start) + std::abs(or_zero(call.operands[2], n));
    std::uint64_t whole = (call.attributes[2] != 0 ? old.bits(i) : 0) +
                          (call.operands[2].present() ? call.operands[2].bits(n) : 0);
    for (Index k = 0; k < inner; ++k) {
      const Index in_a = batch * rows * inner + (turn_a ? k * rows + m : m * inner + k);
      const Index in_b = batch * columns * inner + (turn_b ? n * inner + k : k * columns + n);
      sum += a[in_a] * b[in_b];
      magnitude += std::abs(a[in_a] * b[in_b]);
      whole += a.bits(in_a) * b.bits(in_b);
    }
    if (is_float(old.dtype())) {
      expected.outputs[3].put(i, sum, magnitude);
    } else {
      expect_number(call, expected, 3, i, whole_number(old.dtype(), whole));
    }
  }
  expected.scale_magnitudes(product_share(call, call.schema->version > 1 ? call.attributes[3] : 0));
}

void references::conv1d(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  const Array& weight = call.operands[1];
  const Array& out = call.operands[3];
  const Index outputs = weight.extent(0);
  const Index taps = weight.extent(1);
  const Index inputs = weight.extent(2);
  for (Index at = 0; at < out.size(); ++at) {
    const Index b = at / (out.extent(1) * outputs);
    const Index u = at / outputs % out.extent(1);
    const Index o = at % outputs;
    const Index group = o / (outputs / call.attributes[2]);
    double sum = or_zero(call.operands[2], o);
    double magnitude = std::abs(sum);
    for (Index k = 0; k < taps; ++k) {
      const Index t = u * call.attributes[0] + k - call.attributes[1];
      for (Index i = 0; i < inputs && t >= 0 && t < x.extent(1); ++i) {
        const double term = weight[(o * taps + k) * inputs + i] *
                            x[(b * x.extent(1) + t) * x.extent(2) + group * inputs + i];
        sum += term;
        magnitude += std::abs(term);
      }
    }
    expected.outputs[3].put(at, sum, magnitude);
  }
}

void references::layer_norm(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  const Array& weight = call.operands[1];
  for (Index row = 0; row < x.extent(0); ++row) {
    const Normaliser normal(row_of(x, row), call.scalars[0].real);
    for (Index n = 0; n < x.extent(1); ++n) {
      const Index i = row * x.extent(1) + n;
      const double bias = or_zero(call.operands[2], n);
      expected.outputs[3].put(i, normal(x[i]) * weight[n] + bias,
                              normal.magnitude(x[i]) * std::abs(weight[n]) + std::abs(bias));
    }
  }
}

void references::layer_norm_backward(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  const Array& weight = call.operands[1];
  const Array& grad_out = call.operands[2];
  const Index width = x.extent(1);
  const auto count = static_cast<double>(width);
  for (Index row = 0; row < x.extent(0); ++row) {
    const Normaliser normal(row_of(x, row), call.scalars[0].real);
    double mean = 0;
    double projection = 0;
    double magnitude = 0;
    for (Index n = 0, i = row * width; n < width; ++n, ++i) {
      const double g = grad_out[i] * weight[n];
      mean += g / count;
      projection += g * normal(x[i]) / count;
      magnitude += std::abs(g) * normal.magnitude(x[i]) / count;
      expected.outputs[4].add(n, grad_out[i] * normal(x[i]),
                              std::abs(grad_out[i]) * normal.magnitude(x[i]));
      expected.outputs[5].add(n, grad_out[i], std::abs(grad_out[i]));
    }
    for (Index n = 0, i = row * width; n < width; ++n, ++i) {
      const double g = grad_out[i] * weight[n];
      expected.outputs[3].put(
          i, normal.inverse_deviation() * (g - mean - normal(x[i]) * projection),
          normal.inverse_deviation() * (std::abs(g) + magnitude * normal.magnitude(x[i])));
    }
  }
}

void references::rms_norm(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  for (Index row = 0; row < x.extent(0); ++row) {
    double squares = 0;
    for (const double value : row_of(x, row)) squares += value * value;
    const double root =
        std::sqrt(squares / static_cast<double>(x.extent(1)) + call.scalars[0].real);
    for (Index n = 0, i = row * x.extent(1); n < x.extent(1); ++n, ++i) {
      const double value = x[i] / root * call.operands[1][n];
      expected.outputs[2].put(i, value, std::abs(value));
    }
  }
}

void references::group_norm(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  const Array& lengths = call.operands[3];
  const Index channels = x.extent(2);
  const Index width = channels / call.attributes[0];
  for (Index b = 0; b < x.extent(0); ++b) {
    const Index length = lengths.present() ? lengths.integer(b) : x.extent(1);
    if (length < 0 || length > x.extent(1)) {
      expected.offenders.emplace_back(TENON_BAD_LENGTH, b);
      continue;
    }
    for (Index group = 0; group < call.attributes[0]; ++group) {
      const auto element = [&](Index n) {
        return (b * x.extent(1) + n / width) * channels + group * width + n % width;
      };
      std::vector<double> values(length * width);
      for (Index n = 0; n < length * width; ++n) values[n] = x[element(n)];
      const Normaliser normal(values, call.scalars[0].real);
      for (Index n = 0; n < length * width; ++n) {
        const double weight = call.operands[1][element(n) % channels];
        const double bias = call.operands[2][element(n) % channels];
        expected.outputs[4].put(element(n), normal(values[n]) * weight + bias,
                                normal.magnitude(values[n]) * std::abs(weight) + std::abs(bias));
      }
    }
  }
}

void references::softmax(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  for (Index row = 0; row < x.extent(0); ++row) {
    const double total = log_sum_exp(row_of(x, row));
    const double spread = 1 + std::abs(total) / 100;
    for (Index i = row * x.extent(1); i < (row + 1) * x.extent(1); ++i) {
      const double log = x[i] - total;
      if (call.attributes[0] != 0) {
        expected.outputs[1].put(i, log, spread + few_roundings * std::abs(log));
      } else {
        expected.outputs[1].put(i, std::exp(log), spread * std::exp(log) + 1e-25);
      }
    }
  }
}

void references::rope(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  const Index half = x.extent(2) / 2;
  for (Index vector = 0; vector < x.extent(0) * x.extent(1); ++vector) {
    const auto place = static_cast<float>(call.operands[1][vector / x.extent(1)]);
    for (Index j = 0, i = vector * 2 * half; j < half; ++j, ++i) {
      const double angle = place * static_cast<float>(call.operands[2][j]);
      const double a = x[i];
      const double b = x[i + half];
      const double magnitude = std::abs(a) + std::abs(b);
      expected.outputs[3].put(i, a * std::cos(angle) - b * std::sin(angle), magnitude);
      expected.outputs[3].put(i + half, b * std::cos(angle) + a * std::sin(angle), magnitude);
    }
  }
}

}  // namespace tenon::conform
