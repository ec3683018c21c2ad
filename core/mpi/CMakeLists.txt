set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "Leaving out Tenon::mpi: MPI was not found (on Debian, libopenmpi-dev)")
  return()
endif()

add_library(tenon_mpi SHARED mpi.cpp)
add_library(Tenon::mpi ALIAS tenon_mpi)
set_target_properties(tenon_mpi PROPERTIES SOVERSION 1 EXPORT_NAME mpi)
target_include_directories(tenon_mpi PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# It registers an exit handler, so it must stay loaded.
target_link_options(tenon_mpi PRIVATE LINKER:-z,nodelete)
target_link_libraries(tenon_mpi PUBLIC Tenon::core PRIVATE MPI::MPI_CXX)
