// The "kernels" table: which kernels each generation has, and what a launch must look like.
#include <optional>

#include "cpu_kernels/kernels.hpp"
#include "tables.hpp"
#include "tenon/hal/operators.hpp"
#include "tenon/hal/prepare.hpp"

namespace npusim {
namespace {

namespace cpu = tenon::cpu;

// The simulator's own operator.
namespace axpy {
constexpr hal::OperandSchema operands[]{{"x", hal::Access::read, hal::dtypes::f32, "*"},
                                        {"y", hal::Access::update, hal::dtypes::f32, "*"}};
constexpr hal::ScalarSchema scalars[]{{"a"}};
constexpr hal::Schema schema{.name = "npusim.axpy",
                             .meaning = "y += a * x, for f32 x and y of one shape and a real a",
                             .operands = operands,
                             .scalars = scalars};
constexpr tenon_operator description{.size = sizeof(tenon_operator),
                                     .version = schema.version,
                                     .name = schema.name.data(),
                                     .operand_count = 2,
                                     .scalar_count = 1,
                                     .written = 0b10};

void check(const tenon_signature& signature) {
  const auto* const* types = signature.operands;
  if (signature.operand_count != 2 || types[0] == nullptr || types[1] == nullptr ||
      !std::equal(types[0]->shape, types[0]->shape + types[0]->rank, types[1]->shape,
                  types[1]->shape + types[1]->rank)) {
    throw hal::Failure(TENON_INVALID_ARGUMENT, "npusim.axpy takes x and y of one shape");
  }
}

std::function<void()> bind(const std::vector<Use>& uses, const tenon_launch& launch) {
  const auto start = [&](int operand) {
    return reinterpret_cast<float*>(uses[operand].buffer->data + uses[operand].touch.begin);
  };
  return [x = start(0), y = start(1), a = static_cast<float>(launch.scalars[0].real),
          count = (uses[1].touch.end - uses[1].touch.begin) / sizeof(float)] {
    for (std::uint64_t i = 0; i < count; ++i) y[i] += a * x[i];
  };
}
}  // namespace axpy

// An operator that is not listed runs on both generations, with any layout and dtype.
hal::Needs needs_of(const hal::Schema& schema, std::uint32_t generation) {
  const std::string_view name = schema.name;
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), name) != names.end();
  };
  hal::Needs needs{.version = schema.version};
  if (among({"ctc_loss", "npusim.axpy", "attention_backward", "conv1d", "group_norm", "rms_norm",
             "sample", "scatter", "fold", "put", "sort", "scan"})) {
    needs.generation = 2;
  }
  if (name == "ctc_loss") needs.sdk = "1.15";
  if (name == "npusim.axpy") needs.sdk = "1.10";
  if (among({"adamw", "ctc_loss", "layer_norm", "layer_norm_backward", "npusim.axpy", "softmax"})) {
    needs.layout = TENON_LAYOUT_CONTIGUOUS;
  }
  if (name == "matmul") needs.layout = TENON_LAYOUT_UNIT_INNER;
  if (name == "npusim.axpy" || (name == "matmul" && generation == 1)) {
    needs.dtypes = hal::dtypes::f32;
  }
  return needs;
}

// Declines what the device's options leave out.
void require_offered(const Settings& settings, const tenon_signature& signature) {
  namespace map = hal::operators::map;
  const std::string_view name = signature.name;
  if (!settings.operators.empty() && std::ranges::count(settings.operators, name) == 0) {
    hal::decline("the option 'operators' leaves it out");
  }
  bool has_f64 = std::any_of(
      signature.operands, signature.operands + signature.operand_count,
      [](const tenon_operand_type* type) { return type != nullptr && type->dtype == TENON_F64; });
  int computed = 0;
  for (std::size_t i = 1; name == map::schema.name && i <= map::max_nodes; ++i) {
    const auto node = map::Node::decode(hal::attribute(signature, map::attributes[i].name));
    has_f64 |= node.type == TENON_F64;
    if (node.op != map::Op::end && !map::is_uniform(node.op)) ++computed;
  }
  if (has_f64 && !settings.f64) hal::decline("the device has no f64");
  if (computed > 1 && settings.one_node_maps) hal::decline("the device runs one node at a time");
}

