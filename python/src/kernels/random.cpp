// Random numbers. An element's value depends on the seed, the count and its place in row-major
// order, so every device draws the same ones.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/searchsorted.h>

#include <numbers>

#include "dispatch/pointwise.hpp"
#include "graphs/draws.hpp"

namespace torch_tenon {
namespace {

using namespace tenon::expr;
using T = const Tensor&;
using G = const MaybeGenerator&;

// The 32-bit words of one draw, for the elements of a tensor of one axis.
class Words {
 public:
  explicit Words(G generator) : draw_(CapturedDraws::next(generator)) {}

  Expr next() {
    // Each further word of an element comes from a far part of the same draw.
    const int64_t part = taken_++ << 56;
    return philox(draw_.seed, draw_.counter, part == 0 ? index(0) : index(0) + part);
  }
  Expr next_64() {
    const Expr high = next();
    return shift_left(high, 32) | next();
  }
  // In [0, 1).
  Expr uniform(DType dtype) {
    if (dtype != DType::f64) return cast(shift_right(next(), 8), DType::f32) * 0x1p-24;
    return cast(next_64() & ((int64_t{1} << 53) - 1), DType::f64) * 0x1p-53;
  }
  Expr normal(DType dtype) {
    const Expr radius = sqrt(log(1 - uniform(dtype)) * -2);
    return radius * cos(uniform(dtype) * (2 * std::numbers::pi));
  }
  // Samplers divide by it, so the least value is not 0, but of the size of a step of `uniform`.
  Expr exponential(DType dtype) {
    return maximum(-log1p(-uniform(dtype)), dtype == DType::f64 ? 0x1p-53 : 0x1p-24);
  }

