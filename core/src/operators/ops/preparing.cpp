// Preparing kernels, and counting compiles.
#include <algorithm>

#include "operators/ops/kind_names.hpp"
#include "operators/ops/planning.hpp"
#include "support/log.hpp"
#include "tenon/hal/dtype.hpp"
#include "tenon/hal/operators.hpp"

namespace tenon::detail {
namespace {

using Route = Plan::Route;

// For a plugin with TENON_TRAIT_SPECIALISES.
std::uint64_t classes_of(const TensorState& tensor) {
  constexpr std::uint64_t limit = std::uint64_t{1} << 31;
  const bool small = std::max<std::uint64_t>(tensor.count, tensor.span_bytes()) < limit;
  return small ? TENON_OPERAND_SMALL : 0;
}

// A call as `prepare` sees it, with its operands as `route` would pass them.
class Signature {
 public:
  Signature(const Driver& driver, const Call& call, Route route) {
    const bool per_shape = driver.has(TENON_TRAIT_COMPILES_PER_SHAPE);
    key.push_back(reinterpret_cast<std::intptr_t>(&call.schema));
    key.insert(key.end(), call.attributes.begin(), call.attributes.end());
    for (const hal::AttributeSchema& attribute : call.schema.attributes) {
      names_.push_back(attribute.name.data());
    }
    for (std::size_t i = 0; i < call.operands.size(); ++i) {
      if (const TensorState* const tensor = call.operands[i]) {
        const DType dtype = route == Route::widened
                                ? widened(call.schema.operands[i], tensor->dtype)
                                : tensor->dtype;
        types_[i] = {.size = sizeof(tenon_operand_type),
                     .dtype = static_cast<tenon_dtype>(dtype),
                     .rank = static_cast<std::uint32_t>(tensor->shape.size()),
                     .layout = route == Route::native ? tensor->layout() : TENON_LAYOUT_CONTIGUOUS,
                     .shape = per_shape ? tensor->shape.data() : nullptr};
        pointers_[i] = &types_[i];
        if (driver.has(TENON_TRAIT_SPECIALISES)) {
          const bool copied = dtype != tensor->dtype || types_[i].layout != tensor->layout();
          const StandIn copy(dtype, tensor->shape, contiguous_strides(tensor->shape));
          types_[i].classes = classes_of(copied ? copy.state : *tensor);
        }
      }
      const tenon_operand_type& type = types_[i];
      key.insert(key.end(),
                 {type.dtype, type.rank, type.layout, static_cast<std::int64_t>(type.classes)});
    }
    first_extent = key.size();
    for (const tenon_operand_type& type : types_) {
      if (per_shape) key.insert(key.end(), type.shape, type.shape + type.rank);
    }
    // Schemas' names are NUL-terminated.
    raw = {.size = sizeof raw,
           .version = call.schema.version,
           .name = call.schema.name.data(),
           .operand_count = static_cast<std::uint32_t>(call.operands.size()),
           .attribute_count = static_cast<std::uint32_t>(names_.size()),
           .operands = pointers_.data(),
           .attribute_names = names_.data(),
           .attribute_values = call.attributes.data()};
  }
  Signature(const Signature&) = delete;
  Signature& operator=(const Signature&) = delete;

  // The operand and the axis whose extent stands at that place of the key.
  std::pair<std::size_t, std::size_t> extent_at(std::size_t place) const {
    std::size_t operand = 0;
    for (place -= first_extent; place >= types_[operand].rank; ++operand)
      place -= types_[operand].rank;
    return {operand, place};
  }

  KernelKey key;
  std::size_t first_extent = 0;  // its place in the key
  tenon_signature raw{};

