#pragma once

#include <algorithm>
#include <array>
#include <chrono>

#include "tenon/ops.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"

namespace slow {

using namespace tenon;

inline constexpr std::int64_t rows = 256;
inline constexpr std::int64_t width = 512;

// Stands for a model: a layer with enough work to keep a device busy for a while.
class Layer {
 public:
  explicit Layer(const Stream& stream) : stream_(stream) {
    const trace::Span span("weights");
    weight_ = full(stream, {width, width}, 1.0 / width);
    input_ = full(stream, {rows, width}, 1);
    (*this)();
  }

  const Tensor& input() const { return input_; }

  Tensor operator()() const { return (*this)(input_); }
  Tensor operator()(const Tensor& x) const {
    const trace::Span span("forward");
    fill(stream_, weight_.slice(0, 0, 1), 0);  // as in training, no two calls have the same weights
    return ops::gelu(stream_, ops::linear(stream_, x, weight_));
  }

  std::chrono::nanoseconds typical_time() const {
    std::array<std::chrono::nanoseconds, 15> times{};
    for (auto& time : times) {
      const auto start = std::chrono::steady_clock::now();
      (*this)();
      stream_.synchronize();
      time = std::chrono::steady_clock::now() - start;
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

 private:
  Stream stream_;
  Tensor weight_, input_;
};

}  // namespace slow
