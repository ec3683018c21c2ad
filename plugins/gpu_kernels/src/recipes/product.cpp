// `matmul`: our own kernel for few rows, and else the vendor's library, or a tiled kernel.
#include <optional>

#include "recipes.hpp"
#include "tenon/hal/operators/matmul.hpp"

namespace tenon::gpu {
namespace {

namespace map = hal::operators::map;

constexpr int few_rows = 8, columns = 4, warp = 32;
constexpr int tile = 64, tile_depth = 16, tile_pitch = tile + 4;
// Below this many multiplications, a library's set-up costs more than it saves.
constexpr double least_library_work = 1 << 18;
constexpr i64 least_few_rows_work = 1 << 22;
constexpr i64 longest_k = 1 << 15, few_results = 512;

// out[batch, m, n] = a[batch, m, k] b[batch, k, n] + bias[batch, m, n]
struct Operands {
  Tensor a, b, bias, out;

  Operands transposed() const {
    return {b.transposed(1, 2), a.transposed(1, 2), bias.transposed(1, 2), out.transposed(1, 2)};
  }
  // With few rows the time goes into reading b, which must then lie along k.
  bool has_few_rows() const {
    return out.shape[1] <= few_rows && !is_closer(b.strides[2], b.strides[1]);
  }
};

// The tensor as a library takes it, if it has that dtype and its strides allow.
std::optional<Matrices> as_matrices(const Tensor& tensor, tenon_dtype dtype, bool may_transpose) {
  if (tensor.dtype != dtype) return std::nullopt;
  for (const bool transposed : {false, true}) {
    const std::size_t outer = transposed ? 2 : 1, inner = transposed ? 1 : 2;
    const i64 width = tensor.shape[inner];
    const i64 row_stride = tensor.shape[outer] == 1 ? width : tensor.strides[outer];
    if ((width == 1 || tensor.strides[inner] == 1) && row_stride >= width &&
        (may_transpose || !transposed)) {
      return Matrices{tensor.first, dtype, row_stride, tensor.strides[0], transposed};
    }
  }
  return std::nullopt;
}

// The way through the vendor's library. What it cannot take as it is passes through the workspace.
class LibraryProduct {
 public:
  LibraryProduct(const Preparation& call, const Library& library)
      : library_(library),
        accumulates_(call.attribute(2) != 0),
        allows_tf32_((call.attribute(3) & hal::operators::to_tf32) != 0),
        dtype_(input_dtype(call, library)),
        stage_a_(Map::copy(call, call.dtype(0), dtype_, 4)),
        stage_b_(Map::copy(call, call.dtype(1), dtype_, 4)),
        finish_(finisher(call)) {}

  bool is_worthwhile(const Tensor& out, i64 k) const {
    const i64 results = out.count() / (library_.takes_batches ? 1 : out.shape[0]);
    return static_cast<double>(results) * static_cast<double>(k) >= least_library_work;
  }

  // With few rows or columns the time goes into reading the other operand, so that is not staged.
  bool beats_own_kernel(const Tensor& weights, i64 rows) const {
    return library_.suits_few_rows && rows * weights.count() >= least_few_rows_work &&
           as_matrices(weights, dtype_, true);
  }

  bool plan(Plan& plan, const Operands& operands) const {
    const auto& [a, b, bias, out] = operands;
    const i64 batch = out.shape[0], m = out.shape[1], n = out.shape[2];
    auto result = as_matrices(out, out.dtype == dtype_ ? dtype_ : TENON_F32, false);
    // A library may round the product to 16 bits before it adds the old `out`, or before it adds a
    // bias if it shares out k.
    const bool may_round_twice =
        out.dtype != TENON_F32 && (accumulates_ || (bias && a.shape[2] > longest_k));
    const bool is_direct =
        result && !may_round_twice &&
        (!bias || (library_.adds_bias && bias.dtype == out.dtype && bias.strides[2] == 1));
    const Tensor sums = is_direct ? Tensor{} : plan.scratch({batch, m, n});
    if (!is_direct) result = as_matrices(sums, TENON_F32, false);
    const Tensor workspace = plan.scratch({static_cast<i64>(library_.workspace_bytes)}, TENON_U8);
    if (!plan.gemm({batch, m, n, a.shape[2], stage(plan, stage_a_, a), stage(plan, stage_b_, b),
                    *result, is_direct ? bias.first : Address{}, is_direct && accumulates_,
                    allows_tf32_, workspace.first})) {
      return false;
    }
    if (is_direct) return true;
    std::vector<Tensor> all{out, sums};
    if (bias) all.push_back(bias);
    if (accumulates_) all.push_back(out);
    finish_.plan(plan, std::move(all));
    return true;
  }

 private:
  static tenon_dtype input_dtype(const Preparation& call, const Library& library) {
    const bool may_round = (call.attribute(3) & hal::operators::to_weights) != 0;
    const bool suits = library.takes_16_bits && (may_round || call.dtype(0) == call.dtype(1));
    return suits ? call.dtype(1) : TENON_F32;
  }

