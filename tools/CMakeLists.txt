foreach(tool IN ITEMS demo sweep)
  add_executable(sluice_${tool} ${tool}.cc)
  sluice_own_target(sluice_${tool})
  target_link_libraries(sluice_${tool} PRIVATE sluice_support sluice::sluice)
endforeach()

# It watches the library's scheduler, which no shared library shows.
add_executable(sluice_schedule schedule.cc ${SLUICE_CPU_OBJECTS} ${PROJECT_SOURCE_DIR}/cuda/absent.cc)
sluice_own_target(sluice_schedule)
target_link_libraries(sluice_schedule PRIVATE sluice_support sluice_highway OpenMP::OpenMP_CXX)
foreach(shape IN ITEMS 8b 30b)
  add_test(NAME schedule.${shape} COMMAND sluice_schedule ${shape} 64)
  set_tests_properties(schedule.${shape} PROPERTIES
    PASS_REGULAR_EXPRESSION "add up to 1\\.([01]|2[0-4]).*gets the same rows")
endforeach()
