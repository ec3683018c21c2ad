// Preparing kernels, counting compiles, and choosing a call's route.
#include "operators/ops/planning.hpp"

#include <algorithm>

#include "operators/ops/kind_names.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

using Route = Plan::Route;

// A call as `prepare` sees it, with its operands as `route` would pass them.
class Signature {
 public:
  Signature(const Driver& driver, const Call& call, Route route) : kind{&call.schema} {
    const bool per_shape = driver.has(TENON_TRAIT_COMPILES_PER_SHAPE);
    kind.numbers.assign(call.attributes.begin(), call.attributes.end());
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
      }
      const tenon_operand_type& type = types_[i];
      kind.numbers.insert(kind.numbers.end(), {type.dtype, type.rank, type.layout});
      if (per_shape) shapes.emplace_back(type.shape, type.shape + type.rank);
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

  KernelKind kind;
  KernelShapes shapes;
  tenon_signature raw{};

 private:
  std::array<tenon_operand_type, hal::max_operands> types_{};
  std::array<const tenon_operand_type*, hal::max_operands> pointers_{};
  std::vector<const char*> names_;
};

// Under the device's mutex. `text` backs the result's text.
hooks::CompileCause explain(const KernelCache& cache, const Call& call, const Signature& signature,
                            std::string& text) {
  hooks::CompileCause cause{.after_warmup = cache.warm};
  // Of the kernels that differ in shapes only, those that agree longest show what has varied.
  std::pair<std::size_t, std::size_t> place{0, 0};
  std::set<std::int64_t> earlier;
  const auto alike = cache.kernels.find(signature.kind);
  if (alike != cache.kernels.end()) {
    for (const auto& [shapes, kernel] : alike->second) {
      if (kernel.handle == nullptr || shapes == signature.shapes) continue;
      const auto [theirs, ours] = std::ranges::mismatch(shapes, signature.shapes);
      const auto extent = std::ranges::mismatch(*theirs, *ours).in1;
      const std::pair<std::size_t, std::size_t> at(theirs - shapes.begin(),
                                                   extent - theirs->begin());
      if (at > place) earlier.clear();
      place = std::max(place, at);
      if (at == place) earlier.insert(*extent);
    }
  }
  text = concat(call.schema.name, ": ");
  if (earlier.empty()) {
    text += "first call with these attributes, dtypes and layouts:";
    for (const TensorState* tensor : call.operands) {
      if (tensor != nullptr) text += " " + describe(*tensor);
    }
  } else {
    cause.operand = call.schema.operands[place.first].name;
    cause.dimension = static_cast<int>(place.second);
    cause.extent = signature.shapes[place.first][place.second];
    constexpr std::size_t most_listed = 12;
    text += concat(
        "dimension ", place.second, " of input ", place.first, " (", cause.operand, ") is ",
        cause.extent, "; compiled before for ",
        earlier.size() <= most_listed
            ? listed(earlier)
            : concat(earlier.size(), " sizes from ", *earlier.begin(), " to ", *earlier.rbegin()));
  }
  cause.text = text;
  return cause;
}

Kernel prepare(Driver& driver, const hal::Schema& schema, const Signature& signature) {
  Kernel kernel{.schema = &schema,
                .trace_name = hooks::intern(shown_name(schema, signature.raw.attribute_values))};
  for (std::size_t i = 0; i < schema.operands.size(); ++i) {
    if (schema.operands[i].access != hal::Access::read) kernel.written |= 1U << i;
  }
  if (!driver.kernels) {
    kernel.refusal = "the plugin has no kernels";
    return kernel;
  }
  const tenon_status status =
      driver.kernels->prepare(driver.device, &signature.raw, &kernel.handle, &kernel.flags);
  if (status == TENON_UNSUPPORTED) {
    kernel.handle = nullptr;
    kernel.refusal = take_plugin_text();
  } else {
    driver.check(status, concat("preparing ", schema.name));
  }
  return kernel;
}

