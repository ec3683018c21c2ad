#include "services/loader/batch.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace tenon {
namespace {

const detail::BatchState& checked(const std::shared_ptr<const detail::BatchState>& state) {
  if (!state) throw Error(ErrorCode::invalid_state, "this Batch is empty: the loader has ended");
  return *state;
}

}  // namespace

std::span<const std::int64_t> BatchBuilder::indices() const { return state_->indices; }
std::span<const std::int64_t> BatchBuilder::global_indices() const {
  return state_->global_indices;
}
std::int64_t BatchBuilder::rows() const { return state_->rows; }
std::int64_t BatchBuilder::position() const { return state_->position; }

std::span<std::byte> BatchBuilder::add(std::string_view name, const Shape& shape, DType dtype) {
  if (state_->fields.contains(name)) detail::refuse("the source adds \"", name, "\" twice");
  // New staging memory may still be feeding an earlier batch's copy; `write` waits for that.
  const Tensor staging = empty_pinned(state_->device, shape, dtype);
  const std::span<std::byte> bytes = staging.write<std::byte>();
  std::ranges::fill(bytes, std::byte{0});
  state_->fields.emplace(name, staging);
  return bytes;
}

Tensor Batch::at(std::string_view name) const {
  const auto& fields = checked(state_).fields;
  if (const auto found = fields.find(name); found != fields.end()) return found->second;
  std::string known;
  for (const auto& [added, tensor] : fields) known += " \"" + added + '"';
  throw Error(ErrorCode::not_found, "the batch has no tensor \"" + std::string(name) +
                                        "\"; its source added" + (known.empty() ? " none" : known));
}

Tensor Batch::mask() const { return checked(state_).mask; }
std::span<const std::int64_t> Batch::indices() const { return checked(state_).indices; }
std::span<const std::int64_t> Batch::global_indices() const {
  return checked(state_).global_indices;
}
std::int64_t Batch::epoch() const { return checked(state_).epoch; }

}  // namespace tenon
