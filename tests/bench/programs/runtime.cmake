find_package(OpenMP REQUIRED COMPONENTS CXX)
set(libraries OpenMP::OpenMP_CXX)
