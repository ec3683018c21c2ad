#include "operators/ops/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "operators/commands/host_step.hpp"
#include "operators/ops/host_call.hpp"
#include "operators/transfer/bytes.hpp"
#include "operators/transfer/elements.hpp"
#include "runtime/device/device_state.hpp"
#include "tenon/hal/dtype.hpp"
#include "tenon/hal/operators/map.hpp"

namespace tenon::detail {
namespace {

// The CPU's own run is not compared again.
thread_local bool runs_reference = false;

// A tensor's elements on the host. Bad data is no concern here: the program hears of it as ever.
class Values {
 public:
  Values(const Stream& stream, const Tensor& tensor) : tensor_(state_of(tensor)) {
    download_chunks(stream, byte_view(tensor_, tensor_.offset, tensor_.span_bytes()),
                    Purpose::plain, [&](const Chunk& chunk) {
                      bytes_.insert(bytes_.end(), chunk.bytes.begin(), chunk.bytes.end());
                    });
  }

  Shape place(std::int64_t i) const {
    Shape indices = tensor_.shape;
    for (std::size_t axis = indices.size(); axis-- > 0; i /= tensor_.shape[axis]) {
      indices[axis] = i % tensor_.shape[axis];
    }
    return indices;
  }

  std::span<const std::byte> bits(std::int64_t i) const {
    const Shape indices = place(i);
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      offset += indices[axis] * tensor_.strides[axis];
    }
    const std::size_t size = hal::element_size(static_cast<tenon_dtype>(tensor_.dtype));
    return std::span(bytes_).subspan(offset * size, size);
  }

  double operator[](std::int64_t i) const {
    std::uint64_t word = 0;
    std::memcpy(&word, bits(i).data(), bits(i).size());
    const auto half = static_cast<std::uint16_t>(word);
    if (tensor_.dtype == DType::f16) return hal::f16_to_float(half);
    if (tensor_.dtype == DType::bf16) return hal::bf16_to_float(half);
    if (tensor_.dtype == DType::f64) return std::bit_cast<double>(word);
    if (tensor_.dtype == DType::f32) return std::bit_cast<float>(static_cast<std::uint32_t>(word));
    const int spare = 64 - dtype_bits(tensor_.dtype);
    const bool is_signed = dtype_name(tensor_.dtype).starts_with('i');
    return is_signed ? static_cast<double>(static_cast<std::int64_t>(word << spare) >> spare)
                     : static_cast<double>(word);
  }

  // The median magnitude of a sample of the floats, which zeros and masks' huge values do not sway.
  double typical() const {
    constexpr std::int64_t samples = 1021;
    constexpr double huge = 1e30;
    std::vector<double> sizes;
    for (std::int64_t i = 0; i < tensor_.count; i += (tensor_.count / samples) | 1) {
      const double size = std::abs((*this)[i]);
      if (size > 0 && size < huge) sizes.push_back(size);
    }
    std::ranges::sort(sizes);
    return sizes.empty() ? 0 : sizes[sizes.size() / 2];
  }

 private:
  const TensorState& tensor_;
  std::vector<std::byte> bytes_;
};

std::string shown(double value) {
  return format_element(reinterpret_cast<const std::byte*>(&value), DType::f64);
}

bool is_float(const Tensor& tensor) {
  return hal::contains(hal::dtypes::all_floats, static_cast<tenon_dtype>(tensor.dtype()));
}

// Whether a map's integers and bools come from functions whose last bits a device may choose.
bool approximates(const HostCall& call) {
  namespace map = hal::operators::map;
  if (&call.schema != &map::schema) return false;
  return std::ranges::any_of(map::Program(call.attributes).nodes, [](const map::Node& node) {
    using enum map::Op;
    return hal::contains(map::types::floats, node.type) &&
           (node.op >= sqrt || node.op == divide || (node.op >= power && node.op <= hypot));
  });
}

// How far two right kernels may lie apart, relative to the values.
double tolerance_of(const HostCall& call, DType dtype) {
  const auto rounding =
      std::ranges::find(call.schema.attributes, "rounding", &hal::AttributeSchema::name);
  const bool rounds = rounding != call.schema.attributes.end() &&
                      call.attributes[rounding - call.schema.attributes.begin()] != 0;
  if (rounds || dtype_bits(dtype) == 16) return 2e-2;
  const bool all_f64 = std::ranges::all_of(call.operands, [](const Tensor& each) {
    return !each || !is_float(each) || each.dtype() == DType::f64;
  });
  return all_f64 && &call.schema != &hal::operators::map::schema ? 1e-9 : 2e-4;
}

// What is left to rounding where large terms cancel: it grows with the terms and their number.
double noise_of(const Stream& stream, const HostCall& call, const Call& same,
                std::int64_t results) {
  constexpr double f32_steps = 16 * 0x1p-24;
  double noise = 0;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const Tensor& operand = call.operands[i];
    if (!operand || !is_float(operand) || operand.element_count() == 0 || !same.reads(i)) {
      continue;
    }
    const double terms =
        static_cast<double>(operand.element_count()) / static_cast<double>(results);
    noise = std::max(noise, f32_steps * Values(stream, operand).typical() * std::max(terms, 1.0));
  }
  return noise;
}

