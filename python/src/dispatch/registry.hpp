// The table of kernels. A kernel is a plain function of an operator's arguments, and it serves the
// operator's `out=` and in-place forms too.
#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <initializer_list>
#include <string_view>

#include "dispatch/operands.hpp"
#include "runtime/generator.hpp"

namespace torch {
class Library;
}

namespace torch_tenon {

using Arguments = c10::ArrayRef<c10::IValue>;
using Results = c10::SmallVector<c10::IValue, 4>;
using Tensors = std::vector<Tensor>;

// `target` is the tensor that the first result must end in, if there is one. A body may write there
// and give it as the result, or give a new tensor.
using Body = std::function<void(Arguments, const Tensor& target, Results&)>;

// Overloads as ATen names them, such as "add.Tensor".
struct Names : std::vector<std::string> {
  Names(const char* one) : vector{one} {}         // NOLINT(*-explicit-*)
  Names(const std::string& one) : vector{one} {}  // NOLINT(*-explicit-*)
  Names(std::initializer_list<std::string> all) : vector(all) {}
};

// What PyTorch demands of an operator's `out`.
enum class Out : std::uint8_t {
  exact,  // the result's dtype
  apart,  // that, and no overlap with an input
  cast,   // a dtype that the result can be cast to
};

// Registers each overload, with its `out=`, in-place or functional forms. A body for an in-place
// overload need give no result.
void define_body(const Names& names, const Body& body, Out out = Out::exact);

// For registering ATen's operators with PyTorch directly. It lives as long as the process.
torch::Library& library_for(c10::DispatchKey key);

// Runs the KERNELS blocks, and sends all other operators to the CPU.
void register_kernels();

struct KernelBlock {
  explicit KernelBlock(void (*block)());
};
#define KERNELS                                    \
  void define_kernels();                           \
  const KernelBlock kernel_block(&define_kernels); \
  void define_kernels()

// An argument as a kernel's parameter. An absent tensor is an undefined one.
template <typename T>
T unpack(const c10::IValue& argument) {
  return argument.to<T>();
}
template <>
Tensor unpack(const c10::IValue& argument);
template <>
Tensors unpack(const c10::IValue& argument);
// None is an empty list.
template <>
Ints unpack(const c10::IValue& argument);

inline void pack(Results& results, c10::IValue result) { results.push_back(std::move(result)); }
template <typename... Each>
void pack(Results& results, std::tuple<Each...> all) {
  std::apply([&](Each&... each) { (results.emplace_back(std::move(each)), ...); }, all);
}

// The parameters are the operator's first arguments, in order.
template <typename Result, typename... Parameters>
Body body_of(Result (*kernel)(Parameters...)) {
  return [kernel](Arguments arguments, const Tensor&, Results& results) {
    [&]<std::size_t... place>(std::index_sequence<place...>) {
      if constexpr (std::is_void_v<Result>) {
        kernel(unpack<std::decay_t<Parameters>>(arguments.at(place))...);
      } else {
        pack(results, kernel(unpack<std::decay_t<Parameters>>(arguments.at(place))...));
      }
    }(std::index_sequence_for<Parameters...>{});
  };
}

// `kernel` is a function, or a lambda that captures nothing.
template <typename Kernel>
void define(const Names& names, Kernel kernel, Out out = Out::exact) {
  define_body(names, body_of(+kernel), out);
}

using Pair = std::tuple<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

}  // namespace torch_tenon
