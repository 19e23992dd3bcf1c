# libggml-sluice.so, or ggml-sluice.dll: one file that serves every ggml, and needs only the C library.

# All but the library itself, which the tests link in another way.
add_library(sluice_ggml OBJECT
  attach/entry.cc
  attach/repacking.cc
  attach/stand_in.cc
  graph/advice.cc
  graph/claims.cc
  graph/ffn_pattern.cc
  graph/hints.cc
  graph/order.cc
  host/binding.cc
  host/cpu_settings.cc
  host/graphs.cc
  host/ops.cc
  host/scheduler.cc
  host/slots.cc
  host/tensors.cc
  host/threads.cc
  library.cc
  messages.cc
  report.cc
  run/attention.cc
  run/executor.cc
  run/experts.cc
  run/gates.cc
  run/nodes.cc
  run/products.cc
  run/program.cc
  run/program_cache.cc
  run/weights.cc
  steps/arithmetic.cc
  steps/convolution.cc
  steps/moves.cc
  steps/recurrences.cc
  steps/rotations.cc
  steps/row_functions.cc
  steps/states.cc
  steps/steps.cc
  trial/forms.cc
  trial/tiny_graph.cc)
# The standard headers take longer to compile than these files.
set_target_properties(sluice_ggml PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 18)

add_library(ggml-sluice MODULE
  $<TARGET_OBJECTS:sluice_ggml>
  $<TARGET_OBJECTS:sluice_core>
  ${PROJECT_SOURCE_DIR}/cpu/threads/openmp_absent.cc
  ${PROJECT_SOURCE_DIR}/cuda/absent.cc)
foreach(target IN ITEMS sluice_ggml ggml-sluice)
  sluice_own_target(${target})
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
endforeach()
set_target_properties(ggml-sluice PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(SLUICE_X86_64)
  target_sources(ggml-sluice PRIVATE ${PROJECT_SOURCE_DIR}/cpu/detection_x86.cc)
else()
  target_sources(ggml-sluice PRIVATE ${PROJECT_SOURCE_DIR}/cpu/detection.cc)
endif()
# So on x86 only a build with assertions needs Highway's library, where that is installed.
target_link_libraries(ggml-sluice PRIVATE sluice_highway ${CMAKE_DL_LIBS})

if(WIN32)
  # windows.h has macros with everyday names, so it stays out of the batches.
  target_sources(ggml-sluice PRIVATE host/system_windows.cc)
  target_link_options(ggml-sluice PRIVATE -static LINKER:--gc-sections)
  set_target_properties(ggml-sluice PROPERTIES PREFIX "")
  if(SLUICE_BUILD_PYTHON)
    install(TARGETS ggml-sluice LIBRARY DESTINATION _sluice_llama)
    add_dependencies(_native ggml-sluice)
  else()
    install(TARGETS ggml-sluice LIBRARY DESTINATION ${CMAKE_INSTALL_BINDIR})
  endif()
  return()
endif()

target_sources(sluice_ggml PRIVATE host/system_linux.cc)
target_sources(ggml-sluice PRIVATE attach/preload.cc)
target_link_options(ggml-sluice PRIVATE
  LINKER:--as-needed,--gc-sections,--no-undefined
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/attach/exports.map)

# A preloaded file would otherwise bring the system's C++ runtime into programs that have a newer one.
include(CheckSourceCompiles)
set(CMAKE_REQUIRED_LINK_OPTIONS -static-libstdc++ -static-libgcc)
check_source_compiles(CXX "int main() { throw 0; }" SLUICE_HAVE_STATIC_RUNTIME)
if(SLUICE_HAVE_STATIC_RUNTIME)
  target_link_options(ggml-sluice PRIVATE ${CMAKE_REQUIRED_LINK_OPTIONS})
else()
  message(WARNING "Sluice: libggml-sluice.so will need this system's libstdc++. To make it "
                  "self-contained, install the static one, such as Fedora's libstdc++-static")
endif()

if(SLUICE_BUILD_PYTHON)
  # In a folder with no other library, since sluice-llama may put that on LD_LIBRARY_PATH.
  install(TARGETS ggml-sluice LIBRARY DESTINATION _sluice_llama)
  set(run_path ${SLUICE_ORIGIN}/../sluice)
  add_dependencies(_native ggml-sluice)
else()
  install(TARGETS ggml-sluice LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  set(run_path ${SLUICE_ORIGIN}/sluice)
endif()
# CMake ends a build tree's own run path with an empty entry. Each process that preloaded the file
# would then look for libraries in its current folder.
set_target_properties(ggml-sluice PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH ${run_path})
