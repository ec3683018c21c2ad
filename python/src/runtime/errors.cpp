#include "runtime/errors.hpp"

#include <c10/util/Exception.h>

#include <algorithm>
#include <string_view>

namespace torch_tenon {
namespace {

// Bad data is found later, and its message has the operator's span. These are the operators for
// which PyTorch's CPU raises an IndexError.
bool is_index_error(std::string_view message) {
  constexpr std::string_view spans[]{"'aten::index", "'aten::_index_put", "'aten::embedding",
                                     "'aten::take",  "'aten::put",        "'aten::nll_loss"};
  return std::ranges::any_of(
      spans, [&](std::string_view span) { return message.find(span) != std::string_view::npos; });
}

}  // namespace

void raise(const tenon::Error& error) {
  switch (error.code()) {
    case tenon::ErrorCode::out_of_memory:
      // Libraries that search for a batch size look for these words.
      C10_THROW_ERROR(OutOfMemoryError, c10::str("Tenon out of memory. ", error.what()));
    case tenon::ErrorCode::unsupported:
      C10_THROW_ERROR(NotImplementedError, error.what());
    case tenon::ErrorCode::bad_data:
      if (is_index_error(error.what())) C10_THROW_ERROR(IndexError, error.what());
      [[fallthrough]];
    default:
      C10_THROW_ERROR(Error, error.what());
  }
}

}  // namespace torch_tenon
