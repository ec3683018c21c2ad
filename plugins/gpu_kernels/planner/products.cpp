// Matmul and convolution: the vendor's GEMM for large products, our own kernel for the rest.
#include <optional>

#include "plan.hpp"

namespace tenon::gpu {
namespace {

// Below this many multiplications in each matrix, a GEMM library's set-up costs more than it saves.
constexpr double least_gemm_work = 1 << 18;
// A convolution is unfolded this many elements at a time.
constexpr i64 patch_budget = i64{8} << 20;

// out[batch, m, n] = a[batch, m, k] b[batch, k, n] + bias[batch, n]
struct Product {
  Tensor a, b, bias, out;
  bool accumulate;
};

// The tensor as a GEMM takes it, if its dtype and strides allow.
std::optional<Matrices> as_matrices(const Tensor& tensor, bool may_transpose) {
  if (tensor.view.dtype != TENON_F32) return std::nullopt;
  for (const bool transposed : {false, true}) {
    const std::size_t outer = transposed ? 2 : 1;
    const std::size_t inner = transposed ? 1 : 2;
    const i64 width = tensor.shape[inner];
    const i64 row_stride = tensor.shape[outer] == 1 ? width : tensor.view.stride[outer];
    if ((width == 1 || tensor.view.stride[inner] == 1) && row_stride >= width &&
        (may_transpose || !transposed)) {
      return Matrices{tensor.buffer, tensor.view.offset, row_stride,
                      tensor.shape[0] == 1 ? 0 : tensor.view.stride[0], transposed};
    }
  }
  return std::nullopt;
}

// An input for the GEMM: the tensor itself, or an f32 copy whose axes lie in the same order.
Matrices stage(Plan& plan, Tensor tensor) {
  if (const auto direct = as_matrices(tensor, true)) return *direct;
  const bool turn = tensor.view.stride[1] < tensor.view.stride[2];
  if (turn) tensor = tensor.transposed(1, 2);
  if (tensor.view.stride[0] == 0) tensor.shape[0] = 1;
  const Tensor staged = plan.scratch({tensor.shape[0], tensor.shape[1], tensor.shape[2]});
  const tenon_tensor from = tensor.descriptor();
  const tenon_tensor to = staged.descriptor();
  const Walk walk = walk_over({&from, &to});
  plan.run(Kernel::copy, element_groups(walk.count), tensor.buffer, staged.buffer, walk);
  return *as_matrices(turn ? staged.transposed(1, 2) : staged, true);
}

bool multiply_by_gemm(Plan& plan, const Product& product) {
  const auto& [a, b, bias, out, accumulate] = product;
  const auto [batch, m, n, unused] = out.shape;
  const bool direct = as_matrices(out, false).has_value();
  const Tensor result = direct ? out : plan.scratch({batch, m, n});
  if (!plan.gemm({batch, m, n, a.shape[2], stage(plan, a), stage(plan, b),
                  *as_matrices(result, false), direct && accumulate})) {
    return false;
  }
  const bool has_bias = bias.view.dtype != 0;
  if (has_bias || !direct) {
    const Tensor bias_rows = bias.with_axis(1, m);
    const std::array all{result.descriptor(), bias_rows.descriptor(), out.descriptor()};
    const Walk walk = walk_over({&all[0], has_bias ? &all[1] : nullptr, &all[2]});
    plan.run(Kernel::matmul_finish, element_groups(walk.count), result.buffer, bias.buffer,
             out.buffer, walk, i64{!direct && accumulate});
  }
  return true;
}

void multiply(Plan& plan, const Product& product) {
  const auto& [a, b, bias, out, accumulate] = product;
  const auto [batch, m, n, unused] = out.shape;
  const i64 k = a.shape[2];
  if (batch == 0) return;
  const double work = static_cast<double>(m * n) * static_cast<double>(k);
  if (m > MATMUL_ROWS && work >= least_gemm_work && multiply_by_gemm(plan, product)) return;
  const bool along_n = n > 1 && b.view.stride[2] < b.view.stride[1];
  const i64 columns = along_n ? MATMUL_RUN : GROUP / MATMUL_RUN;
  plan.run(Kernel::matmul, batch * ceil_div(m, MATMUL_ROWS) * ceil_div(n, columns), a, b, bias, out,
           m, n, k, columns, i64{accumulate});
}

// Another view of a tensor's memory, from its element `first`.
Tensor restrided(Tensor tensor, i64 first, std::initializer_list<i64> shape,
                 std::initializer_list<i64> strides) {
  tensor.view.offset += first;
  tensor.rank = shape.size();
  std::copy(shape.begin(), shape.end(), tensor.shape.begin());
  std::copy(strides.begin(), strides.end(), tensor.view.stride);
  return tensor;
}

}  // namespace

void plan_matmul(Plan& plan) {
  const auto [a, b, bias, out] = plan.tensors<4>();
  multiply(plan, {plan.attribute(0) != 0 ? a.transposed(1, 2) : a,
                  plan.attribute(1) != 0 ? b.transposed(1, 2) : b, bias.with_axis(0, out.shape[0]),
                  out, plan.attribute(2) != 0});
}

// Each group of channels is one matrix of a batch. `weight` and `out` are contiguous.
void plan_conv1d(Plan& plan) {
  const auto [x, weight, bias, out] = plan.tensors<4>();
  const auto [outputs, taps, channels, unused] = weight.shape;
  const i64 groups = plan.attribute(2);
  const i64 per_group = outputs / groups;
  const i64 width = taps * channels;
  const Tensor filters =
      restrided(weight, 0, {groups, width, per_group}, {per_group * width, 1, width});
  const i64 bias_stride = bias.view.stride[0];
  const Tensor offsets =
      restrided(bias, 0, {groups, per_group}, {per_group * bias_stride, bias_stride});

  const i64 all_rows = out.shape[0] * out.shape[1];
  const i64 chunk = std::max<i64>(GROUP, patch_budget / std::max<i64>(1, groups * width));
  const std::uint64_t start = plan.mark();
  for (i64 first = 0; first < all_rows; first += chunk) {
    const i64 rows = std::min(chunk, all_rows - first);
    plan.rewind(start);
    const Tensor patches = plan.scratch({groups, rows, width});
    plan.run(Kernel::unfold, element_groups(groups * rows * width), x, patches, groups, first, rows,
             taps, channels, x.shape[1], out.shape[1], plan.attribute(0), plan.attribute(1));
    multiply(plan,
             {patches, filters, offsets,
              restrided(out, first * outputs, {groups, rows, per_group}, {per_group, outputs, 1}),
              false});
  }
}

}  // namespace tenon::gpu
