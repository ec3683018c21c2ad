#include "tenon/communicator.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "operators/ops/operands.hpp"
#include "runtime/device/open.hpp"
#include "runtime/stream/capture.hpp"
#include "support/fail.hpp"
#include "support/unshared.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace detail {

struct TransportState {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  std::function<void(std::span<std::byte>, DType, ReduceOp)> all_reduce;
  std::function<void(std::span<std::byte>)> all_gather;
  std::function<void(std::span<std::byte>, int)> broadcast;
  std::function<void(int)> abort;
};

struct CommunicatorState {
  TransportState transport;
  std::atomic<std::uint64_t> bytes_sent{0};

  // `parts` has one for each rank, of which this rank's is filled.
  void all_gather(std::span<std::byte> parts) {
    bytes_sent += parts.size() / transport.size;
    transport.all_gather(parts);
  }
};

}  // namespace detail

namespace {

using detail::unshared;
using Tensors = std::span<const Tensor>;

Tensor staging_for(const Stream& stream, const Tensor& tensor, DType dtype) {
  return empty_pinned(stream.device(), tensor.shape(), dtype);
}

}  // namespace

Transport::Transport(int rank, int size, int local_rank) {
  if (local_rank < 0 || local_rank > rank || rank >= size) {
    detail::refuse("a Transport needs 0 <= local rank <= rank < size, but they are ", local_rank,
                   ", ", rank, " and ", size);
  }
  unshared(state_) = {.rank = rank, .size = size, .local_rank = local_rank};
}

Transport& Transport::on_all_reduce(
    std::function<void(std::span<std::byte>, DType, ReduceOp)> function) {
  unshared(state_).all_reduce = std::move(function);
  return *this;
}

Transport& Transport::on_all_gather(std::function<void(std::span<std::byte>)> function) {
  unshared(state_).all_gather = std::move(function);
  return *this;
}

Transport& Transport::on_broadcast(std::function<void(std::span<std::byte>, int)> function) {
  unshared(state_).broadcast = std::move(function);
  return *this;
}

Transport& Transport::on_abort(std::function<void(int)> function) {
  unshared(state_).abort = std::move(function);
  return *this;
}

Communicator::Communicator() : state_(std::make_shared<detail::CommunicatorState>()) {}

Communicator::Communicator(const Transport& transport) : Communicator() {
  const detail::TransportState& given = state_->transport = *transport.state_;
  if (given.size > 1 && !(given.all_reduce && given.all_gather && given.broadcast)) {
    throw Error(
        ErrorCode::invalid_argument,
        "a Transport for several ranks needs on_all_reduce, on_all_gather and on_broadcast");
  }
}

int Communicator::rank() const { return state_->transport.rank; }
int Communicator::size() const { return state_->transport.size; }
int Communicator::local_rank() const { return state_->transport.local_rank; }
std::uint64_t Communicator::bytes_sent() const { return state_->bytes_sent; }

void Communicator::all_reduce(const Stream& stream, const Tensor& tensor, ReduceOp op) const {
  detail::require("all_reduce", {{"tensor", tensor}});
  const DType dtype = detail::is_float(tensor.dtype()) ? DType::f32 : tensor.dtype();
  if (dtype != DType::f32 && dtype != DType::f64 && dtype != DType::i32 && dtype != DType::i64) {
    detail::refuse_operands("all_reduce", "the dtype must be f16, bf16, f32, f64, i32 or i64",
                            {{"tensor", tensor}});
  }
  if (size() == 1 || tensor.element_count() == 0) return;
  detail::host_step(stream, "all_reduce", {tensor}, {tensor},
                    [state = state_, dtype, op](const Stream& on, Tensors, Tensors writes) {
                      const Tensor staging = staging_for(on, writes[0], dtype);
                      copy(on, writes[0], staging);
                      state->transport.all_reduce(staging.write<std::byte>(), dtype, op);
                      state->bytes_sent += staging.byte_count();
                      copy(on, staging, writes[0]);
                    });
}

Tensor Communicator::all_gather(const Stream& stream, const Tensor& tensor) const {
  detail::require("all_gather", {{"tensor", tensor}});
  Tensor all = empty(stream, detail::joined({size()}, tensor.shape()), tensor.dtype());
  if (size() == 1 || tensor.element_count() == 0) {
    copy(stream, tensor, all);
    return all;
  }
  detail::host_step(stream, "all_gather", {tensor}, {all},
                    [state = state_](const Stream& on, Tensors reads, Tensors writes) {
                      const Tensor staging = staging_for(on, writes[0], writes[0].dtype());
                      copy(on, reads[0], staging.select(0, state->transport.rank));
                      state->all_gather(staging.write<std::byte>());
                      copy(on, staging, writes[0]);
                    });
  return all;
}

void Communicator::broadcast(const Stream& stream, const Tensor& tensor, int root) const {
  detail::require("broadcast", {{"tensor", tensor}});
  if (root < 0 || root >= size()) {
    detail::refuse("broadcast: there is no rank ", root, " among ", size());
  }
  if (size() == 1 || tensor.element_count() == 0) return;
  const std::vector<Tensor> operand{tensor};
  const std::vector<Tensor> none;
  const bool sends = rank() == root;
  detail::host_step(stream, "broadcast", sends ? operand : none, sends ? none : operand,
                    [state = state_, root, sends](const Stream& on, Tensors reads, Tensors writes) {
                      const Tensor& own = sends ? reads[0] : writes[0];
                      const Tensor staging = staging_for(on, own, own.dtype());
                      if (sends) copy(on, own, staging);
                      state->transport.broadcast(staging.write<std::byte>(), root);
                      if (sends) state->bytes_sent += staging.byte_count();
                      if (!sends) copy(on, staging, own);
                    });
}

std::vector<std::string> Communicator::exchange(std::string_view message) const try {
  if (size() == 1) return {std::string(message)};
  std::vector<std::uint64_t> lengths(size());
  lengths[rank()] = message.size();
  state_->all_gather(std::as_writable_bytes(std::span{lengths}));

  const std::size_t longest = *std::ranges::max_element(lengths);
  std::string parts(longest * size(), '\0');
  parts.replace(longest * rank(), message.size(), message);
  if (longest > 0) state_->all_gather(std::as_writable_bytes(std::span{parts}));
  std::vector<std::string> messages;
  for (const std::uint64_t length : lengths) {
    messages.push_back(parts.substr(longest * messages.size(), length));
  }
  return messages;
} catch (const std::bad_alloc&) {
  detail::fail(ErrorCode::out_of_memory, "the host ran out of memory in exchanging messages among ",
               size(), " ranks");
}

void Communicator::abort(int status) const {
  std::fflush(nullptr);
  if (state_->transport.abort) state_->transport.abort(status);
  std::_Exit(status);
}

Device open_local_device(const Communicator& ranks, std::string_view name) {
  return open_device(detail::local_device_name(name, ranks.local_rank()));
}

}  // namespace tenon
