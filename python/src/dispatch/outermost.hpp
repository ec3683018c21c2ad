// Only the outermost operator has a span, so errors and profiles name the one that was called.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/ScopeExit.h>

#include "profiling/origins.hpp"

namespace torch_tenon {

inline constinit thread_local bool is_in_operator = false;

template <typename Work>
void as_operator(std::string_view name, const Work& work) {
  if (is_in_operator) return work();
  const auto origin = origin_of_call();
  const tenon::trace::Span span(name);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
  is_in_operator = true;
  const auto leave = c10::make_scope_exit([] { is_in_operator = false; });
  work();
}

}  // namespace torch_tenon
