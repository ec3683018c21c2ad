set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "Leaving out Tenon::mpi: MPI was not found (on Debian, libopenmpi-dev)")
  return()
endif()

tenon_add_library(mpi tenon_mpi mpi.cpp)
# It registers an exit handler, so it must stay loaded.
target_link_options(tenon_mpi PRIVATE LINKER:-z,nodelete)
target_link_libraries(tenon_mpi PUBLIC Tenon::core PRIVATE Tenon::hal MPI::MPI_CXX)
tenon_install_library(mpi mpi "Tenon's communicators over MPI")
