// Calls of the GPU operators with no device behind them: what they compile, and what they launch.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "gpu_kernels/operator.hpp"
#include "tenon/hal/helper.hpp"
#include "tenon/hal/operators.hpp"

namespace tenon::gpu::testing {

using Shape = std::vector<std::int64_t>;

// The lines that were logged as warnings.
inline std::vector<std::string>& warnings() {
  static std::vector<std::string> lines;
  static const tenon_host host{.log = [](std::int32_t level, const char* text) {
    if (level >= TENON_LOG_WARNING) lines.emplace_back(text);
  }};
  hal::host = &host;
  return lines;
}

// Contiguous unless it has strides; absent without a dtype.
struct Operand {
  tenon_dtype dtype = 0;
  Shape shape{};
  Shape strides{};
};

struct Call {
  std::string name;
  std::vector<Operand> operands;
  Shape attributes{};
  std::uint32_t version = 1;
};

// A map of one node, whose sources are all of its inputs.
inline Call one_node(hal::operators::map::Op op, std::vector<Operand> operands, const Operand& out,
                     tenon_dtype type = TENON_F32) {
  namespace map = hal::operators::map;
  map::Program program;
  program.nodes[program.size++] = {op, type, 0x030201U & ((1U << 8 * operands.size()) - 1)};
  program.results[0] = map::first_node;
  operands.resize(map::max_inputs);
  operands.push_back(out);
  const auto attributes = program.attributes();
  return {"map", operands, {attributes.begin(), attributes.end()}};
}

class Recorder final : public Compiler, public Queue {
 public:
  struct Launch {
    std::string name;  // of the kernel, or "library"
    std::uint32_t groups;
  };

  // What `cuda` has from compute capability 8.0 on.
  static constexpr Abilities modern{
      .scratch_bytes = 48 << 10, .loads_ahead = true, .tensor_cores = true};

  explicit Recorder(DiskCache cache = DiskCache("off"), const Abilities& abilities = {})
      : Compiler(std::move(cache), "", abilities) {
    warnings();
  }

  // Prepares the call and launches it. Without `small`, the kernels have indices of 64 bits.
  std::vector<Launch> launch(Call call, bool small = true) {
    const hal::Schema& schema = *hal::find_schema(call.name, call.version);
    const std::size_t count = schema.operands.size();
    call.operands.resize(count);
    call.attributes.resize(schema.attributes.size());
    std::vector<tenon_operand_type> types(count);
    std::vector<tenon_tensor> tensors(count);
    std::vector<const tenon_operand_type*> type_list(count);
    std::vector<const tenon_tensor*> tensor_list(count);
    for (std::size_t i = 0; i < count; ++i) {
      auto& [dtype, shape, strides] = call.operands[i];
      if (dtype == 0) continue;
      const auto rank = static_cast<std::uint32_t>(shape.size());
      type_list[i] =
          &(types[i] = {.size = sizeof types[i],
                        .dtype = dtype,
                        .rank = rank,
                        .layout = strides.empty() ? TENON_LAYOUT_CONTIGUOUS : TENON_LAYOUT_STRIDED,
                        .classes = small ? std::uint64_t{TENON_OPERAND_SMALL} : 0});
      for (std::int64_t step = 1; strides.size() < rank; step *= shape[rank - strides.size()]) {
        strides.insert(strides.begin(), step);
      }
      tensor_list[i] =
          &(tensors[i] = {
                .dtype = dtype, .rank = rank, .shape = shape.data(), .strides = strides.data()});
    }
    std::vector<const char*> names;
    for (const hal::AttributeSchema& each : schema.attributes) names.push_back(each.name.data());
    const Operator op({sizeof(tenon_signature), call.version, call.name.c_str(),
                       static_cast<std::uint32_t>(count), static_cast<std::uint32_t>(names.size()),
                       type_list.data(), names.data(), call.attributes.data()},
                      *this);
    const tenon_scalar scalars[hal::max_scalars]{};
    const std::size_t compiled = sources.size();
    op.launch({.operand_count = static_cast<std::uint16_t>(count),
               .operands = tensor_list.data(),
               .scalars = scalars,
               .workspace_bytes = UINT64_MAX},
              *this);
    if (sources.size() != compiled) throw std::logic_error("a launch has compiled");
    return std::exchange(launches_, {});
  }

  std::optional<Library> library() override { return offered; }

  std::optional<Library> offered = Library{true, true, true, true};
  std::vector<Source> sources;  // that were compiled
  std::vector<Gemm> products;

 private:
  struct Named final : Kernel {
    explicit Named(std::string given) : name(std::move(given)) {}
    std::string name;
  };

