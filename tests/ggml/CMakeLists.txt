set(sources
  attention_test.cc calls.cc fusion_test.cc graph_test.cc loading_test.cc stand_in_test.cc)
sluice_test(sluice_ggml_test ${sources})
add_dependencies(sluice_ggml_test ggml-sluice ggml-fake-gpu)
target_compile_definitions(sluice_ggml_test PRIVATE SLUICE_GGML_BACKEND="$<TARGET_FILE:ggml-sluice>")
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

# launcher.py builds this against each llama.cpp. The target tells clang-tidy how.
add_library(sluice_decode OBJECT EXCLUDE_FROM_ALL decode.cc)
sluice_own_target(sluice_decode)
target_include_directories(sluice_decode SYSTEM PRIVATE
  ${SLUICE_LLAMA_SOURCE}/include ${SLUICE_GGML_INCLUDES})
