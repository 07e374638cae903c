add_subdirectory(device/emulated)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cc)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
if(NOT test_sources)
  return()
endif()

headrace_group_sources(test_sources)
add_executable(headrace_tests EXCLUDE_FROM_ALL ${test_sources} ${support_sources})
target_include_directories(headrace_tests PRIVATE .)
target_link_libraries(headrace_tests PRIVATE headrace headrace_internal package::libgmock-dev)
# The tests are long and run briefly, so compiling them is what takes the time.
target_compile_options(headrace_tests PRIVATE -O1)
headrace_use_private_libraries(headrace_tests $ORIGIN/../lib)
add_dependencies(headrace_tests headrace_emulated_cuda)
add_test(NAME headrace_tests COMMAND headrace_tests)
