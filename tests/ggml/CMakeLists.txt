# The backend's own objects on the shared library, whose calls a test can then watch.
add_library(ggml-sluice-observed MODULE $<TARGET_OBJECTS:sluice_ggml>)
sluice_own_target(ggml-sluice-observed)
target_link_libraries(ggml-sluice-observed PRIVATE sluice::sluice ${CMAKE_DL_LIBS})

set(sources
  attention_test.cc calls.cc decoding_test.cc fusion_test.cc graph_test.cc loading_test.cc program_test.cc
  stand_in_test.cc)
sluice_test(sluice_ggml_test ${sources})
add_dependencies(sluice_ggml_test ggml-sluice ggml-sluice-observed ggml-fake-gpu)
target_compile_definitions(sluice_ggml_test PRIVATE
  SLUICE_GGML_BACKEND="$<TARGET_FILE:ggml-sluice-observed>" SLUICE_GGML_INSTALLED="$<TARGET_FILE:ggml-sluice>")
target_link_libraries(sluice_ggml_test PRIVATE ggml::registry ggml::cpu ggml::base ${CMAKE_DL_LIBS})
# These files only build graphs, so optimising them would cost more time than it saves. A file's
# options come after the -O3 that each of Sluice's targets gets.
set_source_files_properties(${sources} fake_gpu.cc PROPERTIES COMPILE_OPTIONS -O0)
set_target_properties(sluice_ggml_test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# test_gpu.py looks for this beside the backend.
add_library(ggml-fake-gpu MODULE fake_gpu.cc)
sluice_own_target(ggml-fake-gpu)
target_link_libraries(ggml-fake-gpu PRIVATE ggml::cpu ggml::base)
target_compile_definitions(ggml-fake-gpu PRIVATE
  GGML_BACKEND_BUILD GGML_BACKEND_DL GGML_BACKEND_SHARED)
set_target_properties(ggml-fake-gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The Python tests build these against each ggml. The target tells clang-tidy how.
add_library(sluice_ggml_linted OBJECT EXCLUDE_FROM_ALL declarations.cc decode.cc layer.cc)
sluice_own_target(sluice_ggml_linted)
target_include_directories(sluice_ggml_linted SYSTEM PRIVATE
  ${SLUICE_LLAMA_SOURCE}/include ${SLUICE_GGML_INCLUDES})
