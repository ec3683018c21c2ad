// The routines of RowMath.
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd_rows.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which includes this file again for each instruction set.
#include "simd_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// The last few elements go through the same vector code as the others, so that an element's result
// does not depend on where a range is cut.
HWY_NOINLINE void pad(const float* x, Index n, float padding, float* out) {
  store(splat(padding), out);
  std::memcpy(out, x, n * sizeof(float));
}

HWY_INLINE Vector load_first(const float* x, Index n, float padding = 0) {
  float values[lanes];
  pad(x, n, padding, values);
  return load(values);
}

HWY_INLINE void store_first(Vector value, float* out, Index n) {
  float values[lanes];
  store(value, values);
  std::memcpy(out, values, n * sizeof(float));
}

template <typename Function, typename... Input>
HWY_NOINLINE void map_tail(Function function, float* out, Index n, const Input*... inputs) {
  store_first(function(load_first(inputs, n)...), out, n);
}

template <typename Function, typename... Input>
HWY_INLINE void map(Function function, float* out, Index n, const Input*... inputs) {
  Index i = 0;
  for (; i + lanes <= n; i += lanes) store(function(load(inputs + i)...), out + i);
  if (i < n) map_tail(function, out + i, n - i, inputs + i...);
}

// Folds with `Step(total, inputs...)` in four chains, which `Join` then combines.
template <auto Step, auto Join, typename... Input>
HWY_INLINE Vector fold(float identity, Index n, const Input*... inputs) {
  Vector a = splat(identity), b = a, c = a, d = a;
  Index i = 0;
  for (; i + 4 * lanes <= n; i += 4 * lanes) {
    a = Step(a, load(inputs + i)...);
    b = Step(b, load(inputs + i + lanes)...);
    c = Step(c, load(inputs + i + 2 * lanes)...);
    d = Step(d, load(inputs + i + 3 * lanes)...);
  }
  for (; i + lanes <= n; i += lanes) a = Step(a, load(inputs + i)...);
  if (i < n) b = Step(b, load_first(inputs + i, n - i, identity)...);
  return Join(Join(a, b), Join(c, d));
}

HWY_INLINE Vector add(Vector a, Vector b) { return a + b; }
HWY_INLINE Vector multiply(Vector a, Vector b) { return a * b; }
HWY_INLINE Vector keep_larger(Vector best, Vector x) { return hn::IfThenElse(x > best, x, best); }
HWY_INLINE Vector add_product(Vector total, Vector a, Vector b) { return hn::MulAdd(a, b, total); }
// Stays 0 until it meets infinity or NaN.
HWY_INLINE Vector add_times_zero(Vector total, Vector x) { return hn::MulAdd(x, splat(0), total); }

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = quick_exp(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), small, splat(1)) / (splat(1) + small);
}

HWY_INLINE Vector bell(Vector x) { return quick_exp(x * x * splat(-0.5F)); }

// The standard normal distribution, by Abramowitz and Stegun's formula 26.2.17: within 7.5e-8.
constexpr float bell_height = 0.398942280F;
HWY_INLINE Vector normal_below(Vector x, Vector bell_of_x) {
  const Vector t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1));
  const Vector tail = bell_of_x * t *
                      polynomial(t, bell_height * 0.319381530F, bell_height * -0.356563782F,
                                 bell_height * 1.781477937F, bell_height * -1.821255978F,
                                 bell_height * 1.330274429F);
  return hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), and these are the coefficients of 2 u.
constexpr float tanh_linear = 1.59576912F;
constexpr float tanh_cubic = tanh_linear * 0.044715F;
HWY_INLINE Vector tanh_gate(Vector x) {
  return sigmoid(x * polynomial(x * x, tanh_linear, tanh_cubic));
}

HWY_INLINE Vector gelu_backward(Vector x, Vector grad) {
  const Vector height = bell(x);
  return grad * hn::MulAdd(x * splat(bell_height), height, normal_below(x, height));
}

HWY_INLINE Vector gelu_tanh_backward(Vector x, Vector grad) {
  const Vector gate = tanh_gate(x);
  const Vector steepness = polynomial(at_most(x * x, 1e6F), tanh_linear, 3 * tanh_cubic);
  return grad * hn::MulAdd(x * gate * (splat(1) - gate), steepness, gate);
}

template <auto Function>
void binary(const float* a, const float* b, float* out, Index n) {
  map([](Vector left, Vector right) HWY_ATTR { return Function(left, right); }, out, n, a, b);
}

void affine(const float* x, float scale, float offset, float* out, Index n) {
  map([=](Vector value) HWY_ATTR { return hn::MulAdd(value, splat(scale), splat(offset)); }, out, n,
      x);
}

void centred(const float* x, float centre, float scale, float offset, float* out, Index n) {
  map([=](Vector value)
          HWY_ATTR { return hn::MulAdd(value - splat(centre), splat(scale), splat(offset)); },
      out, n, x);
}

void multiply_add(const float* a, const float* b, const float* c, float* out, Index n) {
  map([](Vector x, Vector y, Vector z) HWY_ATTR { return hn::MulAdd(x, y, z); }, out, n, a, b, c);
}

