#include "tool/launch.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "tenon/hal/dtype.hpp"

namespace tenon::conform {
namespace {

constexpr std::uint64_t guard_bytes = 320;

// A copy with a size that the compiler knows.
void copy_element(void* target, const void* source, int size) {
  switch (size) {
    case 1:
      return void(std::memcpy(target, source, 1));
    case 2:
      return void(std::memcpy(target, source, 2));
    case 4:
      return void(std::memcpy(target, source, 4));
    default:
      return void(std::memcpy(target, source, 8));
  }
}

}  // namespace

Launch::Launch(Device& device, const Call& call, const Arrangement& arrangement)
    : device_(device), call_(call), operands_(call.operands.size()), tensors_(operands_.size()) {
  const std::vector<Layout> layouts = lay_out(call, arrangement);
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const Array& array = call.operands[i];
    if (!array.present()) continue;
    Operand& operand = operands_[i];
    operand.shape = array.shape();
    operand.strides = layouts[i].strides;
    operand.shape.reserve(1);  // a rank of 0 has a shape too
    operand.strides.reserve(1);
    operand.type = operand_type(array, layouts[i], device.info().traits);
    if (device.has(TENON_TRAIT_COMPILES_PER_SHAPE)) operand.type.shape = operand.shape.data();
    const std::uint64_t view_offset = layouts[i].offset * hal::element_size(array.dtype());
    operand.tensor = {.size = sizeof(tenon_tensor),
                      .dtype = array.dtype(),
                      .rank = operand.type.rank,
                      .view_offset = view_offset,
                      .shape = operand.shape.data(),
                      .strides = operand.strides.data()};
    tensors_[i] = &operand.tensor;
  }
  launch_ = {.size = sizeof launch_,
             .operand_count = static_cast<std::uint16_t>(tensors_.size()),
             .scalar_count = static_cast<std::uint16_t>(call.scalars.size()),
             .operands = tensors_.data(),
             .scalars = call.scalars.data()};
  prepare();
  if (declined().empty()) ask_for_workspace();
  if (declined().empty()) allocate(arrangement);
}

Launch::~Launch() {
  if (std::uncaught_exceptions() > 0) drain(device_.stream());
  for (const Region& region : regions_) device_.deallocate(region.buffer);
}

void Launch::prepare() {
  const hal::Schema& schema = *call_.schema;
  std::vector<const tenon_operand_type*> types(operands_.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (tensors_[i] != nullptr) types[i] = &operands_[i].type;
  }
  std::vector<std::string> names;
  for (const hal::AttributeSchema& attribute : schema.attributes)
    names.emplace_back(attribute.name);
  const std::string name(schema.name);
  kernel_ = device_.prepare({.size = sizeof(tenon_signature),
                             .version = schema.version,
                             .name = name.c_str(),
                             .operand_count = static_cast<std::uint32_t>(types.size()),
                             .attribute_count = static_cast<std::uint32_t>(names.size()),
                             .operands = types.data(),
                             .attribute_names = null_terminated(names).data(),
                             .attribute_values = call_.attributes.data()});
}

void Launch::ask_for_workspace() {
  if ((kernel_.flags & TENON_KERNEL_NEEDS_WORKSPACE) == 0) return;
  const auto workspace_size = device_.kernels().workspace_size;
  if (workspace_size == nullptr) {
    throw std::runtime_error("the kernel needs a workspace, but workspace_size is NULL");
  }
  // No buffer is set yet, and the scalars are not either.
  const std::vector<tenon_scalar> unset(call_.scalars.size());
  tenon_launch shapes_only = launch_;
  shapes_only.scalars = unset.data();
  take_explanation();
  const tenon_status status =
      workspace_size(kernel_.handle, &shapes_only, &launch_.workspace_bytes);
  if (status != TENON_UNSUPPORTED) return require_ok(status, "workspace_size");
  kernel_.declined = "workspace_size declined: " + take_explanation().text;
}

int Launch::add_region(std::string_view name, std::uint64_t bytes, bool written) {
  const std::uint64_t alignment = std::max<std::uint64_t>(device_.info().alignment, 64);
  const std::uint64_t start = (guard_bytes + alignment - 1) / alignment * alignment;
  const std::uint64_t total = (start + bytes + guard_bytes + device_.info().tail_padding + 7) & ~7U;
  regions_.push_back(
      {std::string(name), device_.allocate(total), start, bytes, image_bytes_, written});
  image_bytes_ += total;
  return static_cast<int>(regions_.size()) - 1;
}

