# Generated inputs and float64 references, for the tests, the benchmarks and the tools.
find_package(Threads REQUIRED)
add_library(sluice_support STATIC exact.cc layer.cc values.cc)
sluice_own_target(sluice_support)
target_link_libraries(sluice_support PUBLIC sluice::sluice Threads::Threads)
