// Tenon's errors as the exceptions that PyTorch would raise.
#pragma once

#include <tenon/error.hpp>

namespace torch_tenon {

[[noreturn]] void raise(const tenon::Error& error);

template <typename Work>
decltype(auto) translating(const Work& work) {
  try {
    return work();
  } catch (const tenon::Error& error) {
    raise(error);
  }
}

}  // namespace torch_tenon