const Kernel& kernel_for(DeviceState& device, const Call& call, Route route) {
  Driver& driver = device.driver;
  const Signature signature(driver, call, route);
  Lock lock = device.lock();
  auto& known = device.kernels.kernels[signature.kind];
  if (const auto found = known.find(signature.shapes); found != known.end()) return found->second;
  std::string text;
  const hooks::CompileCause cause = explain(device.kernels, call, signature, text);

  const Kernel kernel = device.with_room(lock, nullptr, [&] {
    lock.unlock();
    if (!driver.kernels) return prepare(driver, call.schema, signature);
    const auto traced = hooks::compile(driver.trace, call.schema.name, cause);
    return prepare(driver, call.schema, signature);
  });
  const bool compiled = kernel.handle != nullptr;
  if (compiled && cause.after_warmup && device.settings.forbid_recompile) {
    driver.kernels->release(kernel.handle);
    fail(ErrorCode::invalid_state, "TENON_RECOMPILE=error forbids a compile after warm-up on ",
         driver.name, ": ", text);
  }

  lock.lock();
  const auto [entry, is_new] = known.emplace(signature.shapes, kernel);
  if (compiled && !is_new) driver.kernels->release(kernel.handle);  // another thread was first
  if (compiled && is_new) {
    ++device.counters.compiles;
    device.counters.compiles_after_warmup += cause.after_warmup ? 1 : 0;
    log(cause.after_warmup ? LogLevel::warning : LogLevel::debug,
        concat(cause.after_warmup ? "compile after warm-up on " : "compile on ", driver.name, ": ",
               text));
  }
  return entry->second;
}

// The call's kernel and its workspace; or a kernel with the refusal, if the plugin declines either.
const Kernel& sized_kernel(DeviceState& device, const Call& call, std::uint64_t& bytes) {
  const Kernel& kernel = kernel_for(device, call, Route::native);
  if (kernel.handle == nullptr || (kernel.flags & TENON_KERNEL_NEEDS_WORKSPACE) == 0) return kernel;
  Driver& driver = device.driver;
  if (driver.kernels->workspace_size == nullptr) {
    fail(ErrorCode::plugin_failure, driver.name, " wants a workspace for ", call.schema.name,
         ", and has no workspace_size function");
  }
  const LaunchFrame frame(call.operands, call.scalars, nullptr);
  const tenon_status status = driver.kernels->workspace_size(kernel.handle, &frame.launch, &bytes);
  if (status != TENON_UNSUPPORTED) {
    driver.check(status, concat("sizing the workspace of ", call.schema.name));
    return kernel;
  }
  const Kernel declined{.schema = kernel.schema, .refusal = take_plugin_text()};
  const Lock lock = device.lock();
  return device.kernels.declined_launches
      .emplace(std::pair{kernel.schema, declined.refusal}, declined)
      .first->second;
}

}  // namespace

DType widened(const hal::OperandSchema& operand, DType dtype) {
  // Where any dtype goes, the bits matter.
  const bool narrow = dtype == DType::f16 || dtype == DType::bf16;
  return narrow && operand.dtypes != hal::dtypes::any ? DType::f32 : dtype;
}

Plan make_plan(DeviceState& device, const Call& call) {
  bool has_output = false;
  bool writes = false;
  bool strided = false;
  bool narrow = false;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const TensorState* const tensor = call.operands[i];
    if (tensor == nullptr) continue;
    const hal::OperandSchema& operand = call.schema.operands[i];
    has_output |= operand.access != hal::Access::read;
    writes |= operand.access != hal::Access::read && tensor->count != 0;
    strided |= tensor->layout() != TENON_LAYOUT_CONTIGUOUS;
    narrow |= widened(operand, tensor->dtype) != tensor->dtype;
  }
  if (has_output && !writes) return {.route = Route::nothing};

  Plan plan{.route = Route::native};
  plan.kernel = &sized_kernel(device, call, plan.workspace_bytes);
  if (plan.kernel->handle != nullptr) return plan;
  // The other routes are made of copies, so they are of no use to the copy operator.
  if (call.schema.name != "copy") {
    if (strided && kernel_for(device, call, Route::contiguous).handle != nullptr) {
      return {.route = Route::contiguous};
    }
    if (narrow && kernel_for(device, call, Route::widened).handle != nullptr) {
      return {.route = Route::widened};
    }
  }
  return {.route = Route::fallback, .kernel = plan.kernel};
}

std::string probe(DeviceState& device, const Call& call) {
  device.driver.require_usable();
  const Kernel kernel =
      prepare(device.driver, call.schema, Signature(device.driver, call, Route::contiguous));
  if (kernel.handle != nullptr) device.driver.kernels->release(kernel.handle);
  return kernel.refusal;
}

}  // namespace tenon::detail
