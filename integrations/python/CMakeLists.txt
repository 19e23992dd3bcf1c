include(${PROJECT_SOURCE_DIR}/third_party/nanobind.cmake)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS native.cc)
sluice_own_target(_native)
target_link_libraries(_native PRIVATE sluice::sluice)
set_property(TARGET _native PROPERTY INSTALL_RPATH ${SLUICE_ORIGIN})
install(TARGETS _native LIBRARY DESTINATION sluice)

# A wheel cannot hold the links of a versioned name, and a process may also have loaded a libsluice
# of its own.
set_target_properties(sluice PROPERTIES OUTPUT_NAME sluice-python)
set_property(TARGET sluice PROPERTY SOVERSION)
set_property(TARGET sluice PROPERTY VERSION)
install(TARGETS sluice LIBRARY DESTINATION sluice RUNTIME DESTINATION sluice)
sluice_carry_highway(sluice sluice ${SLUICE_ORIGIN})
