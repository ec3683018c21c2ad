// Prints docs/operators.md, from the schemas.
#include <iostream>
#include <string>

#include "tenon/hal/dtype.hpp"
#include "tenon/hal/operators.hpp"

namespace {

namespace hal = tenon::hal;

constexpr std::string_view introduction = R"(# Operators

These are the standard operators as a plugin's `kernels` table receives them. Programs use the
wrappers in `tenon/ops.hpp` and `tenon/training.hpp`, which broadcast and reshape, or `tenon::call`,
which takes an operator exactly as it stands here. `tenon ops DEVICE` shows how each one runs.

Eight of them are *general*: `copy`, `map`, `fold`, `take`, `put`, `sort`, `scan` and `matmul`. Every
other one has a *lowering*, which makes it of those. A call is offered to the plugin whole, then as
its lowering, and only then to the CPU. It comes in the lowest *version* that can express it.

This page is generated from the schemas in `hal/include/tenon/hal/operators/`. After changing one,
run `ninja -C build operator_page`.

- **Operands** come in the order listed. A *write* operand has every element written and none read;
  an *update* operand is read too, or only partly written.
- **Shapes.** A letter has one extent throughout the operator. `?` and `...` are given by the
  description, and `any` is one shape that all such operands share.
- **Dtypes.** *float* is f16, bf16 or f32, chosen for each operand; arithmetic on it is in f32.
  *real* is those, f64, bool and every integer but u64. *any* is every dtype but the packed ones.
- **Attributes** are fixed when a kernel is prepared. **Scalars** come with each launch.
- **In place** means that a written operand may be exactly one of the read ones.
- **Bad data** is skipped and noted in the launch's `tenon_bad_data`; whoever takes the values
  gets the error.
)";

std::string dtype_names(hal::DTypeSet set) {
  if (set == hal::dtypes::any) return "any";
  if (set == hal::dtypes::reals) return "real";
  std::string names;
  if ((set & hal::dtypes::floats) == hal::dtypes::floats) {
    names = "float";
    set &= ~hal::dtypes::floats;
  }
  for (tenon_dtype dtype = 1; dtype < std::ssize(hal::dtype_facts); ++dtype) {
    if (!hal::contains(set, dtype)) continue;
    names.append(names.empty() ? "" : ", ").append(hal::facts_of(dtype).name);
  }
  return names;
}

std::string shape_text(std::string_view dimensions) {
  if (dimensions == "*") return "any";
  if (dimensions == hal::any_dimensions) return "[...]";
  if (dimensions.empty()) return "scalar";
  std::string text;
  for (const char extent : dimensions) text.append(text.empty() ? "[" : ", ").push_back(extent);
  return text + "]";
}

void print_operator(const hal::Schema& schema) {
  constexpr std::string_view accesses[]{"read", "write", "update"};
  std::cout << "\n## " << schema.name
            << (schema.version == 1 ? "" : " v" + std::to_string(schema.version)) << "\n\n"
            << schema.meaning << "\n\n| operand | access | shape | dtype |\n|---|---|---|---|\n";
  for (const hal::OperandSchema& operand : schema.operands) {
    std::cout << "| `" << operand.name << (operand.optional ? "` (optional) | " : "` | ")
              << accesses[static_cast<int>(operand.access)] << " | "
              << shape_text(operand.dimensions) << " | " << dtype_names(operand.dtypes) << " |\n";
  }
  std::cout << "\nVersion " << schema.version << '.';
  const char* lead = " Attributes: `";
  for (const hal::AttributeSchema& attribute : schema.attributes) {
    std::cout << lead << attribute.name << "` (" << attribute.least;
    if (attribute.most == hal::operators::largest_attribute) {
      std::cout << " or more)";
    } else if (attribute.most > hal::operators::largest_attribute) {
      std::cout << " to 2^" << std::bit_width(static_cast<std::uint64_t>(attribute.most))
                << " - 1)";
    } else {
      std::cout << " to " << attribute.most << ')';
    }
    lead = ", `";
  }
  std::cout << (schema.attributes.empty() ? "" : ".");
  lead = " Scalars: `";
  for (const hal::ScalarSchema& scalar : schema.scalars) {
    std::cout << lead << scalar.name << (scalar.integer ? "` (integer)" : "` (real)");
    lead = ", `";
  }
  std::cout << (schema.scalars.empty() ? "" : ".") << (schema.in_place ? " Works in place." : "")
            << (schema.checks_data ? " Can meet bad data." : "") << '\n';
}

void print_opcodes() {
  std::cout
      << "\n### Opcodes\n\n| opcode | name | sources | types | gives |\n|---|---|---|---|---|\n";
  int opcode = 0;
  for (const auto& [name, sources, types, meaning] : hal::operators::map::op_facts) {
    std::cout << "| " << opcode++ << " | " << name << " | " << sources << " | "
              << dtype_names(types) << " | " << (meaning.empty() ? "As in C." : meaning) << " |\n";
  }
}

}  // namespace

int main() {
  std::cout << introduction;
  const char* lead = "\n";
  for (const hal::Schema* schema : hal::standard_operators) {
    if (schema->version != 1) continue;
    std::cout << lead << '[' << schema->name << "](#" << schema->name << ')';
    lead = ",\n";
  }
  std::cout << '\n';
  for (const hal::Schema* schema : hal::standard_operators) {
    print_operator(*schema);
    if (schema == &hal::operators::map::schema) print_opcodes();
  }
}
