#include "plan.hpp"

#include <limits>

#include "tenon/hal/prepare.hpp"

namespace tenon::gpu {

Tensor Plan::tensor(std::size_t index) const {
  const tenon_tensor* given = index < launch_.operand_count ? launch_.operands[index] : nullptr;
  if (given == nullptr) return {};
  Tensor result{.first = {given->buffer, given->allocation_offset + given->view_offset},
                .dtype = given->dtype,
                .rank = given->rank};
  for (std::size_t axis = 0; axis < given->rank; ++axis) {
    result.shape[axis] = given->shape[axis];
    result.strides[axis] = given->shape[axis] == 1 ? 0 : given->strides[axis];
  }
  return result;
}

Tensor Plan::scratch(std::span<const i64> shape, tenon_dtype dtype) {
  constexpr std::uint64_t alignment = 256;  // suits every library of products
  used_ = (used_ + alignment - 1) / alignment * alignment;
  Tensor result = Tensor::numbering(shape);
  result.first = {launch_.workspace, launch_.workspace_offset + used_};
  result.dtype = dtype;
  used_ += static_cast<std::uint64_t>(result.count() * hal::element_size(dtype));
  return result;
}

void Plan::run(i64 threads, const Arguments& arguments) {
  const i64 groups = ceil_div(threads, arguments.group());
  if (groups > std::numeric_limits<std::int32_t>::max()) {
    hal::decline("the launch needs " + std::to_string(groups) +
                 " groups of threads, and the limit is 2^31 - 1");
  }
  if (queue_ != nullptr && groups > 0) {
    queue_->run(arguments.kernel(), static_cast<std::uint32_t>(groups), arguments.buffers(),
                arguments.parameters());
  }
}

}  // namespace tenon::gpu
