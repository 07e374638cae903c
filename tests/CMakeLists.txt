add_subdirectory(device/emulated)

add_library(headrace_faults MODULE faults/shim.cc)
target_compile_options(headrace_faults PRIVATE ${HEADRACE_WARNINGS})

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cc)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
if(NOT test_sources)
  return()
endif()

headrace_group_sources(test_sources)
add_executable(headrace_tests EXCLUDE_FROM_ALL ${test_sources} ${support_sources} fuzz/targets.cc)
target_include_directories(headrace_tests PRIVATE .)
target_link_libraries(headrace_tests PRIVATE headrace headrace_internal package::libgmock-dev)
# The tests are long and run briefly, so compiling them is what takes the time.
target_compile_options(headrace_tests PRIVATE -O1)
headrace_use_private_libraries(headrace_tests $ORIGIN/../lib)
if(HEADRACE_SANITIZE)
  target_compile_definitions(headrace_tests PRIVATE HEADRACE_SANITIZED)
endif()
add_dependencies(headrace_tests headrace_emulated_cuda)
add_test(NAME headrace_tests COMMAND headrace_tests)

set_source_files_properties(fuzz/targets.cc PROPERTIES COMPILE_DEFINITIONS
                            HEADRACE_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/stored/1")
add_executable(headrace_fuzz EXCLUDE_FROM_ALL fuzz/main.cc fuzz/targets.cc)
target_include_directories(headrace_fuzz PRIVATE .)
target_link_libraries(headrace_fuzz PRIVATE headrace headrace_internal)
target_link_options(headrace_fuzz PRIVATE -fsanitize=fuzzer)
headrace_use_private_libraries(headrace_fuzz $ORIGIN/../lib)
