# libggml-sluice.so, for the ggml in SLUICE_LLAMA_SOURCE.

add_library(ggml-sluice MODULE
  abi.cc attention.cc claims.cc compute.cc cpu_settings.cc entry.cc experts.cc ffn_pattern.cc
  gates.cc hints.cc host_threads.cc library.cc order.cc products.cc registry.cc repacking.cc
  report.cc stand_in.cc weights.cc)
sluice_own_target(ggml-sluice)
target_link_libraries(ggml-sluice PRIVATE sluice::sluice ${CMAKE_DL_LIBS})
target_include_directories(ggml-sluice SYSTEM PRIVATE ${SLUICE_GGML_INCLUDES})
string(REGEX MATCH "^[0-9]+" major "${SLUICE_GGML_VERSION}")
target_compile_definitions(ggml-sluice PRIVATE
  SLUICE_GGML_REGISTRY="libggml.so.${major}"
  SLUICE_GGML_VERSION="${SLUICE_GGML_VERSION}" SLUICE_GGML_COMMIT="${SLUICE_GGML_COMMIT}"
  GGML_BACKEND_BUILD GGML_BACKEND_DL GGML_BACKEND_SHARED)
set_target_properties(ggml-sluice PROPERTIES
  CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The backend must bind to the ggml that loads it, and never bring a second. So it names the
# library, but as an option, for which CMake adds no run path.
if(TARGET ggml::base)
  get_target_property(base ggml::base IMPORTED_LOCATION)
  target_link_options(ggml-sluice PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--no-as-needed> ${base})
elseif(APPLE)
  target_link_options(ggml-sluice PRIVATE LINKER:-undefined,dynamic_lookup)
endif()

# sluice-llama compiles this one. The target tells clang-tidy how.
add_library(sluice_preload OBJECT EXCLUDE_FROM_ALL preload.cc)
sluice_own_target(sluice_preload)

install(TARGETS ggml-sluice LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
set_property(TARGET ggml-sluice PROPERTY INSTALL_RPATH ${SLUICE_ORIGIN} ${SLUICE_ORIGIN}/sluice)
