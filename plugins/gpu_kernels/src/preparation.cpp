#include "preparation.hpp"

#include <algorithm>

#include "kernel_files.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::gpu {
namespace {

// Appends a file of kernels/, with those that it includes.
void append_file(std::string& text, std::string_view name) {
  constexpr std::string_view directive = "#include \"";
  std::string_view rest = std::ranges::find(kernel_files, name, &EmbeddedFile::name)->text;
  for (std::size_t at = 0; (at = rest.find(directive)) != std::string_view::npos;) {
    text += rest.substr(0, at);
    rest.remove_prefix(at + directive.size());
    append_file(text, rest.substr(0, rest.find('"')));
    rest.remove_prefix(rest.find('"') + 1);
  }
  text += rest;
}

}  // namespace

Preparation::Preparation(const tenon_signature& signature, const hal::Schema& schema,
                         Compiler& compiler)
    : signature_(signature), schema_(schema), compiler_(compiler) {
  if (signature.operand_count != schema.operands.size()) {
    hal::decline(std::string(schema.name) + " has " + std::to_string(schema.operands.size()) +
                 " operands");
  }
  for (std::uint32_t i = 0; i < signature.operand_count; ++i) {
    const tenon_operand_type* type = signature.operands[i];
    const hal::OperandSchema& expected = schema.operands[i];
    const std::string name = "operand '" + std::string(expected.name) + "'";
    if (type == nullptr) {
      if (!expected.optional) hal::decline(name + " is absent");
      continue;
    }
    if (!hal::contains(expected.dtypes, type->dtype)) {
      hal::decline(name + " is " + std::string(hal::facts_of(type->dtype).name));
    }
    if (type->rank > hal::max_rank) {
      hal::decline(name + " has " + std::to_string(type->rank) + " dimensions");
    }
    hal::require_known_layout(*type);
    rank_ = std::max<std::size_t>(rank_, type->rank);
    contiguous_ = contiguous_ && type->layout == TENON_LAYOUT_CONTIGUOUS;
    // A host of ABI 1.0 has no classes.
    small_ = small_ && TENON_HAS_FIELD(tenon_operand_type, type, classes) &&
             (type->classes & TENON_OPERAND_SMALL) != 0;
  }
  for (const hal::AttributeSchema& expected : schema.attributes) {
    const i64 value = attributes_.emplace_back(hal::attribute(signature, expected.name));
    if (value < expected.least || value > expected.most) {
      hal::decline("attribute '" + std::string(expected.name) + "' is " + std::to_string(value));
    }
  }
}

tenon_dtype Preparation::dtype(std::size_t operand) const {
  const bool present =
      operand < signature_.operand_count && signature_.operands[operand] != nullptr;
  return present ? signature_.operands[operand]->dtype : 0;
}

std::vector<std::pair<std::string, tenon_dtype>> Preparation::tensors() const {
  std::vector<std::pair<std::string, tenon_dtype>> all;
  for (const hal::OperandSchema& operand : schema_.operands) {
    all.emplace_back(operand.name, dtype(all.size()));
  }
  return all;
}

i64 Preparation::attribute(std::size_t index) const {
  return index < attributes_.size() ? attributes_[index] : 0;
}

Prepared Preparation::compile(const Variant& variant) const {
  Source source{.name = "tenon_" + std::string(variant.file)};
  const auto define = [&](const std::string& name, i64 value) {
    source.text += "#define " + name + ' ' + std::to_string(value) + '\n';
  };
  int smallest = 4, largest = hal::element_size(variant.value);
  bool uses_f64 = variant.value == TENON_F64;
  for (const auto& [name, dtype] : variant.tensors) {
    define(name + "_dtype", dtype);
    if (dtype == 0) continue;
    smallest = std::min(smallest, hal::element_size(dtype));
    largest = std::max(largest, hal::element_size(dtype));
    uses_f64 = uses_f64 || dtype == TENON_F64;
  }
  const Abilities& able = compiler_.abilities();
  if (uses_f64 && !able.f64) hal::decline("the device does not compute in f64");
  if (smallest < able.smallest_element) {
    hal::decline("the device cannot store " + std::to_string(8 * smallest) + "-bit types");
  }
  if (4 * variant.scratch_words > able.scratch_bytes) {
    hal::decline("the kernel needs " + std::to_string(4 * variant.scratch_words) +
                 " bytes of shared memory; the device has " + std::to_string(able.scratch_bytes));
  }

  const tenon_dtype index = variant.has_long_indices ? TENON_U64 : index_dtype();
  Prepared prepared{
      .axes = variant.axes, .index_bytes = hal::element_size(index), .group = variant.group};
  prepared.width = variant.width != 0 ? variant.width : smallest < 4 ? 8 : 4;
  // These two are only addresses.
  define("status_dtype", TENON_U8);
  define("states_dtype", TENON_U8);
  define("GROUP", variant.group);
  define("RESIDENT_GROUPS", variant.resident_groups);
  define("AXES", prepared.axes);
  define("WIDTH", prepared.width);
  define("LOADS_AHEAD", able.loads_ahead ? 1 : 0);
  define("SCRATCH_WORDS", variant.scratch_words);
  define("VALUE_DTYPE", variant.value);
  define("INDEX_DTYPE", index);
  define("USES_8_BYTES", largest == 8 ? 1 : 0);
  define("SMALLEST_SIZE", smallest);
  define("USES_F64", uses_f64 ? 1 : 0);
  for (const auto& [name, value] : variant.constants) define(name, value);
  source.text += index == TENON_U32 ? "#define Index u32\n" : "#define Index u64\n";
  source.text += "#define NAME " + source.name + '\n' + variant.macros;
  for (const std::string_view header : {"dialect.h", "elements.h", "tensors.h", "teams.h"}) {
    append_file(source.text, header);
  }
  append_file(source.text, std::string(variant.file) + ".cl");
  prepared.kernel = &compiler_.kernel(source);
  return prepared;
}

tenon_dtype bits_of(tenon_dtype dtype) {
  constexpr tenon_dtype by_size[]{TENON_U8, TENON_U16, TENON_U32, TENON_U64};
  return by_size[std::countr_zero(static_cast<unsigned>(hal::element_size(dtype)))];
}

}  // namespace tenon::gpu
