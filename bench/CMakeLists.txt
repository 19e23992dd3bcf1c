include(${PROJECT_SOURCE_DIR}/third_party/peers.cmake)

add_library(sluice_yardsticks STATIC contexts.cc limits.cc yardsticks.cc)
target_link_libraries(sluice_yardsticks PUBLIC
  sluice_support sluice::sluice sluice_highway OpenMP::OpenMP_CXX)
sluice_own_target(sluice_yardsticks)

add_executable(sluice_bench_ffn ffn/ggml.cc ffn/main.cc ffn/onednn.cc ffn/results.cc ffn/sluice.cc)
sluice_own_target(sluice_bench_ffn)
target_link_libraries(sluice_bench_ffn PRIVATE sluice_yardsticks sluice_peers)
if(WIN32)
  return()  # the rest need POSIX
endif()

include(${PROJECT_SOURCE_DIR}/third_party/benchmark.cmake)
add_executable(sluice_bench
  activations.cc contest.cc main.cc onednn.cc report.cc tiny.cc vector_math.cc)
sluice_own_target(sluice_bench)
target_link_libraries(sluice_bench PRIVATE sluice_yardsticks sluice_peers benchmark::benchmark)

add_executable(sluice_bench_limits print_limits.cc)
sluice_own_target(sluice_bench_limits)
target_link_libraries(sluice_bench_limits PRIVATE sluice_yardsticks)

add_executable(sluice_bench_attention attention/ggml.cc attention/main.cc attention/problem.cc)
sluice_own_target(sluice_bench_attention)
target_link_libraries(sluice_bench_attention PRIVATE sluice_yardsticks)
set_source_files_properties(attention/problem.cc PROPERTIES COMPILE_DEFINITIONS
  "SLUICE_PYTORCH_SCRIPT=\"${CMAKE_CURRENT_SOURCE_DIR}/attention/sdpa.py\"")

add_executable(sluice_bench_experts experts/ggml.cc experts/main.cc experts/problem.cc)
sluice_own_target(sluice_bench_experts)
target_link_libraries(sluice_bench_experts PRIVATE sluice_yardsticks)

if(TARGET ggml::cpu)
  set_source_files_properties(attention/ggml.cc experts/ggml.cc ffn/ggml.cc
    PROPERTIES COMPILE_DEFINITIONS SLUICE_HAVE_GGML)
  target_link_libraries(sluice_bench_attention PRIVATE ggml::cpu ggml::base)
  target_link_libraries(sluice_bench_experts PRIVATE ggml::cpu ggml::base)
  target_link_libraries(sluice_bench_ffn PRIVATE ggml::cpu ggml::base)
  # An installed ggml may be too old for these nodes.
  if(SLUICE_LLAMA_SOURCE)
    add_executable(sluice_bench_recurrences recurrences.cc)
    sluice_own_target(sluice_bench_recurrences)
    target_link_libraries(sluice_bench_recurrences PRIVATE sluice_yardsticks ggml::cpu ggml::base)
  endif()
else()
  message(STATUS "Sluice: the benchmarks leave out ggml, which was not found")
endif()
