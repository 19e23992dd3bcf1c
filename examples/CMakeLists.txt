add_custom_target(sluice_examples)

# Builds an example, and tests that it prints `expected`.
function(sluice_example source library expected)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  add_dependencies(sluice_examples ${name})
  sluice_own_target(${name})
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE ${library})
  add_test(NAME example.${name} COMMAND ${name})
  set_tests_properties(example.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

sluice_example(first_call.c sluice::sluice "-8.44e-11 0 0.8412")
sluice_example(decode_loop.c sluice::sluice "24 47 21 53 42 82 31 94")
sluice_example(gated_ffn.cc sluice::sluice "1.4621 4.1887")
sluice_example(fused_kernel.cc sluice_highway "10.3176 21.0000 31.6824")

# It needs a model, so tests/ggml/test_runner.py runs it.
if(UNIX)
  add_executable(runner runner/runner.c)
  add_dependencies(sluice_examples runner)
  sluice_own_target(runner)
  target_link_libraries(runner PRIVATE sluice::sluice)
endif()
