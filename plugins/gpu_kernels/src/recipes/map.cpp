// `map` and `copy`: the text of a program, and how its elements are shared out.
#include <algorithm>
#include <utility>

#include "recipes.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::gpu {
namespace {

namespace map = hal::operators::map;
using map::Op;

// Writes the macro NODES. Each value is held as the bits of its dtype.
class Writer {
 public:
  Writer(const map::Program& program, const Map::DTypes& dtypes)
      : program_(program), dtypes_(dtypes) {}

  std::string nodes() const {
    std::string text;
    for (std::size_t i = 0; i < program_.size; ++i) {
      text += node(program_.nodes[i], "n" + std::to_string(i)) + " \\\n";
    }
    for (std::size_t i = 0; i < map::max_outputs; ++i) {
      if (const tenon_dtype dtype = dtypes_[map::max_inputs + i]) {
        text += "out" + std::to_string(i) + ".at[i] = " + source(program_.results[i], dtype) + "; ";
      }
    }
    return text;
  }

 private:
  static std::string name_of(tenon_dtype dtype) { return std::string(hal::facts_of(dtype).name); }

  static std::string converted(const std::string& bits, tenon_dtype from, tenon_dtype to) {
    if (from == to) return bits;
    return "convert(" + bits + ", " + std::to_string(from) + ", " + std::to_string(to) + ")";
  }

  std::string source(map::Source which, tenon_dtype to) const {
    if (which >= map::first_node) {
      const std::size_t i = which - map::first_node;
      return converted("n" + std::to_string(i), program_.nodes.at(i).result(), to);
    }
    const std::size_t i = which - map::first_input;
    return converted("in" + std::to_string(i) + ".at[i]", dtypes_.at(i), to);
  }

  static std::string leaf(const map::Node& node) {
    const std::string payload = std::to_string(node.payload);
    if (node.op == Op::constant) {
      const bool is_real = hal::contains(map::types::floats, node.type);
      return converted(payload + 'u', is_real ? TENON_F32 : TENON_I32, node.type);
    }
    const std::string bits =
        node.op == Op::scalar ? "p.scalar" + payload : "INDEX_AT(index" + payload + ", i)";
    return "low_bits(AS(Bits, " + bits + "), " + std::to_string(node.type) + ")";
  }

  // A macro of kernels/map.cl, or a function of C.
  static std::string meaning(const map::Node& node) {
    const map::OpFacts& facts = map::facts_of(node.op);
    const std::string name(facts.name);
    if (facts.meaning.empty()) return name + (facts.sources == 1 ? "(a)" : "(a, b)");
    const bool is_any = node.op == Op::select || map::compares(node.op);
    const std::string family = is_any                                           ? "any_"
                               : node.type == TENON_BOOL                        ? "bool_"
                               : hal::contains(map::types::integers, node.type) ? "integer_"
                                                                                : "real_";
    return family + name + '(' + name_of(node.type) + ", " + name_of(bits_of(node.type)) + ')';
  }

  std::string node(const map::Node& node, const std::string& name) const {
    const int sources = map::facts_of(node.op).sources;
    if (sources == 0) return "const Bits " + name + " = " + leaf(node) + ';';
    if (node.op == Op::cast) {
      return "const Bits " + name + " = " + source(node.source(0), node.type) + ';';
    }
    std::string text = "Bits " + name + "; { ";
    for (int i = 0; i < sources; ++i) {
      const tenon_dtype type = node.op == Op::select && i == 0 ? TENON_BOOL : node.type;
      text += "const " + name_of(type) + ' ' + "abc"[i] + " = " + name_of(type) + "_of(" +
              source(node.source(i), type) + "); ";
    }
    return text + name + " = " + name_of(node.result()) + "_bits(" + meaning(node) + "); }";
  }

  const map::Program& program_;
  const Map::DTypes& dtypes_;
};

// The payloads of the nodes with that opcode, each once.
std::vector<std::size_t> payloads(const map::Program& program, Op op) {
  std::vector<std::size_t> all;
  for (const map::Node& node : std::span(program.nodes).first(program.size)) {
    if (node.op == op && std::ranges::count(all, node.payload) == 0) all.push_back(node.payload);
  }
  return all;
}

// If an input lies along another axis than the result, a group takes a tile of both axes.
void tile_transposes(std::span<Tensor> tensors, Spots& spots) {
  constexpr i64 band = 4, least_rows = 8;
  for (const Tensor& input : tensors.subspan(1)) {
    if (spots.band <= band || !input || input.strides[0] <= 1) continue;
    const auto axis =
        static_cast<std::size_t>(std::ranges::find(input.strides, 1) - input.strides.begin());
    if (axis >= input.rank || input.shape[axis] < least_rows) continue;
    for (Tensor& tensor : tensors) tensor = tensor.transposed(1, axis);
    spots.count = spots.count / spots.band * ceil_div(spots.band, band) * band;
    spots.band = band;
  }
}

}  // namespace

