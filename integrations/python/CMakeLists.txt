include(${PROJECT_SOURCE_DIR}/third_party/nanobind.cmake)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS native.cc)
sluice_own_target(_native)
target_link_libraries(_native PRIVATE sluice::sluice)
set_property(TARGET _native PROPERTY INSTALL_RPATH ${SLUICE_ORIGIN})
install(TARGETS _native LIBRARY DESTINATION sluice)

# The module and llama.cpp's backend share the library. A wheel cannot hold the links of a versioned
# name, and a process may also have loaded a libsluice of its own.
set_target_properties(sluice PROPERTIES OUTPUT_NAME sluice-python)
set_property(TARGET sluice PROPERTY SOVERSION)
set_property(TARGET sluice PROPERTY VERSION)
install(TARGETS sluice LIBRARY DESTINATION sluice RUNTIME DESTINATION sluice)
sluice_carry_highway(sluice sluice ${SLUICE_ORIGIN})

# What sluice-llama compiles the backend from.
set(root ${PROJECT_SOURCE_DIR})
install(DIRECTORY ${root}/integrations/ggml DESTINATION sluice/backend/integrations
        FILES_MATCHING PATTERN "*.cc" PATTERN "*.h" PATTERN __pycache__ EXCLUDE)
install(FILES ${root}/include/sluice/sluice.h ${root}/include/sluice/sluice.hpp
        DESTINATION sluice/backend/include/sluice)
