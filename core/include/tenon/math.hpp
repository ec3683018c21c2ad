// Everyday functions of tensors. The conventions are those of ops.hpp, and the results PyTorch's,
// but that reductions of f16 and bf16 give f32. They take bool, floats from f16 to f64, and all
// integers but u64.
#pragma once

#include <concepts>
#include <cstdint>
#include <vector>

#include "tenon/map.hpp"
#include "tenon/ops.hpp"

namespace tenon::ops {

TENON_API Tensor relu(const Stream& stream, const Tensor& x, const Tensor& out = {});
TENON_API Tensor tanh(const Stream& stream, const Tensor& x, const Tensor& out = {});
TENON_API Tensor sigmoid(const Stream& stream, const Tensor& x, const Tensor& out = {});
// The bounds are numbers or tensors.
TENON_API Tensor clamp(const Stream& stream, const Tensor& x, const Expr& low, const Expr& high,
                       const Tensor& out = {});

// 0, 1, ... below `end`.
TENON_API Tensor arange(const Stream& stream, std::int64_t end, DType dtype = DType::i64);
// `begin`, `begin + step`, ... before `end`. An integer dtype takes whole numbers up to 2^53.
TENON_API Tensor arange(const Stream& stream, double begin, double end, double step = 1,
                        DType dtype = DType::i64);
// Joins tensors that agree on all other axes.
TENON_API Tensor concat(const Stream& stream, const std::vector<Tensor>& parts, int axis = 0,
                        const Tensor& out = {});

// What a reduction goes over: `1`, `{0, -1}`, `Axes::all()` or `Axes(2, 3).kept()`.
class Axes {
 public:
  template <std::integral... More>
  Axes(std::int64_t first, More... more)  // NOLINT(*-explicit-*)
      : listed_{first, static_cast<std::int64_t>(more)...} {}
  explicit Axes(const Shape& listed) : listed_(listed) {}
  static Axes all() { return Axes(Shape{}).with(&Axes::all_); }
  // The axes stay in the result, with extent 1.
  [[nodiscard]] Axes kept() const { return with(&Axes::kept_); }

  const Shape& listed() const { return listed_; }
  bool is_all() const { return all_; }
  bool is_kept() const { return kept_; }

 private:
  Axes with(bool Axes::* flag) const {
    Axes changed = *this;
    changed.*flag = true;
    return changed;
  }

  Shape listed_;
  bool all_ = false;
  bool kept_ = false;
};

// Sums and products of bool and integers are i64, and their means and variances f32.
TENON_API Tensor sum(const Stream& stream, const Tensor& x, const Axes& axes,
                     const Tensor& out = {});
TENON_API Tensor product(const Stream& stream, const Tensor& x, const Axes& axes,
                         const Tensor& out = {});
TENON_API Tensor mean(const Stream& stream, const Tensor& x, const Axes& axes,
                      const Tensor& out = {});
// The sum of the squared distances from the mean, over their number less `correction`.
TENON_API Tensor variance(const Stream& stream, const Tensor& x, const Axes& axes,
                          double correction = 1, const Tensor& out = {});
struct Moments {
  Tensor mean;
  Tensor variance;
};
TENON_API Moments mean_and_variance(const Stream& stream, const Tensor& x, const Axes& axes,
                                    double correction = 1);

// NaN is both the smallest and the largest value. The indices are i64, name the first such place,
// and count in row-major order over the axes.
TENON_API Tensor min(const Stream& stream, const Tensor& x, const Axes& axes,
                     const Tensor& out = {});
TENON_API Tensor max(const Stream& stream, const Tensor& x, const Axes& axes,
                     const Tensor& out = {});
TENON_API Tensor argmin(const Stream& stream, const Tensor& x, const Axes& axes,
                        const Tensor& out = {});
TENON_API Tensor argmax(const Stream& stream, const Tensor& x, const Axes& axes,
                        const Tensor& out = {});

// Values, and the i64 places along the axis that they came from.
struct Picked {
  Tensor values;
  Tensor indices;
};

// Equal values keep their order, and NaN is above every number.
TENON_API Picked sort(const Stream& stream, const Tensor& x, int axis = -1,
                      bool descending = false);
TENON_API Picked top_k(const Stream& stream, const Tensor& x, std::int64_t k, int axis = -1,
                       bool largest = true);

// Running results along an axis.
TENON_API Tensor cumsum(const Stream& stream, const Tensor& x, int axis, const Tensor& out = {});
TENON_API Tensor cumprod(const Stream& stream, const Tensor& x, int axis, const Tensor& out = {});
TENON_API Tensor logcumsumexp(const Stream& stream, const Tensor& x, int axis,
                              const Tensor& out = {});
TENON_API Picked cummin(const Stream& stream, const Tensor& x, int axis);
TENON_API Picked cummax(const Stream& stream, const Tensor& x, int axis);

// Elements by an i32 or i64 `index`, which has the table's rank and broadcasts on the other axes.
// An index outside the axis, a negative one too, is bad data: taking the result throws.

// For axis 1, `out[i, j] = table[i, index[i, j]]`.
TENON_API Tensor take(const Stream& stream, const Tensor& table, int axis, const Tensor& index,
                      const Tensor& out = {});

// How a value meets the element that is there.
enum class Combine : int { set = 0, add = 1, multiply = 2, minimum = 3, maximum = 4 };
// For axis 1, `table[i, index[i, j]] = values[i, j]`, in order of j. `values` broadcast.
TENON_API void put(const Stream& stream, const Tensor& table, int axis, const Tensor& index,
                   const Tensor& values, Combine combine = Combine::set);

}  // namespace tenon::ops