// Says how a result differs from the CPU's; empty if it does not.
std::string difference(const Values& actual, const Values& expected, const Tensor& tensor,
                       double tolerance, double noise, bool rounded) {
  const bool inexact = is_float(tensor);
  const double typical = inexact ? expected.typical() : 0;
  // The few values that lie at a step may fall to either side.
  std::int64_t flips = rounded ? 1 + tensor.element_count() / 1000 : 0;
  std::int64_t wrong = 0, worst = 0;
  double worst_error = 0;
  for (std::int64_t i = 0; i < tensor.element_count(); ++i) {
    if (std::ranges::equal(actual.bits(i), expected.bits(i))) continue;
    double error = INFINITY;
    if (inexact) {
      if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
      if (std::isfinite(actual[i] - expected[i])) error = std::abs(actual[i] - expected[i]);
      if (error < INFINITY && error <= tolerance * (std::abs(expected[i]) + typical) + noise)
        continue;
    } else if (rounded) {
      const double apart = std::abs(actual[i] - expected[i]);
      if (apart <= tolerance * std::abs(expected[i]) || (apart == 1 && flips-- > 0)) continue;
    }
    if (wrong++ == 0 || error > worst_error) std::tie(worst, worst_error) = std::pair(i, error);
  }
  if (wrong == 0) return "";
  return concat(wrong, " of its ", tensor.element_count(), " elements differ; at ",
                to_string(actual.place(worst)), " it has ",
                format_element(actual.bits(worst).data(), tensor.dtype()), " and the CPU ",
                format_element(expected.bits(worst).data(), tensor.dtype()),
                inexact ? concat(", an error of ", shown(worst_error)) : "");
}

// All that a vendor needs to make the call again.
std::string describe(const HostCall& call) {
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (!call.operands[i]) continue;
    const TensorState& tensor = state_of(call.operands[i]);
    parts.push_back(
        concat(call.schema.operands[i].name, " ", describe(tensor),
               call.operands[i].is_contiguous() ? "" : " with strides " + to_string(tensor.strides),
               tensor.offset == 0 ? "" : concat(" at byte ", tensor.offset)));
  }
  const bool is_map = &call.schema == &hal::operators::map::schema;
  for (std::size_t i = 0; i < call.attributes.size(); ++i) {
    if (is_map && call.attributes[i] == 0) break;
    parts.push_back(concat(call.schema.attributes[i].name, " = ", call.attributes[i]));
    if (is_map && i != 0) {
      const auto node = hal::operators::map::Node::decode(call.attributes[i]);
      parts.back() +=
          concat(" (", facts_of(node.op).name, " in ", static_cast<DType>(node.type), ")");
    }
  }
  for (std::size_t i = 0; i < call.scalars.size(); ++i) {
    const hal::ScalarSchema& scalar = call.schema.scalars[i];
    if (is_map && call.scalars[i].integer == 0) continue;
    parts.push_back(scalar.integer ? concat(scalar.name, " = ", call.scalars[i].integer)
                                   : concat(scalar.name, " = ", shown(call.scalars[i].real)));
  }
  return listed(parts);
}

std::vector<Tensor> run_reference(const Stream& stream, const Stream& cpu, const HostCall& call) {
  struct Marked {
    bool before = std::exchange(runs_reference, true);
    ~Marked() { runs_reference = before; }
  } const marked;
  return call.run_on(cpu, [&](const HostCall::Span& span, const Tensor& target) {
    if (span.needed) carry(stream, span.bytes(), cpu, target, Purpose::operand);
  });
}

void run_both(const Stream& stream, const HostCall& call, const CheckSite& site,
              const std::function<void(const Stream&, const Call&)>& launch) {
  const Stream& cpu = owner_of(stream).fallback_stream();
  const std::vector<Tensor> expected = run_reference(stream, cpu, call);
  std::vector<const TensorState*> states;
  for (const Tensor& operand : call.operands) states.push_back(Access::pointer(operand));
  const Call same{call.schema, states, call.attributes, call.scalars, &call.wording};
  std::vector<std::pair<std::size_t, double>> results;  // each operand, and its noise
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (states[i] == nullptr || !same.writes(i) || states[i]->count == 0) continue;
    results.emplace_back(i, noise_of(stream, call, same, states[i]->count));
  }
  launch(stream, same);
  for (const auto& [i, noise] : results) {
    const Tensor& result = call.operands[i];
    const std::string found =
        difference({stream, result}, {cpu, expected[i]}, result, tolerance_of(call, result.dtype()),
                   noise, approximates(call));
    if (found.empty()) continue;
    fail(ErrorCode::plugin_failure, "TENON_COMPARE: the kernel of ", stream.device().name(),
         " for ", call.schema.name,
         call.schema.version == 1 ? "" : concat(" version ", call.schema.version),
         call.wording.call == call.schema.name ? ""
                                               : concat(", which ", call.wording.call, " needs,"),
         " differs from the CPU's",
         site.span_depth == 0 ? "" : concat(" in span '", site.span.data(), "'"), ". In ",
         call.schema.operands[i].name, ", ", found, ". It was given ", describe(call));
  }
}

}  // namespace

bool is_compared(const DeviceState& device, const Call& call) {
  return device.settings.compare && !runs_reference &&
         call.schema.name.find('.') == std::string_view::npos;
}

void compare_with_cpu(const Stream& stream, const Call& call,
                      std::function<void(const Stream&, const Call&)> launch) {
  CheckSite site{.call = call.schema.name};
  site.note_span();
  Recorded step = step_for(call);
  step.step = [&schema = call.schema, site, launch = std::move(launch)](const Stream& on,
                                                                        const Recorded& self) {
    run_both(on, HostCall(schema, self), site, launch);
  };
  run_or_record(stream, std::move(step));
}

}  // namespace tenon::detail