  // out = sums + bias + out
  static Map finisher(const Preparation& call) {
    map::Program program;
    Map::DTypes dtypes{TENON_F32};
    dtypes[map::max_inputs] = call.dtype(3);
    program.results[0] = map::first_input;
    for (const tenon_dtype term : {call.dtype(2), call.attribute(2) != 0 ? call.dtype(3) : 0}) {
      if (term == 0) continue;
      const std::size_t node = program.size++, input = node + 1;
      dtypes[input] = term;
      const std::size_t sources = program.results[0] | (map::first_input + input) << 8;
      program.nodes[node] = {map::Op::add, TENON_F32, static_cast<std::uint32_t>(sources)};
      program.results[0] = static_cast<map::Source>(map::first_node + node);
    }
    return {call, program, dtypes, 4};
  }

  // The tensor itself, or a copy whose axes lie in the same order.
  Matrices stage(Plan& plan, const Map& copy, Tensor tensor) const {
    if (const auto direct = as_matrices(tensor, dtype_, true)) return *direct;
    const std::size_t outer = is_closer(tensor.strides[1], tensor.strides[2]) ? 2 : 1;
    if (tensor.strides[0] == 0) tensor.shape[0] = 1;
    const Tensor staged =
        plan.scratch(tensor.transposed(1, outer).extents(), dtype_).transposed(1, outer);
    copy.plan(plan, {staged, tensor});
    return *as_matrices(staged, dtype_, true);
  }

  Library library_;
  bool accumulates_, allows_tf32_;
  tenon_dtype dtype_;
  Map stage_a_, stage_b_, finish_;
};

class Product {
 public:
  explicit Product(const Preparation& call)
      : transposes_a_(call.attribute(0) != 0),
        transposes_b_(call.attribute(1) != 0),
        accumulates_(call.attribute(2) != 0) {
    const tenon_dtype value = hal::operators::accumulator(call.dtype(0), call.dtype(3));
    // Values of two words go half as deep, in the same shared memory.
    const int depth = value == TENON_F32 ? tile_depth : tile_depth / 2;
    tiles_ = call.compile({.file = "product_tiles",
                           .tensors = call.tensors(),
                           .constants = {{"TILE", tile}, {"DEPTH", depth}, {"PITCH", tile_pitch}},
                           .value = value,
                           .scratch_words = 2 * tile_depth * tile_pitch});
    constexpr int partial_sums = few_rows * columns * (group_size + 1);
    if (value != TENON_F32 || 4 * partial_sums > call.compiler().abilities().scratch_bytes) return;
    rows_ = call.compile({.file = "product_rows",
                          .tensors = call.tensors(),
                          .constants = {{"ROWS", few_rows}, {"COLUMNS", columns}},
                          .scratch_words = partial_sums});
    if (const auto library = call.compiler().library()) library_.emplace(call, *library);
  }

  void operator()(Plan& plan) const {
    const auto [a, b, bias, out] = plan.tensors<4>();
    const Operands operands{transposes_a_ ? a.transposed(1, 2) : a,
                            transposes_b_ ? b.transposed(1, 2) : b,
                            bias.with_axis(0, out.shape[1]).with_axis(0, out.shape[0]), out};
    const i64 m = out.shape[1], n = out.shape[2], k = operands.a.shape[2];
    // Only the library shares out k among groups.
    const bool is_deep = library_ && k > longest_k && out.count() < few_results;
    if (rows_.kernel != nullptr && !is_deep) {
      // Few columns are the few rows of the transposed product.
      const Operands few =
          operands.has_few_rows() || a.dtype != b.dtype ? operands : operands.transposed();
      if (few.has_few_rows()) {
        const bool is_taken = library_ && library_->beats_own_kernel(few.b, few.out.shape[1]) &&
                              library_->plan(plan, operands);
        if (!is_taken) by_rows(plan, few);
        return;
      }
    }
    if (library_ && (is_deep || library_->is_worthwhile(out, k)) && library_->plan(plan, operands))
      return;
    plan.loops(ceil_div(k, tile_depth) * (1 + tile_depth + 2 * tile * tile_depth / group_size + 3));
    plan.run(tiles_, out.shape[0] * ceil_div(m, tile) * ceil_div(n, tile) * group_size, operands.a,
             operands.b, operands.bias, out, m, n, k, accumulates_);
  }

 private:
  void by_rows(Plan& plan, const Operands& operands) const {
    const auto& [a, b, bias, out] = operands;
    const i64 batch = out.shape[0], n = out.shape[2], k = a.shape[2];
    const i64 teams = batch * ceil_div(n, columns);
    const i64 widest = power_of_two(std::max<i64>(warp, enough_threads / teams), group_size);
    const i64 team = power_of_two(ceil_div(k, rows_.width) / 2, widest);
    plan.loops(ceil_div(k, team * rows_.width));
    plan.run(rows_, teams * team, a, b, bias, out, out.shape[1], n, k, accumulates_, batch, team);
  }

  bool transposes_a_, transposes_b_, accumulates_;
  Prepared tiles_, rows_;
  std::optional<LibraryProduct> library_;
};

}  // namespace

Recipe prepare_matmul(const Preparation& call) { return {Product(call), with_workspace}; }

}  // namespace tenon::gpu
