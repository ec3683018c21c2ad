// What every use of oneDNN needs: a safe start and exit, one thread, and a cache of primitives.
#pragma once

#include <dnnl.hpp>
#include <initializer_list>
#include <memory>
#include <span>
#include <tuple>

#include "parallel.hpp"

namespace tenon::cpu::onednn {

// oneDNN makes its tables and shared code at their first use, and frees them at exit. So `use` runs
// each kind of primitive that a kernel may run, and is called once, and not from a stream's thread.
// Throws hal::Failure (TENON_OUT_OF_MEMORY), and can then be called again.
void start(Callback<> use);

// Calls `body`, in which oneDNN keeps to this thread, unless the process is exiting or was
// forked during a visit. oneDNN's objects are made, used and dropped only in here.
void visit(Callback<> body);

const dnnl::engine& engine();

// Has the primitive take its temporaries from Scratch.
dnnl::primitive_attr attributes();

// The descriptor is empty if oneDNN has no implementation. `hint` holds a gradient's forward
// descriptor, or nothing. Versions 2 and 3 differ only here.
template <typename Kind, typename... Hint, typename... Settings>
auto describe(const dnnl::primitive_attr& attributes, const std::tuple<Hint...>& hint,
              const Settings&... settings) {
  using Descriptor = typename Kind::primitive_desc;
#if DNNL_VERSION_MAJOR >= 3
  return Descriptor(engine(), settings..., std::get<Hint>(hint)..., attributes, true);
#else
  return Descriptor(typename Kind::desc(settings...), attributes, engine(), std::get<Hint>(hint)...,
                    true);
#endif
}

struct Argument {
  int role;  // a DNNL_ARG_*
  const dnnl::memory::desc& layout;
  const void* data;
};

class Primitive {
 public:
  Primitive() = default;
  explicit Primitive(const dnnl::primitive_desc_base& descriptor)
      : primitive_(descriptor.get()), temporaries_(descriptor.scratchpad_desc()) {}
  explicit operator bool() const { return static_cast<bool>(primitive_); }

  // At most four arguments. One with no data is left out.
  void operator()(std::initializer_list<Argument> arguments) const;

 private:
  dnnl::primitive primitive_;
  dnnl::memory::desc temporaries_;
};

using Value = std::shared_ptr<const void>;
Value find_or_make(std::span<const Index> key, Callback<Value&> make);

// What `make` gave for this key, lately or now. The keys of different types differ in length.
// Null if there is no room for new code.
template <typename Make>
auto cached(std::span<const Index> key, const Make& make) {
  using Made = const decltype(make());
  return std::static_pointer_cast<Made>(
      find_or_make(key, [&](Value& value) { value = std::make_shared<Made>(make()); }));
}

}  // namespace tenon::cpu::onednn
