#include "dispatch/registry.hpp"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <torch/library.h>

#include <map>

#include "dispatch/fallback.hpp"
#include "dispatch/outermost.hpp"
#include "runtime/errors.hpp"

namespace torch_tenon {
namespace {

std::vector<void (*)()>& blocks() {
  static std::vector<void (*)()> all;
  return all;
}

std::size_t count_outs(const c10::FunctionSchema& schema) {
  return std::ranges::count_if(schema.arguments(), &c10::Argument::is_out);
}

bool is_in_place(const c10::FunctionSchema& schema) {
  return schema.returns().size() == 1 && schema.is_mutable({c10::SchemaArgType::input, 0}) &&
         count_outs(schema) == 0;
}

void require_apart(const Tensor& out, Arguments inputs) {
  at::assert_no_internal_overlap(out);
  for (const c10::IValue& input : inputs) {
    if (input.isTensor()) at::assert_no_overlap(out, input.toTensor());
  }
}

void store(const Tensor& result, const Tensor& out, Out rule, Arguments inputs = {}) {
  if (result.is_same(out)) return;
  require_here(out);
  TORCH_CHECK(rule == Out::cast ? at::canCast(result.scalar_type(), out.scalar_type())
                                : result.dtype() == out.dtype(),
              "Expected out tensor to have dtype ", result.dtype(), ", but got ", out.dtype(),
              " instead");
  if (rule == Out::apart) require_apart(out, inputs);
  if (at::native::resize_output(out, result.sizes()) && rule == Out::apart)
    require_apart(out, inputs);
  out.copy_(result);
}

class Kernel final : public c10::OperatorKernel {
 public:
  Kernel(const c10::FunctionSchema& schema, Body body, Out rule)
      : name_(schema.name()),
        body_(std::move(body)),
        rule_(rule),
        count_(schema.arguments().size()),
        outs_(count_outs(schema)),
        is_in_place_(is_in_place(schema)),
        dtype_(schema.argumentIndexWithName("dtype")) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) {
    const std::span<c10::IValue> arguments = std::span(*stack).last(count_);
    const OnDevice on(device_among(Arguments(arguments.data(), count_)));
    Results results;
    try {
      translating([&] { run(arguments, results); });
    } catch (const NotNative& refusal) {
      return run_on_cpu(op, stack, refusal.reason);
    }
    torch::jit::drop(*stack, count_);
    for (c10::IValue& result : results) stack->push_back(std::move(result));
  }

 private:
  void run(std::span<c10::IValue> arguments, Results& results) const {
    as_operator(name_, [&] { run_form(arguments, results); });
  }

  void run_form(std::span<c10::IValue> arguments, Results& results) const {
    const Arguments inputs(arguments.data(), count_ - outs_);
    if (is_in_place_) {
      const Tensor& self = inputs[0].toTensor();
      require_here(self);
      body_(inputs, self, results);
      if (!results.empty() && !results[0].toTensor().is_same(self)) {
        TORCH_CHECK(results[0].toTensor().sizes() == self.sizes(), name_, ": the result has shape ",
                    results[0].toTensor().sizes(), ", and self has ", self.sizes());
        store(results[0].toTensor(), self, rule_);
      }
      results = {self};
      return;
    }
    if (outs_ == 0) return body_(inputs, Tensor(), results);
    const std::span outs = arguments.last(outs_);
    c10::SmallVector<c10::IValue, 8> typed(inputs.begin(), inputs.end());
    if (dtype_ && typed[*dtype_].isNone()) typed[*dtype_] = outs[0].toTensor().scalar_type();
    for (const c10::IValue& out : outs) require_here(out.toTensor());
    body_(typed, outs[0].toTensor(), results);
    // A body that was written for the `out=` form itself gives no results.
    for (std::size_t i = 0; i < results.size(); ++i) {
      store(results[i].toTensor(), outs[i].toTensor(), rule_, inputs);
    }
    results.assign(outs.begin(), outs.end());
  }