 private:
  CapturedDraws::Draw draw_;
  int64_t taken_ = 0;
};

void fill_flat(T self, const Expr& values) {
  at::assert_no_internal_overlap(self);
  if (self.is_contiguous()) {
    assign(self.view({-1}), values);
  } else {
    self.copy_(assign(new_tensor({self.numel()}, self.scalar_type()), values).view(self.sizes()));
  }
}

// Checks that the tensor is native before the draw is counted.
Words words_for(T self, G generator, bool needs_floats = true) {
  needs_floats ? require_floats(self) : void(dtype_of(self.scalar_type()));
  return Words(generator);
}

void uniform(T self, double low, double high, G generator) {
  TORCH_CHECK(low <= high, "uniform_ expects to return a [from, to) range, but found from=", low,
              " > to=", high);
  const Expr drawn = words_for(self, generator).uniform(wide_dtype(self)) * (high - low) + low;
  const Expr held = as(drawn, dtype_of(self.scalar_type()));
  fill_flat(self, select(held >= high, low, held));
}

void normal(T self, double mean, double deviation, G generator) {
  TORCH_CHECK(deviation >= 0, "normal expects std >= 0.0, but found std ", deviation);
  fill_flat(self, words_for(self, generator).normal(wide_dtype(self)) * deviation + mean);
}

// Either of `mean` and `deviation` may be a number.
void normal_around(Arguments given, T, Results& results) {
  const auto sizes = [&](int i) {
    return given[i].isTensor() ? given[i].toTensor().sizes() : IntArrayRef();
  };
  const auto operand = [&](int i) {
    return given[i].isTensor() ? value(given[i].toTensor()) : Expr(given[i].toDouble());
  };
  const Tensor out = new_tensor(at::infer_size_dimvector(sizes(0), sizes(1)),
                                given[given[0].isTensor() ? 0 : 1].toTensor().scalar_type());
  TORCH_CHECK(given[1].isTensor() ? !given[1].toTensor().is_complex() : given[1].toDouble() >= 0,
              "normal expects a real std >= 0.0");
  const Expr mean = operand(0);
  Expr deviation = operand(1);
  if (given[1].isTensor())
    deviation = checked(deviation, deviation >= 0, "normal expects all elements of std >= 0.0");
  normal(out, 0, 1, unpack<MaybeGenerator>(given[2]));
  results = {assign(out, Expr(view(out)) * deviation + mean)};
}

// `last` is drawn too.
void integers(T self, int64_t first, int64_t last, G generator) {
  Words words = words_for(self, generator, false);
  const std::uint64_t span = static_cast<std::uint64_t>(last) - static_cast<std::uint64_t>(first);
  const Expr drawn = words.next_64();
  if (span == UINT64_MAX) return fill_flat(self, drawn);
  if (span > INT64_MAX) throw NotNative{"its range is wider than 2^63"};
  const Expr positive = drawn & INT64_MAX;
  const Expr whole =
      (span == INT64_MAX ? positive : positive % static_cast<int64_t>(span + 1)) + first;
  if (!self.is_floating_point()) return fill_flat(self, whole);
  // Rounding must not take it out of the range.
  const Expr held = as(whole, dtype_of(self.scalar_type()));
  fill_flat(self, select(cast(held, DType::i64) > last, first, held));
}

// The integers up to which the dtype holds them all.
std::pair<int64_t, int64_t> whole_range(T self) {
  const DType dtype = dtype_of(self.scalar_type());
  const int bits = tenon::dtype_bits(dtype);
  if (dtype == DType::boolean) return {0, 1};
  if (self.is_floating_point()) {
    const int digits = dtype == DType::bf16 ? 8 : (bits == 16 ? 11 : (bits == 32 ? 24 : 53));
    return {-(int64_t{1} << digits), int64_t{1} << digits};
  }
  if (!at::isSignedType(self.scalar_type())) return {0, (int64_t{1} << bits) - 1};
  return {INT64_MIN >> (64 - bits), INT64_MAX >> (64 - bits)};
}

void integers_between(T self, int64_t first, std::optional<int64_t> end, G generator) {
  const auto [least, most] = whole_range(self);
  TORCH_CHECK(!end || first < *end,
              "random_ expects 'from' to be less than 'to', but got from=", first, " >= to=", *end);
  const int64_t last = end ? *end - 1 : most;
  TORCH_CHECK(first <= last && (self.is_floating_point() || (first >= least && last <= most)),
              "from or to - 1 is out of bounds for ", self.dtype());
  integers(self, first, last, generator);
}

void bernoulli(T self, T chances, G generator) {
  require_floats(chances);
  const Expr p = view(chances.to(self.device()).expand(self.sizes()).reshape({-1}));
  const Expr chance = checked(wide(p), (p >= 0) & (p <= 1), "each probability must be from 0 to 1");
  fill_flat(self, words_for(self, generator, false).uniform(wide_dtype(chances)) < chance);
}

// A word is below this with that chance.
int64_t threshold(double chance) { return std::llround(chance * 0x1p32); }

Pair dropout(T x, double chance, std::optional<bool> training) {
  const Tensor kept = new_like(x, at::kBool);
  if (training == false) return {x.clone(), kept.fill_(true)};
  const Tensor out = new_like(x, x.scalar_type());
  const Expr keeps = words_for(x, {}, false).next() >= threshold(chance);
  const Tensor dense = x.is_non_overlapping_and_dense() ? x : out.copy_(x);
  const auto flat = [&](T each) {
    return strided(each, dtype_of(each.scalar_type()), {x.numel()}, {1});
  };
  const Expr scaled = Expr(flat(dense)) * (chance == 1 ? 0 : 1 / (1 - chance));
  ops::map(stream(),
           {{flat(out), as(scaled * keeps, dtype_of(x.scalar_type()))}, {flat(kept), keeps}});
  return {out, kept};
}

Tensor multinomial(T self, int64_t count, bool replacement, G generator) {
  TORCH_CHECK(self.dim() == 1 || self.dim() == 2, "prob_dist must be 1 or 2 dim");
  TORCH_CHECK(self.is_floating_point(),
              "multinomial only supports floating-point dtypes for input, got: ", self.dtype());
  TORCH_CHECK(count > 0, "cannot sample n_sample <= 0 samples");
  TORCH_CHECK(self.size(-1) > 0 && (replacement || count <= self.size(-1)),
              "cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  TORCH_CHECK(self.size(-1) <= 1 << 24, "number of categories cannot exceed 2^24");
  const View p = view(self);
  const DType dtype = wide_dtype(self);
  const ops::Axes rows = ops::Axes(-1).kept();
  const Expr least = ops::min(stream(), p, rows), most = ops::max(stream(), p, rows);
  const View scale = computed(checked(most, (least >= 0) & (most > 0) & is_finite(most),
                                      "probabilities must be finite, at least 0, and not all 0"));
  Words words(generator);
  if (!replacement || count == 1) {
    const View delays = computed(words.exponential(dtype), {self.numel()}).view(p.shape());
    return wrap(ops::top_k(stream(), computed(wide(p) / scale / delays), count).indices);
  }
  const View ends = ops::cumsum(stream(), computed(wide(p) / scale), -1);
  tenon::Shape shape = p.shape();
  shape[shape.size() - 1] = count;
  const View shares =
      computed(1 - words.uniform(dtype), {self.numel() / self.size(-1) * count}).view(shape);
  const Expr total = ends.slice(-1, self.size(-1) - 1, self.size(-1));
  return at::searchsorted(wrap(ends), wrap(computed(total * shares)));
}

void randperm(Arguments given, T out, Results& results) {
  const int64_t count = given[0].toInt();
  TORCH_CHECK(count >= 0, "n must be non-negative, got", count);
  TORCH_CHECK(count - 1 <= whole_range(out).second, "n is too large for ", out.dtype());
  const View keys = computed(Words(unpack<MaybeGenerator>(given[1])).next_64(), {count});
  const View order = ops::sort(stream(), keys).indices;
  results = {assign(out.resize_({count}), order)};
}

KERNELS {
  define("uniform_", uniform);
  define("normal_", normal);
  define_body({"normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor"},
              normal_around);
  define("log_normal_", [](T self, double mean, double deviation, G generator) {
    TORCH_CHECK(deviation > 0, "log_normal_ expects std > 0.0, but found std=", deviation);
    fill_flat(self, exp(words_for(self, generator).normal(wide_dtype(self)) * deviation + mean));
  });
  define("exponential_", [](T self, double rate, G generator) {
    TORCH_CHECK(rate > 0, "exponential_ expects lambda > 0.0, but found lambda=", rate);
    fill_flat(self, words_for(self, generator).exponential(wide_dtype(self)) / rate);
  });
  define("cauchy_", [](T self, double median, double width, G generator) {
    TORCH_CHECK(width > 0, "cauchy_ expects sigma > 0.0, but found sigma=", width);
    const Expr share = words_for(self, generator).uniform(wide_dtype(self));
    fill_flat(self, tan((share - 0.5) * std::numbers::pi) * width + median);
  });
  define("geometric_", [](T self, double chance, G generator) {
    TORCH_CHECK(chance > 0 && chance < 1,
                "geometric_ expects p to be in (0, 1), but got p=", chance);
    fill_flat(self, ceil(words_for(self, generator, false).exponential(wide_dtype(self)) /
                         -std::log1p(-chance)));
  });
  define("random_.from", integers_between);
  define("random_.to",
         [](T self, int64_t end, G generator) { integers_between(self, 0, end, generator); });
  define("random_", [](T self, G generator) { integers_between(self, 0, {}, generator); });
  define("bernoulli_.Tensor", bernoulli);
  define("bernoulli_.float", [](T self, double chance, G generator) {
    TORCH_CHECK(chance >= 0 && chance <= 1,
                "bernoulli_ expects p to be in [0, 1], but got p=", chance);
    fill_flat(self, words_for(self, generator, false).next() < threshold(chance));
  });
  define_body("bernoulli.out", [](Arguments given, T out, Results&) {
    bernoulli(out.resize_(given[0].toTensor().sizes()), given[0].toTensor(),
              unpack<MaybeGenerator>(given[1]));
  });
  define("native_dropout", dropout);
  pointwise("native_dropout_backward", Rule::to_float,
            [](X grad, const Mask& kept, double scale) { return grad * kept.is_set * scale; });
  // A call that is refused must not have queued its check of the probabilities.
  define_body("multinomial", [](Arguments given, T out, Results& results) {
    TORCH_CHECK(!out.defined() || out.scalar_type() == at::kLong,
                "multinomial expects Long tensor out, got: ", out.dtype());
    results = {multinomial(given[0].toTensor(), given[1].toSymInt().expect_int(), given[2].toBool(),
                           unpack<MaybeGenerator>(given[3]))};
  });
  define_body("randperm.generator_out", randperm);
}

}  // namespace
}  // namespace torch_tenon
