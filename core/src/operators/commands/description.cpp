#include "operators/commands/description.hpp"

#include <bit>

#include "tenon/hal/operators/map.hpp"

namespace tenon::detail {
namespace {

using rings::Description;
using rings::KernelClass;

std::uint32_t id_of(std::string_view text) {
  return static_cast<std::uint32_t>(hooks::intern(text));
}

template <typename Item>
hooks::Name intern_bytes(std::span<const Item> items) {
  return hooks::intern({reinterpret_cast<const char*>(items.data()), items.size_bytes()});
}

std::string operand_text(const TensorState& tensor) {
  const bool plain = tensor.layout() == TENON_LAYOUT_CONTIGUOUS;
  return describe(tensor) + (plain ? "" : tensor.repeats() ? " broadcast" : " strided");
}

KernelClass class_of(const Kernel& kernel) {
  namespace map = hal::operators::map;
  const std::string_view name = kernel.schema->name;
  if (name == "map") {
    const map::Program program(kernel.attributes);
    const bool only_casts =
        std::ranges::all_of(std::span(program.nodes).first(program.size),
                            [](const map::Node& node) { return node.op == map::Op::cast; });
    return only_casts ? KernelClass::layout : KernelClass::elementwise;
  }
  if (name == "binary" || name == "unary" || name == "select") return KernelClass::elementwise;
  return kernel.copies ? KernelClass::layout : KernelClass::other;
}

Description description_of(const Kernel& kernel, Operands operands) {
  std::array<tenon_tensor, hal::max_operands> tensors{};
  std::array<const tenon_tensor*, hal::max_operands> present{};
  std::int64_t rows = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] == nullptr) continue;
    present[i] = &(tensors[i] = operands[i]->descriptor());
    const Shape& shape = operands[i]->shape;
    if (rows == 0 && (kernel.written >> i & 1) != 0 && shape.size() > 1 &&
        operands[i]->count != 0) {
      rows = operands[i]->count / shape[shape.size() - 1];
    }
  }
  const hal::Cost cost =
      kernel.schema->cost({{present.data(), operands.size()}, kernel.attributes});
  return {.operations = cost.operations,
          .bytes = cost.bytes,
          .rows = rows,
          .shapes = id_of(shapes_text(*kernel.schema, operands)),
          .kernel_class = class_of(kernel)};
}

// Whether it reads an operand that it may write.
bool updates(const Kernel& kernel) { return (kernel.read & kernel.written) != 0; }

}  // namespace

std::string shapes_text(const hal::Schema& schema, Operands operands) {
  std::string read, written;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] == nullptr) continue;
    std::string& text = schema.operands[i].access == hal::Access::read ? read : written;
    text += (text.empty() ? "" : ", ") + operand_text(*operands[i]);
  }
  return read.empty() ? written : read + " -> " + written;
}

hooks::Work describe_launch(const Kernel& kernel, Operands operands,
                            std::span<const tenon_scalar> scalars, Tick newest) {
  std::uint64_t key = kernel.identity;
  std::uint64_t inputs = 0;
  Tick newest_input = 0;
  bool comparable = !updates(kernel) && kernel.read != 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const TensorState* const tensor = operands[i];
    key = std::rotl(key, 7) + (tensor == nullptr ? 0 : tensor->hash());
    if (tensor == nullptr || tensor->count == 0 || (kernel.written >> i & 1U) != 0) continue;
    const Storage& storage = *tensor->storage;
    comparable &= !storage.adopted;
    newest_input = std::max(newest_input, storage.stamps->version);
    inputs = mix(inputs + storage.stamps->version * 0xbf58476d1ce4e5b9U,
                 std::bit_cast<std::uintptr_t>(storage.buffer) + storage.offset + tensor->offset);
  }
  comparable &= newest_input != 0;
  for (const tenon_scalar scalar : scalars)
    inputs = mix(inputs, std::bit_cast<std::uint64_t>(scalar));

  // Each entry is the top half of a key, and its description.
  static std::array<std::atomic<std::uint64_t>, 1 << 13> known;
  std::atomic<std::uint64_t>& place = known[key % known.size()];
  std::uint64_t entry = place.load(std::memory_order_acquire);
  if (entry >> 32 != key >> 32) {
    const Description description = description_of(kernel, operands);
    entry = key >> 32 << 32 | static_cast<std::uint32_t>(intern_bytes(std::span(&description, 1)));
    place.store(entry, std::memory_order_release);
  }
  const bool is_near = newest_input != 0 && newest - newest_input < UINT16_MAX;
  return {.description = static_cast<hooks::Name>(entry),
          .inputs = comparable ? mix(key, inputs) : 0,
          .input_age = static_cast<std::uint16_t>(is_near ? newest - newest_input + 1 : 0)};
}

hooks::Name describe_nodes(std::span<const Recorded> commands) {
  std::vector<Description> nodes;
  for (const Recorded& command : commands) {
    std::vector<const TensorState*> operands;
    operands.reserve(command.operands.size());
    for (const Recorded::Operand& each : command.operands)
      operands.push_back(Access::pointer(each.tensor));
    if (command.has_workspace) operands.pop_back();
    const Kernel* const kernel = command.kernel.get();
    Description& node = nodes.emplace_back(
        kernel != nullptr
            ? description_of(*kernel, operands)
            : Description{.bytes = 2.0 * static_cast<double>(operands[0]->span_bytes()),
                          .shapes = id_of(operand_text(*operands[0]))});
    node.name = id_of(kernel != nullptr && !kernel->traced_as_call ? kernel->name : command.name);
    node.site = id_of(command.site);
  }
  return intern_bytes(std::span<const Description>(nodes));
}

}  // namespace tenon::detail