Map::Map(const Preparation& call, const map::Program& program, const DTypes& dtypes, int axes)
    : indexed_axes_(payloads(program, Op::index)), scalars_(payloads(program, Op::scalar)) {
  Variant variant{.file = "map",
                  .axes = axes,
                  .group = call.compiler().abilities().loose_group,
                  .scratch_words = 1};
  std::string inputs, outputs, parameters = "OUTPUTS(TENSOR) INPUTS(TENSOR)";
  for (std::size_t i = 0; i < dtypes.size(); ++i) {
    if (dtypes[i] == 0) continue;
    const std::string name(map::operands[i].name);
    variant.tensors.emplace_back(name, dtypes[i]);
    (i < map::max_inputs ? inputs : outputs) += " X(" + name + ')';
  }
  bool uses_erfinv = false;
  for (const map::Node& node : std::span(program.nodes).first(program.size)) {
    if (node.op > Op::gelu_tanh) hal::decline("a node has an unknown opcode");
    if (hal::element_size(node.type) == 8 && variant.value != TENON_F64) {
      variant.value = node.type == TENON_F64 ? TENON_F64 : TENON_I64;
    }
    uses_erfinv = uses_erfinv || node.op == Op::erfinv;
  }
  variant.constants.emplace_back("USES_ERFINV", uses_erfinv);
  for (const std::size_t axis : indexed_axes_) {
    const std::string name = "index" + std::to_string(axis);
    parameters.append(" NUMBER(Index, " + name)
        .append("_first) NUMBER(Axes, " + name + "_strides)");
  }
  for (const std::size_t i : scalars_)
    parameters += " NUMBER(u64, scalar" + std::to_string(i) + ')';

  // Each tensor has a buffer, an offset and strides; the extents and the band are like one more.
  const std::size_t views = variant.tensors.size() + indexed_axes_.size() + 1;
  const std::size_t room = ((max_argument_bytes - 8 * scalars_.size()) / views - 16) / 8;
  variant.axes = std::min(axes, static_cast<int>(room * 8) / hal::element_size(call.index_dtype()));
  variant.macros = "#define INPUTS(X)" + inputs + "\n#define OUTPUTS(X)" + outputs +
                   "\n#define PARAMETERS(TENSOR, NUMBER) " + parameters +
                   " NUMBER(Axes, extents) NUMBER(Index, band)\n#define NODES " +
                   Writer(program, dtypes).nodes() + '\n';
  kernel_ = call.compile(variant);
}

Map Map::copy(const Preparation& call, tenon_dtype from, tenon_dtype to, int axes) {
  map::Program program;
  program.results[0] = map::first_input;
  DTypes dtypes{from == to ? bits_of(from) : from};
  dtypes[map::max_inputs] = from == to ? bits_of(to) : to;
  return {call, program, dtypes, axes};
}

void Map::plan(Plan& plan, std::vector<Tensor> tensors) const {
  for (const std::size_t axis : indexed_axes_) tensors.push_back(tensors[0].places(axis));
  simplify(tensors);
  launch(plan, tensors);
}

void Map::launch(Plan& plan, std::vector<Tensor>& tensors) const {
  // With very many operands, the kernel may have room for fewer axes.
  if (const std::size_t rank = tensors[0].rank; std::cmp_greater(rank, kernel_.axes)) {
    for (i64 i = 0; i < tensors[0].shape[rank - 1]; ++i) {
      std::vector<Tensor> slices = tensors;
      for (Tensor& each : slices) {
        each.first.offset +=
            i * each.strides[rank - 1] * (each ? hal::element_size(each.dtype) : 1);
        each = each.only((1U << (rank - 1)) - 1);
      }
      launch(plan, slices);
    }
    return;
  }
  Spots spots(tensors[0], kernel_.width);
  tile_transposes(tensors, spots);

  Arguments arguments(kernel_);
  for (const Tensor& tensor : tensors) {
    if (tensor) {
      arguments.add(tensor);
    } else {
      arguments.add(static_cast<i64>(tensor.first.offset));
      arguments.add(tensor.strides);
    }
  }
  for (const std::size_t scalar : scalars_) arguments.add(plan.word(scalar));
  arguments.add(tensors[0].shape);
  arguments.add(spots.band);
  plan.run(spots.count, arguments);
}

Recipe prepare_copy(const Preparation& call) {
  const int axes = call.is_contiguous() || call.rank() <= 1 ? 1 : call.axes();
  return {[copy = Map::copy(call, call.dtype(0), call.dtype(1), axes)](Plan& plan) {
    copy.plan(plan, {plan.tensor(1), plan.tensor(0)});
  }};
}

Recipe prepare_map(const Preparation& call) {
  const map::Program program(call.attributes());
  Map::DTypes dtypes{};
  std::vector<std::size_t> present;
  for (std::size_t n = 0; n < dtypes.size(); ++n) {
    const std::size_t i = (n + map::max_inputs) % dtypes.size();
    dtypes[i] = call.dtype(i);
    if (dtypes[i] != 0) present.push_back(i);
  }
  const bool is_flat =
      call.rank() <= 1 || (call.is_contiguous() && payloads(program, Op::index).empty());
  return {[present, kernel = Map(call, program, dtypes, is_flat ? 1 : call.axes())](Plan& plan) {
    std::vector<Tensor> operands;
    operands.reserve(present.size());
    for (const std::size_t i : present) operands.push_back(plan.tensor(i));
    kernel.plan(plan, std::move(operands));
  }};
}

}  // namespace tenon::gpu
