# Generated inputs and float64 references, for the tests, the benchmarks and the tools.
find_package(Threads REQUIRED)
add_library(sluice_support STATIC blocks.cc exact.cc exact_steps.cc layer.cc scalar.cc transformer.cc values.cc)
sluice_own_target(sluice_support)
target_link_libraries(sluice_support PUBLIC Threads::Threads)
set_target_properties(sluice_support PROPERTIES POSITION_INDEPENDENT_CODE ON)