  Compiled compile(const Source& source) override {
    sources.push_back(source);
    return {std::make_unique<Named>(source.name), source.name};
  }
  std::unique_ptr<Kernel> load(const Source&, const std::string& binary) override {
    return std::make_unique<Named>(binary);
  }
  void run(const Kernel& kernel, std::uint32_t groups, std::span<tenon_buffer* const>,
           std::span<const std::byte>) override {
    launches_.push_back({static_cast<const Named&>(kernel).name, groups});
  }
  bool gemm(const Gemm& gemm) override {
    products.push_back(gemm);
    launches_.push_back({"library", 0});
    return true;
  }

  std::vector<Launch> launches_;
};

// Large calls whose time goes into moving bytes.
inline std::vector<Call> bandwidth_calls(tenon_dtype dtype) {
  using hal::operators::map::Op;
  const Operand x{dtype, {16384, 4096}}, row{dtype, {4096}}, each_row{TENON_F32, {16384}};
  const Operand ids{TENON_I64, x.shape, {1, 0}}, sums{TENON_F32, {4096}};
  const Operand query{dtype, {1, 1, 32, 128}}, keys{dtype, {1, 8192, 8, 128}};
  return {one_node(Op::add, {x, x}, x),
          one_node(Op::gelu_tanh, {x}, x),
          one_node(Op::add, {x, {dtype, x.shape, {0, 1}}}, x),
          {"copy", {x, {dtype == TENON_F32 ? TENON_BF16 : TENON_F32, x.shape}}},
          {"fold", {x, {dtype, {16384, 1}}}, {0, 0b10}},
          {"fold", {x, {dtype, {1, 4096}}}, {0, 0b01}},
          {"fold", {x, {dtype, {1, 1}}, {}, {dtype, {1, 1}}}, {4, 0b11}},
          {"fold", {x, {dtype, {16384, 1}}, {TENON_I64, {16384, 1}}}, {3, 0b10}},
          {"scan", {x, x}, {1, 0}},
          {"scan", {{dtype, {1 << 26}}, {dtype, {1 << 26}}}, {0, 0}},
          {"scan", {{dtype, {1 << 24, 2}}, {dtype, {1 << 24, 2}}}, {0, 0}},
          {"take", {x, ids, x}},
          {"softmax", {x, x}},
          {"layer_norm", {x, row, row, x}},
          {"rms_norm", {x, row, x}},
          {"layer_norm_backward", {x, row, x, x, sums, sums}},
          {"cross_entropy_rows", {x, {TENON_I32, {16384}}, each_row, each_row, each_row}},
          {"attention", {query, keys, keys, {}, {}, {}, query}},
          {"matmul",
           {{TENON_F32, {1, 8, 4096}}, {TENON_BF16, {1, 14336, 4096}}, {}, {dtype, {1, 8, 14336}}},
           {0, 1, 0}}};
}

// The gradients of causal attention over 2,048 tokens, with a mask and dropout.
inline Call masked_attention_backward(tenon_dtype dtype) {
  const Operand x{dtype, {4, 2048, 32, 128}}, each_query{TENON_F32, {4, 32, 2048}};
  const Operand mask{TENON_BOOL, {4, 32, 2048, 2048}, {0, 0, 2048, 1}}, state{TENON_I64, {2}};
  return {"attention_backward", {x, x, x, {}, {}, x, each_query, x, x, x, x, mask, state}, {1}, 2};
}

// With those, these use every kernel.
inline std::vector<Call> other_calls() {
  using hal::operators::map::Op;
  const Operand x{TENON_F16, {8, 4096}}, ids{TENON_I64, x.shape}, flags{TENON_BOOL, x.shape};
  const Operand reals{TENON_F32, {8}}, lengths{TENON_I32, {8}};
  const Operand frames{TENON_F32, {8, 9, 4}}, doubles{TENON_F64, {1, 9, 9}};
  return {one_node(Op::select, {flags, x, ids}, flags),
          one_node(Op::floor_divide, {ids, x}, ids, TENON_I64),
          one_node(Op::philox, {ids, ids, ids}, x, TENON_I64),
          {"put", {x, ids, x}, {1, 1}},
          {"sort", {x, x, ids}, {1, 1}},
          {"matmul", {doubles, doubles, {}, doubles}, {}, 2},
          {"rope", {frames, lengths, {TENON_F32, {2}}, frames}},
          {"ctc_loss", {frames, {TENON_I32, {8, 3}}, lengths, lengths, reals, reals, frames}}};
}

}  // namespace tenon::gpu::testing