float exp_shifted(const float* x, float shift, float scale, float* out, Index n) {
  const auto weigh = [=](Vector value)
                         HWY_ATTR { return quick_exp(at_most(value - splat(shift), 88.7F)); };
  // Summing in blocks keeps a long row's small weights from being rounded away.
  constexpr Index block = 64 * lanes;
  double total = 0;
  Index i = 0;
  while (i < n) {
    Vector sum = splat(0);
    const Index end = std::min(n, i + block);
    for (; i + lanes <= end; i += lanes) {
      const Vector weight = weigh(load(x + i));
      sum += weight;
      store(weight * splat(scale), out + i);
    }
    if (i < end) {
      const Vector weight = weigh(load_first(x + i, end - i));
      sum += hn::IfThenElseZero(hn::FirstN(floats, end - i), weight);
      store_first(weight * splat(scale), out + i, end - i);
      i = end;
    }
    total += sum_of(sum);
  }
  return static_cast<float>(total);
}

void weigh_logits(const float* logits, float max, float sharpness, float* weights,
                  std::uint32_t* keys, Index n) {
  map(
      [=](Vector logit) HWY_ATTR {
        return quick_exp((keep_larger(splat(-infinity), logit) - splat(max)) * splat(sharpness));
      },
      weights, n, logits);
  // The compiler vectorises this. Negative floats are flipped, so that all sort as integers.
  for (Index i = 0; i < n; ++i) {
    const float logit = logits[i] + 0.F;  // turns -0 into 0
    const auto bits = std::bit_cast<std::int32_t>(logit);
    keys[i] = logit == logit ? static_cast<std::uint32_t>(bits ^ (bits >> 31 | INT32_MIN)) : 0;
  }
}

HWY_INLINE void adamw_vector(const AdamStep& step, Vector grad, Vector& parameter, Vector& mean,
                             Vector& variance) {
  grad *= splat(step.grad_scale);
  mean = hn::MulAdd(mean, splat(step.beta1), grad * splat(step.beta1_rest));
  variance = hn::MulAdd(variance, splat(step.beta2), grad * splat(step.beta2_rest) * grad);
  const Vector spread = hn::Sqrt(variance * splat(step.variance_scale)) + splat(step.epsilon);
  parameter = hn::NegMulAdd(splat(step.step_size), mean / spread, parameter * splat(step.decay));
}

void adamw(const AdamStep& shared, const float* grad, float* parameter, float* mean,
           float* variance, Index n) {
  const AdamStep step = shared;  // which the stores cannot change
  Index i = 0;
  for (; i + lanes <= n; i += lanes) {
    Vector p = load(parameter + i), m = load(mean + i), v = load(variance + i);
    adamw_vector(step, load(grad + i), p, m, v);
    store(p, parameter + i);
    store(m, mean + i);
    store(v, variance + i);
  }
  if (const Index rest = n - i; rest > 0) {
    Vector p = load_first(parameter + i, rest), m = load_first(mean + i, rest),
           v = load_first(variance + i, rest);
    adamw_vector(step, load_first(grad + i, rest), p, m, v);
    store_first(p, parameter + i, rest);
    store_first(m, mean + i, rest);
    store_first(v, variance + i, rest);
  }
}

float sum(const float* x, Index n) { return sum_of(fold<add, add>(0, n, x)); }

float dot(const float* a, const float* b, Index n) {
  return sum_of(fold<add_product, add>(0, n, a, b));
}

float max(const float* x, Index n) {
  return max_of(fold<keep_larger, keep_larger>(-infinity, n, x));
}

bool all_finite(const float* x, Index n) { return sum_of(fold<add_times_zero, add>(0, n, x)) == 0; }

Index find(const float* x, float value, Index n) {
  Index i = 0;
  while (i + lanes <= n && hn::AllFalse(floats, load(x + i) == splat(value))) i += lanes;
  while (i < n && x[i] != value) ++i;
  return i < n ? i : -1;
}

template <tenon_dtype Dtype>
void widen_from(const std::uint16_t* x, float* out, Index n) {
  Index i = 0;
  for (; i + lanes <= n; i += lanes) store(widen_vector<Dtype>(x, i), out + i);
  for (; i < n; ++i) out[i] = widen_one<Dtype>(x, i);
}

void widen(tenon_dtype dtype, const std::uint16_t* x, float* out, Index n) {
  dtype == TENON_F16 ? widen_from<TENON_F16>(x, out, n) : widen_from<TENON_BF16>(x, out, n);
}

void narrow(tenon_dtype dtype, const float* x, std::uint16_t* out, Index n) {
  if (dtype == TENON_BF16) {
    // The compiler vectorises this; Highway's conversion truncates in some versions.
    for (Index i = 0; i < n; ++i) out[i] = hal::float_to_bf16(x[i]);
    return;
  }
  const hn::Rebind<hwy::float16_t, Floats> halves;
  Index i = 0;
  for (; converts_f16 && i + lanes <= n; i += lanes) {
    hn::StoreU(hn::DemoteTo(halves, load(x + i)), halves,
               reinterpret_cast<hwy::float16_t*>(out + i));
  }
  for (; i < n; ++i) out[i] = hal::float_to_f16(x[i]);
}

}  // namespace

const RowMath* row_table() {
  static constexpr RowMath table{
      .widen = widen,
      .narrow = narrow,
      .gelu_backward = {binary<gelu_backward>, binary<gelu_tanh_backward>},
      .add = binary<add>,
      .multiply = binary<multiply>,
      .affine = affine,
      .centred = centred,
      .multiply_add = multiply_add,
      .exp_shifted = exp_shifted,
      .weigh_logits = weigh_logits,
      .adamw = adamw,
      .sum = sum,
      .dot = dot,
      .max = max,
      .all_finite = all_finite,
      .find = find};
  return &table;
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(row_table);

const RowMath& row_math() {
  static const RowMath* const table = HWY_DYNAMIC_DISPATCH(row_table)();
  return *table;
}

}  // namespace tenon::cpu
#endif