struct OperandType {
  tenon_dtype dtype = 0;  // 0 for an absent operand
  std::int32_t layout = 0;
  std::vector<std::int64_t> shape;
  std::uint64_t classes = 0;
};

struct Compiled : Kernel {
  const hal::Schema* schema = nullptr;
  std::vector<OperandType> operands;
  std::optional<cpu::Kernel> code;  // none for the simulator's own operator
};

std::vector<OperandType> operand_types(const tenon_signature& signature) {
  std::vector<OperandType> types(signature.operand_count);
  for (std::uint32_t i = 0; i < signature.operand_count; ++i) {
    const tenon_operand_type* type = signature.operands[i];
    if (type == nullptr) continue;
    NPUSIM_DEMAND_STRUCT(tenon_operand_type, type, shape);
    demand(type->rank == 0 || type->shape != nullptr,
           "an operand has no shape, though this device compiles per shape");
    hal::require_known_layout(*type);
    if (hal::element_size(type->dtype) == 0) hal::decline("an operand's dtype is unknown");
    types[i] = {type->dtype, type->layout, {type->shape, type->shape + type->rank}};
    if (TENON_HAS_FIELD(tenon_operand_type, type, classes)) types[i].classes = type->classes;
  }
  return types;
}

void check_against_schema(const Compiled& kernel) {
  const auto schemas = kernel.schema->operands;
  demand(kernel.operands.size() == schemas.size(), "the operand count is not the schema's");
  for (std::size_t i = 0; i < schemas.size(); ++i) {
    const OperandType& type = kernel.operands[i];
    if (type.dtype == 0) {
      demand(schemas[i].optional, "a required operand is absent");
      continue;
    }
    demand(hal::contains(schemas[i].dtypes, type.dtype), "a dtype is not among the schema's");
    demand(schemas[i].dimensions == "*" || schemas[i].dimensions == hal::any_dimensions ||
               schemas[i].dimensions.size() == type.shape.size(),
           "a rank is not the schema's");
  }
}

tenon_status prepare(tenon_device* handle, const tenon_signature* signature, tenon_kernel** result,
                     std::uint32_t* flags) {
  return enter<Device>("prepare", handle, Mode::working, [&](Device& device, Device&) {
    NPUSIM_DEMAND_STRUCT(tenon_signature, signature, attribute_values);
    const auto kernel = std::make_shared<Compiled>();
    const std::string_view name = signature->name;
    const bool own = name == axpy::schema.name;
    kernel->schema = own ? &axpy::schema : hal::find_schema(name, signature->version);
    if (kernel->schema == nullptr) hal::decline("the simulator has no such operator");
    kernel->operands = operand_types(*signature);
    const tenon_device_info& info = device.settings.info;
    for (const OperandType& type : kernel->operands) {
      const bool specialises = (info.traits & TENON_TRAIT_SPECIALISES) != 0;
      demand(type.classes == 0 || specialises, "an operand has classes, which were not asked for");
    }
    require_offered(device.settings, *signature);
    hal::require(needs_of(*kernel->schema, info.generation), info, *signature);
    if (own) {
      axpy::check(*signature);
    } else {
      check_against_schema(*kernel);
      kernel->flags = kernel->code.emplace(*signature).flags() | TENON_KERNEL_GRAPH_SAFE;
    }
    if (name == "matmul") kernel->flags |= TENON_KERNEL_NEEDS_WORKSPACE;
    ++device.counter(NPUSIM_COMPILES);
    *result = issue<tenon_kernel>(device, kernel);
    *flags = kernel->flags;
  });
}

bool is_empty(const tenon_tensor& tensor) {
  return std::find(tensor.shape, tensor.shape + tensor.rank, 0) != tensor.shape + tensor.rank;
}

