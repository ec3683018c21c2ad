#include "ranks.hpp"

#include <cstdio>
#include <cstdlib>

#include "common/text.hpp"

#ifdef TENON_HAS_MPI
#include "tenon/mpi.hpp"
#endif

namespace tenon::examples {
namespace {

// Starting MPI takes time and a helper process, so a run on its own does without.
bool started_by_launcher() {
  return std::getenv("OMPI_COMM_WORLD_RANK") != nullptr || std::getenv("PMIX_RANK") != nullptr ||
         std::getenv("PMI_RANK") != nullptr;
}

Communicator join_ranks() {
  if (!started_by_launcher()) return {};
#ifdef TENON_HAS_MPI
  return mpi::world();
#else
  throw Error(ErrorCode::unsupported,
              "this build has no MPI, so its ranks could not work together. Start it without "
              "mpirun, or install Open MPI and build again");
#endif
}

}  // namespace

void run_on_ranks(const std::function<void(const Communicator&)>& job) {
  const Communicator ranks = join_ranks();
  try {
    job(ranks);
  } catch (const std::exception& error) {
    if (ranks.size() == 1) throw;
    std::fprintf(stderr, "tenon-train: rank %d: %s\n", ranks.rank(),
                 printable(error.what()).c_str());
    ranks.abort(1);
  }
}

}  // namespace tenon::examples
