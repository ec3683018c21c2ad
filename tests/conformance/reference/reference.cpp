#include "reference/reference.hpp"

#include <algorithm>
#include <cstdio>
#include <map>
#include <stdexcept>

#include "tenon/hal/operators/matmul.hpp"

namespace tenon::conform {
namespace {

using namespace references;

std::map<std::string_view, Function*>& functions() {
  static std::map<std::string_view, Function*> all{
      {"map", map},
      {"fill", fill},
      {"copy", copy},
      {"gather", gather},
      {"scatter", scatter},
      {"random", references::random},
      {"sample", sample},
      {"binary", binary},
      {"select", references::select},
      {"unary", unary},
      {"reduce", reduce},
      {"argmax", argmax},
      {"matmul", matmul},
      {"conv1d", conv1d},
      {"layer_norm", layer_norm},
      {"rms_norm", rms_norm},
      {"group_norm", group_norm},
      {"softmax", softmax},
      {"attention", attention},
      {"rope", rope},
      {"gelu_backward", gelu_backward},
      {"layer_norm_backward", layer_norm_backward},
      {"attention_backward", attention_backward},
      {"cross_entropy_rows", cross_entropy_rows},
      {"cross_entropy_backward", cross_entropy_backward},
      {"ctc_loss", ctc_loss},
      {"adamw", adamw},
      {"unscale", unscale},
      {"update_loss_scale", update_loss_scale},
  };
  return all;
}

bool close_enough(tenon_dtype dtype, double actual, double value, double magnitude) {
  if (std::isnan(value)) return std::isnan(actual);
  if (std::isinf(value) || !is_float(dtype)) return actual == value;
  // A device may flush subnormal f32 numbers to zero.
  const double slack = tolerance * magnitude + std::numeric_limits<float>::min();
  return rounded(dtype, value - slack) <= actual && actual <= rounded(dtype, value + slack);
}

std::string hexadecimal(std::uint64_t bits) {
  char text[24];
  std::snprintf(text, sizeof text, "0x%llx", static_cast<unsigned long long>(bits));
  return text;
}

std::string record_text(const tenon_bad_data& record) {
  return "code " + std::to_string(record.code) + " and row " + std::to_string(record.row);
}

}  // namespace

references::Registration::Registration(std::string_view name, Function* function) {
  functions()[name] = function;
}

void Expected::scale_magnitudes(double factor) {
  for (Output& output : outputs) {
    for (double& magnitude : output.magnitudes) magnitude *= factor;
  }
}

double product_share(const Call& call, std::int64_t rounding) {
  const tenon_dtype first = call.operands[0].dtype();
  const tenon_dtype second = call.operands[1].dtype();
  double error = 0;
  if ((rounding & hal::operators::to_tf32) != 0) {
    error += (first == TENON_F32 ? 0x1p-10 : 0) + (second == TENON_F32 ? 0x1p-10 : 0);
  }
  if ((rounding & hal::operators::to_weights) != 0 && first != second)
    error += storage_error(second);
  return share_of(first) + error / tolerance;
}

double log_sum_exp(const std::vector<double>& values) {
  if (values.empty()) return -infinity;
  const double largest = *std::max_element(values.begin(), values.end());
  double sum = 0;
  for (const double value : values) sum += std::exp(value - largest);
  return largest + std::log(sum);
}

Expected reference(const Call& call) {
  Expected expected{.outputs = std::vector<Output>(call.operands.size())};
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (call.schema->operands[i].access == hal::Access::read) continue;
    expected.outputs[i].values.resize(call.operands[i].size());
    expected.outputs[i].magnitudes.resize(call.operands[i].size());
  }
  const auto function = functions().find(call.schema->name);
  if (function == functions().end()) {
    throw std::logic_error("there is no reference for " + std::string(call.schema->name));
  }
  function->second(call, expected);
  return expected;
}

Array realised(const Array& operand, const Output& output) {
  Array result(operand.dtype(), operand.shape());
  for (Index i = 0; i < result.size(); ++i) {
    if (!output.bits.empty()) {
      result.set_bits(i, output.bits[i]);
    } else {
      result.set(
          i, output.choices.empty() ? output.values[i] : static_cast<double>(output.choices[i][0]));
    }
  }
  return result;
}

void require_right(const Call& call, const Outcome& outcome) {
  const Expected expected = reference(call);
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const std::string wrong = mismatch(call, i, outcome.operands[i], expected.outputs[i]);
    if (!wrong.empty()) throw std::runtime_error(wrong);
  }
  const tenon_bad_data& record = outcome.bad_data;
  if (expected.offenders.empty()) {
    if (record.code == 0) return;
    throw std::runtime_error("the data is good, but the kernel noted " + record_text(record));
  }
  if (std::ranges::count(expected.offenders, std::pair(record.code, record.row)) == 0) {
    const auto [code, row] = expected.offenders[0];
    throw std::runtime_error("the bad-data record has " + record_text(record) +
                             ", not an offender such as " + record_text({code, 0, row}));
  }
}

std::string mismatch(const Call& call, std::size_t index, const Array& actual,
                     const Output& output) {
  const auto is_wrong = [&](Index i) {
    if (!output.open.empty() && output.open[i]) return false;
    if (!output.bits.empty()) return actual.bits(i) != output.bits[i];
    if (!output.choices.empty()) return std::ranges::count(output.choices[i], actual[i]) == 0;
    return !close_enough(actual.dtype(), actual[i], output.values[i], output.magnitudes[i]);
  };
  Index wrong = 0;
  Index first = 0;
  for (Index i = 0; i < actual.size(); ++i) {
    if (is_wrong(i) && wrong++ == 0) first = i;
  }
  if (wrong == 0) return "";

  std::string text = std::string(call.schema->operands[index].name) +
                     position(actual.shape(), first) + " is " + number_text(actual[first]);
  if (!output.bits.empty()) {
    text += " (" + hexadecimal(actual.bits(first)) + "), not " + hexadecimal(output.bits[first]);
  } else if (!output.choices.empty()) {
    text += ", not";
    for (const Index choice : output.choices[first]) text += " " + std::to_string(choice);
  } else {
    text += ", not " + number_text(output.values[first]) + " within " +
            number_text(tolerance * output.magnitudes[first]);
  }
  return text + "; " + std::to_string(wrong) + " of " + std::to_string(actual.size()) +
         " elements are wrong";
}

}  // namespace tenon::conform