  std::string name_;
  Body body_;
  Out rule_;
  std::size_t count_, outs_;
  bool is_in_place_;
  std::optional<int> dtype_;
};

void add(const c10::OperatorHandle& op, const Body& body, Out rule) {
  const std::string name = c10::toString(op.operator_name());
  TORCH_CHECK(!op.hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1), name, " has two kernels");
  library_for(c10::DispatchKey::PrivateUse1)
      .impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(
                              std::make_unique<Kernel>(op.schema(), body, rule)));
}

// A composite that is another overload's `out=` form may refuse devices that it does not know.
bool wants_kernel(const c10::OperatorHandle& form, const c10::FunctionSchema& of) {
  return form.hasKernelForDispatchKey(c10::DispatchKey::CPU) ||
         (!of.is_mutable() && count_outs(form.schema()) == of.returns().size() &&
          !of.returns().empty() &&
          form.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd));
}

// The overloads of that name that want a kernel, and have the same inputs as `schema`.
std::vector<c10::OperatorHandle> forms_of(const c10::FunctionSchema& schema,
                                          const std::string& name) {
  static const auto all = [] {
    std::multimap<std::string, c10::OperatorName> found;
    for (const auto& each : c10::Dispatcher::singleton().getAllOpNames()) {
      found.emplace(each.name, each);
    }
    return found;
  }();
  std::vector<c10::OperatorHandle> forms;
  for (auto [each, end] = all.equal_range(name); each != end; ++each) {
    const auto op = c10::Dispatcher::singleton().findSchema(each->second);
    if (!op || op->schema().operator_name() == schema.operator_name() ||
        !wants_kernel(*op, schema)) {
      continue;
    }
    const std::span arguments(op->schema().arguments());
    if (std::ranges::equal(arguments.first(arguments.size() - count_outs(op->schema())),
                           schema.arguments(),
                           [](const auto& a, const auto& b) { return *a.type() == *b.type(); })) {
      forms.push_back(*op);
    }
  }
  return forms;
}

Body on_a_copy(const Body& in_place) {
  return [in_place](Arguments given, const Tensor&, Results& results) {
    c10::SmallVector<c10::IValue, 8> arguments(given.begin(), given.end());
    const Tensor copy = given[0].toTensor().clone(at::MemoryFormat::Contiguous);
    arguments[0] = copy;
    in_place(arguments, copy, results);
    results = {copy};
  };
}

}  // namespace

void define_body(const Names& names, const Body& body, Out out) {
  for (const std::string& full : names) {
    const std::size_t dot = full.find('.');
    std::string name = "aten::" + full.substr(0, dot);
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(
        name.c_str(), dot == std::string::npos ? "" : &full[dot + 1]);
    add(op, body, out);
    if (is_in_place(op.schema())) {
      name.pop_back();
      for (const auto& form : forms_of(op.schema(), name)) add(form, on_a_copy(body), out);
    } else if (count_outs(op.schema()) == 0) {
      for (const auto& form : forms_of(op.schema(), name)) add(form, body, out);
      for (const auto& form : forms_of(op.schema(), name + '_')) add(form, body, out);
    }
  }
}

torch::Library& library_for(c10::DispatchKey key) {
  static auto& all = *new std::map<c10::DispatchKey, torch::Library>;
  return all.try_emplace(key, torch::Library::IMPL, "aten", key, __FILE__, __LINE__).first->second;
}

KernelBlock::KernelBlock(void (*block)()) { blocks().push_back(block); }

void register_kernels() {
  for (const auto block : blocks()) block();
  register_fallback();
}

template <>
Tensor unpack(const c10::IValue& argument) {
  return argument.isNone() ? Tensor() : argument.toTensor();
}

template <>
Tensors unpack(const c10::IValue& argument) {
  Tensors tensors;
  for (const c10::IValue& each : argument.toListRef()) tensors.push_back(unpack<Tensor>(each));
  return tensors;
}

template <>
Ints unpack(const c10::IValue& argument) {
  return argument.isNone() ? Ints() : argument.toDimVector();
}

}  // namespace torch_tenon