std::int32_t layout_of(const tenon_tensor& tensor) {
  if (is_empty(tensor)) return TENON_LAYOUT_CONTIGUOUS;
  std::int64_t packed = 1;
  for (std::uint32_t axis = tensor.rank; axis-- > 0; packed *= tensor.shape[axis]) {
    if (tensor.shape[axis] == 1 || tensor.strides[axis] == packed) continue;
    return axis + 1 == tensor.rank ? TENON_LAYOUT_STRIDED : TENON_LAYOUT_UNIT_INNER;
  }
  return TENON_LAYOUT_CONTIGUOUS;
}

void check_shapes(const Compiled& kernel, const tenon_launch* launch) {
  NPUSIM_DEMAND_STRUCT(tenon_launch, launch, correlation);
  demand(launch->operand_count == kernel.operands.size(), "the operand count is not as prepared");
  for (std::size_t i = 0; i < kernel.operands.size(); ++i) {
    const OperandType& type = kernel.operands[i];
    const tenon_tensor* tensor = launch->operands[i];
    demand((tensor == nullptr) == (type.dtype == 0), "the absent operands are not as prepared");
    if (tensor == nullptr) continue;
    NPUSIM_DEMAND_STRUCT(tenon_tensor, tensor, strides);
    demand(tensor->dtype == type.dtype, "a dtype is not as prepared");
    demand(std::equal(type.shape.begin(), type.shape.end(), tensor->shape,
                      tensor->shape + tensor->rank),
           "a shape is not as prepared");
    demand(layout_of(*tensor) <= type.layout, "a layout class is higher than prepared");
  }
}

// Matmul always asks for some, as NPU libraries do.
std::uint64_t workspace_bytes(const Compiled& kernel, const tenon_launch& launch) {
  if ((kernel.flags & TENON_KERNEL_NEEDS_WORKSPACE) == 0) return 0;
  return std::max<std::uint64_t>(kernel.code->workspace_bytes(launch),
                                 kernel.schema->name == "matmul" ? 256 : 0);
}

