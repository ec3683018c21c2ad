// Communicators over MPI. Link Tenon::mpi. MPI is called on the thread that calls the communicator.
#pragma once

#include "tenon/communicator.hpp"

namespace tenon::mpi {

// All the ranks that mpirun started; every one of them calls this. If the program has not
// initialised MPI, this does, and then finalises it when the process exits with status 0. With any
// other status the launcher ends the job, so a rank that fails leaves none waiting.
TENON_API Communicator world();

// The ranks of a communicator that the program has, given as `MPI_Comm_c2f(comm)` so that this
// header needs no MPI. Every one of them calls this. Tenon works on a duplicate, so its messages
// never meet the program's.
TENON_API Communicator adopt(int comm_handle);

}  // namespace tenon::mpi
