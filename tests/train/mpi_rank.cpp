// One rank of a job that uses MPI itself and lends Tenon a communicator. With the argument "fail",
// Tenon starts MPI, and rank 1 gives up while the others wait for it.
#include <mpi.h>

#include <iostream>
#include <sstream>

#include "tenon/mpi.hpp"
#include "tenon/transfer.hpp"

namespace {

std::string use_collectives(const tenon::Communicator& ranks) {
  using tenon::DType;
  const tenon::Stream stream = tenon::open_local_device(ranks, "npusim").create_stream();
  std::ostringstream seen;
  const auto show = [&](const tenon::Tensor& tensor) {
    for (const int value : tenon::to_vector<int>(stream, tensor)) seen << value;
    seen << ' ';
  };
  const auto own = [&](DType dtype) { return tenon::full(stream, {2}, ranks.rank() + 2, dtype); };
  for (const auto& [dtype, op] :
       {std::pair{DType::f16, tenon::ReduceOp::sum}, std::pair{DType::f64, tenon::ReduceOp::max},
        std::pair{DType::i32, tenon::ReduceOp::min}, std::pair{DType::i64, tenon::ReduceOp::sum}}) {
    const tenon::Tensor tensor = own(dtype);
    ranks.all_reduce(stream, tensor, op);
    show(tensor);
  }
  show(ranks.all_gather(stream, own(DType::u8)));
  const tenon::Tensor last = own(DType::f32);
  ranks.broadcast(stream, last, ranks.size() - 1);
  show(last);
  for (const std::string& name : ranks.exchange(stream.device().name())) seen << name << ' ';
  return seen.str();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) {
    const tenon::Communicator world = tenon::mpi::world();
    if (world.rank() == 1) return 3;
    world.exchange("");
    return 0;
  }
  MPI_Init(&argc, &argv);
  int world_rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
  MPI_Comm same_parity = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world_rank % 2, world_rank, &same_parity);
  const tenon::Communicator ranks = tenon::mpi::adopt(MPI_Comm_c2f(same_parity));
  MPI_Comm_free(&same_parity);
  std::cout << std::to_string(world_rank) + ": " + use_collectives(ranks) + '\n' << std::flush;
  MPI_Finalize();  // while Tenon's handle still exists
}
