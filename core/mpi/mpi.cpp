#include "tenon/mpi.hpp"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>

#include "tenon/hal/descriptor.hpp"

namespace tenon::mpi {
namespace {

// MPI counts with int, so longer messages go in pieces.
constexpr std::size_t largest_piece = std::size_t{1} << 30;

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error(ErrorCode::io, std::string(call) + " failed: " + text.data());
}

bool initialised() {
  int flag = 0;
  MPI_Initialized(&flag);
  return flag != 0;
}

bool finalised() {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag != 0;
}

// This thread's right to call MPI, at the thread level that MPI was initialised with. It never
// waits for another thread: ranks whose threads took their turns in different orders would hang.
class Turn {
 public:
  Turn() : refusal_(take()) {}

  bool granted() const { return refusal_ == nullptr; }
  void require() const {
    if (!granted()) throw Error(ErrorCode::invalid_state, refusal_);
  }

 private:
  const char* take() {
    if (!initialised()) return "MPI is not initialised";
    if (finalised()) return "MPI has been finalised";
    static const pid_t rank_process = getpid();
    if (getpid() != rank_process) return "MPI cannot be used in a process that a rank has forked";
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    if (level == MPI_THREAD_MULTIPLE) return nullptr;
    if (level == MPI_THREAD_SERIALIZED) {
      static std::mutex in_mpi;
      lock_ = std::unique_lock(in_mpi, std::try_to_lock);
      return lock_ ? nullptr
                   : "another thread is calling MPI: to use communicators at the same time, "
                     "initialise MPI with MPI_THREAD_MULTIPLE";
    }
    int is_main = 0;
    MPI_Is_thread_main(&is_main);
    return is_main != 0 ? nullptr
                        : "only the thread that initialised MPI may call it: to use another, "
                          "initialise MPI with MPI_THREAD_SERIALIZED";
  }

  std::unique_lock<std::mutex> lock_;
  const char* refusal_;
};

void initialise() {
  hal::reserve_standard_descriptors();  // MPI opens sockets and files
  int provided = 0;                     // each Turn asks again
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "MPI_Init_thread");
  // Finalising waits for the other ranks, which never come if they are waiting for this one.
  static const pid_t initialiser = getpid();
  on_exit(
      [](int status, void*) {
        if (status == 0 && getpid() == initialiser && !finalised()) MPI_Finalize();
      },
      nullptr);
}

MPI_Datatype datatype_of(DType dtype) {
  if (dtype == DType::f32) return MPI_FLOAT;
  if (dtype == DType::f64) return MPI_DOUBLE;
  return dtype == DType::i32 ? MPI_INT32_T : MPI_INT64_T;
}

MPI_Op operation_of(ReduceOp op) {
  if (op == ReduceOp::sum) return MPI_SUM;
  return op == ReduceOp::max ? MPI_MAX : MPI_MIN;
}

// Tenon's own duplicate of a communicator, on which errors are returned and do not abort.
class Channel {
 public:
  explicit Channel(MPI_Comm original) {
    const Turn turn;
    turn.require();
    int joins_two_groups = 0;
    check(MPI_Comm_test_inter(original, &joins_two_groups), "MPI_Comm_test_inter");
    if (joins_two_groups != 0) {
      throw Error(ErrorCode::invalid_argument,
                  "an intercommunicator has no collectives in place: adopt the result of "
                  "MPI_Intercomm_merge");
    }
    check(MPI_Comm_dup(original, &comm_), "MPI_Comm_dup");
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm_, &rank_);
    MPI_Comm_size(comm_, &size_);
  }
  // What cannot be freed now is freed when MPI is finalised.
  ~Channel() {
    if (const Turn turn; turn.granted()) MPI_Comm_free(&comm_);
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }

  int find_local_rank() const {
    const Turn turn;
    turn.require();
    MPI_Comm machine = MPI_COMM_NULL;
    check(MPI_Comm_split_type(comm_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine),
          "MPI_Comm_split_type");
    int local_rank = 0;
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_free(&machine);
    return local_rank;
  }

  void all_reduce(std::span<std::byte> bytes, DType dtype, ReduceOp op) const {
    in_pieces(bytes, [&](std::byte* data, int size) {
      check(MPI_Allreduce(MPI_IN_PLACE, data, size / (dtype_bits(dtype) / 8), datatype_of(dtype),
                          operation_of(op), comm_),
            "MPI_Allreduce");
    });
  }

  void broadcast(std::span<std::byte> bytes, int root) const {
    in_pieces(bytes, [&](std::byte* data, int size) {
      check(MPI_Bcast(data, size, MPI_BYTE, root, comm_), "MPI_Bcast");
    });
  }

  void all_gather(std::span<std::byte> parts) const {
    const std::size_t part = parts.size() / size_;
    if (parts.size() > largest_piece) {
      for (int root = 0; root < size_; ++root) broadcast(parts.subspan(root * part, part), root);
      return;
    }
    const Turn turn;
    turn.require();
    check(MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, parts.data(), static_cast<int>(part),
                        MPI_BYTE, comm_),
          "MPI_Allgather");
  }

  // If this returns, the process exits without finalising, and the launcher ends the job.
  void abort(int status) const {
    if (const Turn turn; turn.granted()) MPI_Abort(comm_, status);
  }

 private:
  template <typename Send>
  static void in_pieces(std::span<std::byte> bytes, Send send) {
    const Turn turn;
    turn.require();
    for (std::size_t done = 0; done < bytes.size(); done += largest_piece) {
      send(bytes.data() + done, static_cast<int>(std::min(largest_piece, bytes.size() - done)));
    }
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
};

// MPI_Comm is a pointer in Open MPI, which gives null for a bad handle, and an int in MPICH.
MPI_Comm from_handle(int handle) {
  const Turn turn;
  turn.require();
  MPI_Comm comm = MPI_Comm_f2c(handle);
  if (comm == MPI_COMM_NULL || comm == MPI_Comm{}) {
    throw Error(ErrorCode::invalid_argument,
                "adopt: " + std::to_string(handle) + " is not an MPI communicator's handle");
  }
  return comm;
}

Communicator communicator_of(MPI_Comm comm) {
  const auto channel = std::make_shared<const Channel>(comm);
  return Communicator(Transport(channel->rank(), channel->size(), channel->find_local_rank())
                          .on_all_reduce(std::bind_front(&Channel::all_reduce, channel))
                          .on_all_gather(std::bind_front(&Channel::all_gather, channel))
                          .on_broadcast(std::bind_front(&Channel::broadcast, channel))
                          .on_abort(std::bind_front(&Channel::abort, channel)));
}

}  // namespace

Communicator world() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (!initialised()) initialise();
  });
  return communicator_of(MPI_COMM_WORLD);
}

Communicator adopt(int comm_handle) { return communicator_of(from_handle(comm_handle)); }

}  // namespace tenon::mpi
