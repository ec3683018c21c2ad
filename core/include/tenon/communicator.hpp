// Collective operations among the processes ("ranks") of one job. mpi.hpp makes one from MPI.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/tensor.hpp"

namespace tenon {

namespace detail {
struct TransportState;
struct CommunicatorState;
}  // namespace detail

enum class ReduceOp : int { sum = 0, max = 1, min = 2 };

// How ranks exchange host memory: what a library such as MPI provides to make a Communicator.
// Each function blocks until this rank's part is done, and throws if it fails.
class TENON_API Transport {
 public:
  // `local_rank` counts the ranks on this machine.
  Transport(int rank, int size, int local_rank);

  // In place, and with the same bits on every rank. The dtype is f32, f64, i32 or i64.
  Transport& on_all_reduce(std::function<void(std::span<std::byte>, DType, ReduceOp)> function);
  // The span has an equal part for each rank, and this rank's is filled already.
  Transport& on_all_gather(std::function<void(std::span<std::byte>)> function);
  Transport& on_broadcast(std::function<void(std::span<std::byte>, int root)> function);
  // Ends every rank with an exit status.
  Transport& on_abort(std::function<void(int status)> function);

 private:
  friend class Communicator;
  std::shared_ptr<const detail::TransportState> state_;
};

// A shared handle. All ranks make the same collective calls in the same order, one at a time.
class TENON_API Communicator {
 public:
  // One rank alone, whose collectives never wait.
  Communicator();
  explicit Communicator(const Transport& transport);

  int rank() const;
  int size() const;
  int local_rank() const;

  // Collectives on device tensors, which have one shape and dtype on all ranks, whatever their
  // devices. Each is a command of `stream`, and a graph can capture it. Over a Transport it is a
  // host step: the caller waits for the tensor, and the result is queued.

  // In place. Takes f16, bf16 (both reduced in f32), f32, f64, i32 and i64. A NaN on any rank
  // is the result there, whatever `op` is.
  void all_reduce(const Stream& stream, const Tensor& tensor, ReduceOp op = ReduceOp::sum) const;
  // Gives [size, tensor's shape...].
  Tensor all_gather(const Stream& stream, const Tensor& tensor) const;
  void broadcast(const Stream& stream, const Tensor& tensor, int root = 0) const;

  // Every rank's `message`, of any length, by rank. No rank returns before all have called.
  std::vector<std::string> exchange(std::string_view message) const;

  // The payload that this rank has handed to collectives so far.
  std::uint64_t bytes_sent() const;

  // Ends every rank. Call it when one fails, or the others wait for it for ever.
  [[noreturn]] void abort(int status) const;

 private:
  std::shared_ptr<detail::CommunicatorState> state_;
};

// Like open_device, but where the name gives no index, the ranks of one machine take devices in
// turn, by their local rank: for "cuda" that plugin's, and for "auto" one plugin's accelerators.
TENON_API Device open_local_device(const Communicator& ranks, std::string_view name = {});

}  // namespace tenon