Use operand_use(Device& device, const tenon_tensor& tensor, bool writes, std::string_view by) {
  const tenon_device_info& info = device.settings.info;
  const auto element = static_cast<std::uint64_t>(hal::element_size(tensor.dtype));
  std::uint64_t last = 0;
  for (std::uint32_t axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    demand(tensor.strides[axis] >= 0, "a stride is negative");
    demand(!writes || tensor.strides[axis] != 0, "a written operand has a stride of 0");
    last += static_cast<std::uint64_t>(tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  demand(tensor.allocation_offset % info.alignment == 0, "an allocation offset is not aligned");
  demand(tensor.view_offset % element == 0, "a view offset is no multiple of the element size");
  Use use = use_of(device, tensor.buffer, tensor.allocation_offset + tensor.view_offset,
                   (last + 1) * element, writes, by);
  demand(!use.buffer->pinned, "an operand is pinned");
  demand(use.buffer->adopted || use.buffer->bytes - use.touch.end >= info.tail_padding,
         "an operand's buffer has no room for the tail padding");
  return use;
}

// Strided operands may interleave, so only those without gaps can be told to overlap by range.
void check_aliasing(const hal::Schema& schema, const std::vector<const Use*>& gapless) {
  for (const Use* written : gapless) {
    for (const Use* other : gapless) {
      const Touch &a = written->touch, &b = other->touch;
      if (!a.writes || other == written || other->buffer != written->buffer) continue;
      const bool in_place = schema.in_place && !b.writes && a.begin == b.begin && a.end == b.end;
      demand(in_place || a.end <= b.begin || b.end <= a.begin,
             "a written operand overlaps another");
    }
  }
}

std::vector<Use> operand_uses(Device& device, const hal::Schema& schema,
                              const tenon_launch& launch) {
  std::vector<Use> uses;
  std::vector<const Use*> gapless;
  uses.reserve(launch.operand_count);
  for (std::size_t i = 0; i < launch.operand_count; ++i) {
    const tenon_tensor* tensor = launch.operands[i];
    if (tensor == nullptr) continue;
    if (is_empty(*tensor)) {
      demand(tensor->buffer == nullptr, "an empty operand has a buffer");
      continue;
    }
    const bool writes = schema.operands[i].access != hal::Access::read;
    uses.push_back(operand_use(device, *tensor, writes, schema.name));
    if (layout_of(*tensor) == TENON_LAYOUT_CONTIGUOUS) gapless.push_back(&uses.back());
    if (tensor->view_offset != 0 && schema.name != "copy") ++device.counter(NPUSIM_OFFSET_VIEWS);
  }
  demand(std::any_of(uses.begin(), uses.end(), [](const Use& use) { return use.touch.writes; }),
         "every written operand is empty");
  check_aliasing(schema, gapless);
  return uses;
}

tenon_status workspace_size(tenon_kernel* handle, const tenon_launch* launch,
                            std::uint64_t* bytes) {
  return enter<Compiled>("workspace_size", handle, Mode::working, [&](Compiled& kernel, Device&) {
    check_shapes(kernel, launch);
    *bytes = workspace_bytes(kernel, *launch);
  });
}

tenon_status launch_kernel(tenon_stream* handle, tenon_kernel* launched,
                           const tenon_launch* launch) {
  return enter<Stream>("launch", handle, Mode::working, [&](Stream& stream, Device& device) {
    const auto kernel = find<Kernel>(launched, &device);
    const auto work = std::make_shared<Work>(launch_work(device, *kernel, launch));
    kernel->last_use.raise(stream.lane,
                           device.queue_work(stream, work, launch->correlation, flags_of(*launch)));
    ++device.counter(NPUSIM_LAUNCHES);
  });
}

void release(tenon_kernel* handle) {
  enter<Kernel>("kernels.release", handle, Mode::quiet, [](Kernel& kernel, Device& device) {
    retire_handle(kernel);
    demand(kernel.graphs == 0, "a graph still holds the kernel");
    demand(device.seen_finished(kernel.last_use), "the host has not seen its last launch finish");
  });
}

}  // namespace

Work launch_work(Device& device, const Kernel& prepared, const tenon_launch* launch) {
  const auto& kernel = static_cast<const Compiled&>(prepared);
  const hal::Schema& schema = *kernel.schema;
  check_shapes(kernel, launch);
  demand(launch->scalar_count == schema.scalars.size(), "the scalar count is not the schema's");
  Work work{.uses = operand_uses(device, schema, *launch)};
  if (!kernel.code) {
    work.steps.push_back({axpy::bind(work.uses, *launch), "vector"});
    return work;
  }
  demand((launch->bad_data != nullptr) == schema.checks_data,
         "a bad-data record goes with the operators that check data, and no others");
  if (schema.checks_data) {
    work.uses.push_back(use_of(device, launch->bad_data, launch->bad_data_offset,
                               sizeof(tenon_bad_data), true, "a bad-data record"));
  }
  const std::uint64_t scratch_bytes = workspace_bytes(kernel, *launch);
  std::byte* scratch = nullptr;
  if (scratch_bytes != 0) {
    demand(launch->workspace != nullptr && launch->workspace_bytes >= scratch_bytes,
           "the workspace is smaller than was asked");
    const Use& use = work.uses.emplace_back(use_of(
        device, launch->workspace, launch->workspace_offset, scratch_bytes, true, "a workspace"));
    demand(!use.buffer->pinned, "the workspace is pinned");
    scratch = use.buffer->data + use.touch.begin;
  }
  const cpu::Call call(*kernel.code, *launch,
                       [](tenon_buffer* buffer) { return find<Buffer>(buffer, nullptr)->data; });
  const auto run = [call, scratch, scratch_bytes] {
    if (scratch != nullptr) poison(scratch, scratch_bytes);
    call.run();
  };
  work.steps.push_back({run, schema.name == "matmul" ? "matrix" : "vector"});
  return work;
}

const tenon_kernels_table kernels_table{.size = sizeof kernels_table,
                                        .prepare = prepare,
                                        .workspace_size = workspace_size,
                                        .launch = launch_kernel,
                                        .release = release,
                                        .own_operator = [](tenon_device*, std::uint32_t index) {
                                          return index == 0 ? &axpy::description : nullptr;
                                        }};

}  // namespace npusim
