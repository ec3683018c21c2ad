#include "tenon/communicator.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "operators/commands/host_step.hpp"
#include "operators/ops/operands.hpp"
#include "runtime/stream/host_access.hpp"
#include "support/fail.hpp"
#include "support/unshared.hpp"
#include "tenon/runtime.hpp"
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

  struct Exchanged {
    std::vector<std::string> messages;  // by rank
    std::uint64_t bytes_sent;
  };
  Exchanged exchange(std::string_view message) const {
    const auto size = static_cast<std::size_t>(transport.size);
    std::vector<std::uint64_t> lengths(size);
    lengths[transport.rank] = message.size();
    transport.all_gather(std::as_writable_bytes(std::span{lengths}));

    const std::size_t longest = *std::ranges::max_element(lengths);
    std::string parts(longest * size, '\0');
    parts.replace(longest * transport.rank, message.size(), message);
    if (longest > 0) transport.all_gather(std::as_writable_bytes(std::span{parts}));
    std::vector<std::string> messages;
    for (const std::uint64_t length : lengths) {
      messages.push_back(parts.substr(longest * messages.size(), length));
    }
    return {std::move(messages), sizeof(std::uint64_t) + longest};
  }
};

}  // namespace detail

namespace {

using detail::unshared;
using Tensors = std::span<const Tensor>;

using Exchange = std::function<void(std::span<std::byte>)>;

// A host step that lets `exchange` change the bytes of `receives`, in pinned memory, after `sends`
// has been put at row `place` of them, or over them all if that is negative. Either may be empty.
// `choice` is all else that decides what it does.
struct Collective {
  std::string_view name;
  Tensor sends;
  Tensor receives;
  DType dtype;  // of the bytes
  int place = -1;
  std::int64_t choice = 0;
  Exchange exchange;
};

// Values that one rank has computed from bad data taint what every rank receives. The ranks go on
// in step, and each throws where it takes the values.
void share_bad_data(const Stream& stream, const detail::CommunicatorState& ranks,
                    detail::Storage& memory, const detail::Findings& own) {
  using namespace detail;
  for (const std::string& message :
       ranks.exchange(own.empty() ? "" : own.front()->message).messages) {
    if (!own.empty() || message.empty()) continue;
    return note_bad_data(stream, memory, {std::make_shared<Finding>(message)});
  }
}

// Casts and strided copies are left outside the step, so a graph plans their memory.
void run(const Stream& stream, const std::shared_ptr<detail::CommunicatorState>& communicator,
         const Collective& call) {
  const auto dense = [&](const Tensor& tensor) {
    return tensor.dtype() == call.dtype && tensor.is_contiguous() && !tensor.is_pinned()
               ? tensor
               : empty(stream, tensor.shape(), call.dtype);
  };
  std::vector<Tensor> reads;
  std::vector<Tensor> writes;
  if (call.sends) copy(stream, call.sends, reads.emplace_back(dense(call.sends)));
  if (call.receives)
    writes.push_back(call.sends && call.place < 0 ? reads[0] : dense(call.receives));
  const auto staging = [shape = (writes.empty() ? reads : writes)[0].shape(), dtype = call.dtype](
                           const Stream& on) { return empty_pinned(on.device(), shape, dtype); };
  const auto work = [staging, communicator, name = call.name, place = call.place,
                     exchange = call.exchange](const Stream& on, Tensors in, Tensors out) {
    const Tensor bytes = staging(on);
    if (!in.empty()) copy(on, in[0], place < 0 ? bytes : bytes.select(0, place));
    detail::Storage& memory = *detail::state_of(bytes).storage;
    const detail::Findings own =
        detail::wait_for_access(memory, true, detail::hooks::WaitCause::staging);
    {
      const trace::Collective traced(name, communicator->transport.rank);
      share_bad_data(on, *communicator, memory, own);
      exchange(bytes.write<std::byte>());
    }
    if (!out.empty()) copy(on, bytes, out[0]);
  };
  detail::Recorded step = detail::make_counted_step(call.name, reads, writes, work);
  step.scalars = {{.integer = reinterpret_cast<std::intptr_t>(communicator.get())},
                  {.integer = call.choice}};
  step.try_room = [staging](const Stream& on, const detail::Recorded&) { staging(on); };
  detail::run_or_record(stream, std::move(step));
  if (call.receives) copy(stream, writes[0], call.receives);
}

// MPI does not say what the maximum or minimum of a NaN is. So floats travel as integers in the
// same order, among which a NaN is the one that wins.
template <typename Float, typename Key>
void reduce_as_keys(const detail::TransportState& transport, std::span<std::byte> bytes,
                    ReduceOp op) {
  using Limits = std::numeric_limits<Key>;
  const auto change_each = [&](auto change) {
    for (std::size_t at = 0; at < bytes.size(); at += sizeof(Key)) {
      Key bits = 0;
      std::memcpy(&bits, &bytes[at], sizeof bits);
      bits = change(bits);
      std::memcpy(&bytes[at], &bits, sizeof bits);
    }
  };
  // It is its own inverse, and gives a NaN for both the least key and the greatest.
  const auto ordered = [](Key bits) { return bits < 0 ? bits ^ Limits::max() : bits; };
  const Key winner = op == ReduceOp::max ? Limits::max() : Limits::min();
  change_each(
      [&](Key bits) { return std::isnan(std::bit_cast<Float>(bits)) ? winner : ordered(bits); });
  transport.all_reduce(bytes, dtype_of<Key>(), op);
  change_each(ordered);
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
  run(stream, state_,
      {.name = "all_reduce",
       .sends = tensor,
       .receives = tensor,
       .dtype = dtype,
       .choice = static_cast<int>(op),
       .exchange = [state = state_, dtype, op](std::span<std::byte> bytes) {
         if (op != ReduceOp::sum && dtype == DType::f32) {
           reduce_as_keys<float, std::int32_t>(state->transport, bytes, op);
         } else if (op != ReduceOp::sum && dtype == DType::f64) {
           reduce_as_keys<double, std::int64_t>(state->transport, bytes, op);
         } else {
           state->transport.all_reduce(bytes, dtype, op);
         }
         state->bytes_sent += bytes.size();
       }});
}

Tensor Communicator::all_gather(const Stream& stream, const Tensor& tensor) const {
  detail::require("all_gather", {{"tensor", tensor}});
  Tensor all = empty(stream, detail::joined({size()}, tensor.shape()), tensor.dtype());
  if (size() == 1 || tensor.element_count() == 0) {
    copy(stream, tensor, all);
    return all;
  }
  run(stream, state_,
      {.name = "all_gather",
       .sends = tensor,
       .receives = all,
       .dtype = tensor.dtype(),
       .place = rank(),
       .exchange = [state = state_](std::span<std::byte> bytes) {
         state->transport.all_gather(bytes);
         state->bytes_sent += bytes.size() / state->transport.size;
       }});
  return all;
}

void Communicator::broadcast(const Stream& stream, const Tensor& tensor, int root) const {
  detail::require("broadcast", {{"tensor", tensor}});
  if (root < 0 || root >= size()) {
    detail::refuse("broadcast: there is no rank ", root, " among ", size());
  }
  if (size() == 1 || tensor.element_count() == 0) return;
  const bool sends = rank() == root;
  run(stream, state_,
      {.name = "broadcast",
       .sends = sends ? tensor : Tensor{},
       .receives = sends ? Tensor{} : tensor,
       .dtype = tensor.dtype(),
       .choice = root,
       .exchange = [state = state_, root, sends](std::span<std::byte> bytes) {
         state->transport.broadcast(bytes, root);
         if (sends) state->bytes_sent += bytes.size();
       }});
}

std::vector<std::string> Communicator::exchange(std::string_view message) const try {
  if (size() == 1) return {std::string(message)};
  auto [messages, bytes_sent] = state_->exchange(message);
  state_->bytes_sent += bytes_sent;
  return std::move(messages);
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
  const std::vector<std::string> choices = device_choices(name);
  return open_device(choices[static_cast<std::size_t>(ranks.local_rank()) % choices.size()]);
}

}  // namespace tenon