 private:
  std::array<tenon_operand_type, hal::max_operands> types_{};
  std::array<const tenon_operand_type*, hal::max_operands> pointers_{};
  std::vector<const char*> names_;
};

// `text` backs the result's text.
hooks::CompileCause explain(DeviceState& device, const Call& call, const Signature& signature,
                            std::string& text) {
  constexpr std::size_t most_listed = 12;
  hooks::CompileCause cause{.after_warmup = device.warm};
  // Of the kernels that differ in shapes only, those that agree longest show what has varied.
  const auto [place, earlier] =
      device.attached<KernelCache>().neighbours(signature.key, signature.first_extent, most_listed);
  text = concat(call.name(), ": ");
  if (earlier.empty()) {
    text += "first call with these attributes, dtypes and layouts:";
    for (const TensorState* tensor : call.operands) {
      if (tensor != nullptr) text += " " + describe(*tensor);
    }
  } else {
    const auto [operand, axis] = signature.extent_at(place);
    cause.operand = call.name_of(operand);
    cause.dimension = static_cast<int>(axis);
    cause.extent = signature.key[place];
    text +=
        concat("dimension ", axis, " of input ", operand, " (", cause.operand, ") is ",
               cause.extent, "; compiled before for ",
               earlier.size() <= most_listed ? listed(earlier)
                                             : concat("more than ", most_listed, " sizes, from ",
                                                      earlier.front(), " to ", earlier.back()));
  }
  cause.text = text;
  return cause;
}

std::shared_ptr<Kernel> prepare(DeviceState& device, const Call& call, const Signature& signature) {
  Driver& driver = device.driver;
  if (!driver.kernels) return declined(call, "the plugin has no kernels");
  const hal::Schema& schema = call.schema;
  auto kernel = std::make_shared<Kernel>();
  const tenon_status status =
      driver.kernels->prepare(driver.device, &signature.raw, &kernel->handle, &kernel->flags);
  if (status == TENON_UNSUPPORTED) return declined(call, take_plugin_text());
  driver.check(status, concat("preparing ", call.name()));
  kernel->object.emplace(device,
                         [&driver, handle = kernel->handle] { driver.kernels->release(handle); });
  kernel->schema = &schema;
  kernel->attributes.assign(call.attributes.begin(), call.attributes.end());
  kernel->name = shown_name(schema, call.attributes);
  kernel->trace_name = hooks::intern(kernel->name);
  kernel->identity = mix(std::hash<std::string_view>{}(schema.name), schema.version);
  for (const std::int64_t attribute : call.attributes) {
    kernel->identity = mix(kernel->identity, static_cast<std::uint64_t>(attribute));
  }
  kernel->copies = schema.name == "copy";
  kernel->traced_as_call =
      hal::is_general(schema.name) && !kernel->copies && schema.name != "matmul";
  for (std::size_t i = 0; i < schema.operands.size(); ++i) {
    if (call.reads(i)) kernel->read |= 1U << i;
    if (call.writes(i)) kernel->written |= 1U << i;
  }
  return kernel;
}

}  // namespace

std::shared_ptr<Kernel> declined(const Call& call, std::string refusal) {
  auto kernel = std::make_shared<Kernel>();
  kernel->schema = &call.schema;
  kernel->refusal = std::move(refusal);
  return kernel;
}

std::shared_ptr<Kernel> Planner::kernel_for(const Call& call, Route route) const {
  Driver& driver = device.driver;
  const Signature signature(driver, call, route);
  if (only_asks) return prepare(device, call, signature);
  auto& cache = device.attached<KernelCache>();
  if (auto known = cache.find_kernel(signature.key)) return known;
  std::string text;
  const hooks::CompileCause cause = explain(device, call, signature, text);

  const std::shared_ptr<Kernel> kernel = with_room(device, [&] {
    if (!driver.kernels) return prepare(device, call, signature);
    const auto traced = hooks::compile(driver.trace, call.schema.name, cause);
    return prepare(device, call, signature);
  });
  const bool compiled = kernel->handle != nullptr;
  if (compiled && cause.after_warmup && device.settings.forbid_recompile) {
    fail(ErrorCode::invalid_state, "TENON_RECOMPILE=error forbids a compile after warm-up on ",
         driver.name, ": ", text);
  }
  std::shared_ptr<Kernel> kept = cache.add_kernel(signature.key, kernel);
  if (compiled && kept == kernel) {
    ++device.counters.compiles;
    device.counters.compiles_after_warmup += cause.after_warmup ? 1 : 0;
    log(cause.after_warmup ? LogLevel::warning : LogLevel::debug,
        concat(cause.after_warmup ? "compile after warm-up on " : "compile on ", driver.name, ": ",
               text));
  }
  return kept;
}

}  // namespace tenon::detail
