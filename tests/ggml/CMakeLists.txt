sluice_test(sluice_ggml_test attention_test.cc graph_test.cc loading_test.cc stand_in_test.cc)
add_dependencies(sluice_ggml_test ggml-sluice)
target_compile_definitions(sluice_ggml_test PRIVATE SLUICE_GGML_BACKEND="$<TARGET_FILE:ggml-sluice>")
target_link_libraries(sluice_ggml_test PRIVATE ggml::registry ggml::cpu ggml::base ${CMAKE_DL_LIBS})
# These files only build graphs, so optimising them would cost more time than it saves.
target_compile_options(sluice_ggml_test PRIVATE -O0)
set_target_properties(sluice_ggml_test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