void Launch::allocate(const Arrangement& arrangement) {
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    if (call_.operands[i].size() == 0) continue;
    Operand& operand = operands_[i];
    const hal::OperandSchema& schema = call_.schema->operands[i];
    const auto alias =
        std::ranges::find(arrangement.in_place, static_cast<int>(i), &std::pair<int, int>::first);
    if (alias != arrangement.in_place.end()) {
      operand.region = operands_[alias->second].region;
      regions_[operand.region].written = true;
    } else {
      const Index span = span_of(operand.shape, operand.strides);
      operand.region = add_region(
          schema.name, operand.tensor.view_offset + span * hal::element_size(operand.tensor.dtype),
          schema.access != hal::Access::read);
    }
    operand.tensor.buffer = regions_[operand.region].buffer.handle;
    operand.tensor.allocation_offset = regions_[operand.region].start;
  }
  if (launch_.workspace_bytes > 0) {
    workspace_region_ = add_region("the workspace", launch_.workspace_bytes, true);
    launch_.workspace = regions_.back().buffer.handle;
    launch_.workspace_offset = regions_.back().start;
  }
  if (call_.schema->checks_data) {
    status_region_ = add_region("the bad-data record", sizeof(tenon_bad_data), true);
    launch_.bad_data = regions_.back().buffer.handle;
    launch_.bad_data_offset = regions_.back().start;
  }
}

template <typename Visit>
void Launch::for_each_element(const Operand& operand, Visit visit) const {
  const Index size = hal::element_size(operand.tensor.dtype);
  const auto first =
      static_cast<Index>(operand.tensor.allocation_offset + operand.tensor.view_offset);
  for_each_offset(operand.shape, operand.strides,
                  [&](Index i, Index at) { visit(i, first + at * size); });
}

void Launch::upload(Filler filler, const tenon_bad_data& record) {
  const Buffer stage = device_.staging(2 * image_bytes_);
  for (const Region& region : regions_) {
    // Inputs and outputs differ, so that copying one's guard to the other's shows.
    const auto half =
        static_cast<std::uint16_t>(static_cast<int>(filler) + (region.written ? 0 : 9));
    std::fill_n(reinterpret_cast<std::uint16_t*>(stage.address + region.staging),
                region.buffer.bytes / 2, half);
  }
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const Operand& operand = operands_[i];
    if (operand.region < 0 || call_.schema->operands[i].access == hal::Access::write) continue;
    unsigned char* image = stage.address + regions_[operand.region].staging;
    const std::uint64_t* bits = call_.operands[i].all_bits().data();
    const int size = hal::element_size(operand.tensor.dtype);
    for_each_element(operand, [&](Index n, Index at) { copy_element(image + at, bits + n, size); });
  }
  if (status_region_ >= 0) {
    const Region& region = regions_[status_region_];
    std::memcpy(stage.address + region.staging + region.start, &record, sizeof record);
  }
  for (const Region& region : regions_) {
    conform::queue(device_.stream(),
                   copy_of(region.buffer, 0, stage, region.staging, region.buffer.bytes));
  }
}

void Launch::queue(tenon_stream* stream) const {
  require_ok(device_.kernels().launch(stream, kernel_.handle, &launch_), "launch");
}

Outcome Launch::download() {
  const Buffer stage = device_.staging(2 * image_bytes_);
  for (const Region& region : regions_) {
    conform::queue(device_.stream(), copy_of(stage, image_bytes_ + region.staging, region.buffer, 0,
                                             region.buffer.bytes));
  }
  finish(device_.stream());
  const unsigned char* before = stage.address;
  unsigned char* after = stage.address + image_bytes_;

  // Each byte that the kernel may change is read and put back. Then the halves must be equal.
  Outcome outcome{.operands = std::vector<Array>(operands_.size())};
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    if (tensors_[i] == nullptr || call_.schema->operands[i].access == hal::Access::read) continue;
    const Operand& operand = operands_[i];
    Array& result = outcome.operands[i] = Array(operand.tensor.dtype, operand.shape);
    if (operand.region < 0) continue;
    const std::uint64_t image = regions_[operand.region].staging;
    const int size = hal::element_size(operand.tensor.dtype);
    for_each_element(operand, [&](Index n, Index at) {
      std::uint64_t bits = 0;
      copy_element(&bits, after + image + at, size);
      result.set_bits(n, bits);
      copy_element(after + image + at, before + image + at, size);
    });
  }
  for (const int index : {workspace_region_, status_region_}) {
    if (index < 0) continue;
    const std::uint64_t at = regions_[index].staging + regions_[index].start;
    if (index == status_region_) std::memcpy(&outcome.bad_data, after + at, sizeof(tenon_bad_data));
    std::memcpy(after + at, before + at, regions_[index].bytes);
  }
  for (const Region& region : regions_) {
    const unsigned char* first = before + region.staging;
    if (std::memcmp(first, after + region.staging, region.buffer.bytes) == 0) continue;
    const Index at =
        std::mismatch(first, first + region.buffer.bytes, after + region.staging).first - first;
    throw std::runtime_error("the kernel wrote where it may not: at byte " +
                             std::to_string(at - static_cast<Index>(region.start)) + " of " +
                             region.name + ", which spans " + std::to_string(region.bytes) +
                             (region.written ? " bytes" : " bytes and is only to be read"));
  }
  return outcome;
}

}  // namespace tenon::conform
