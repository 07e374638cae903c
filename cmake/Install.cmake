# What `cmake --install` and the wheel hold. In the wheel the prefix is the Python package's folder.

include(CMakePackageConfigHelpers)

install(TARGETS headrace EXPORT Headrace LIBRARY DESTINATION lib)
install(DIRECTORY ${HEADRACE_PRIVATE_FOLDER} DESTINATION lib)
install(DIRECTORY include/headrace DESTINATION include)

install(EXPORT Headrace NAMESPACE Headrace:: FILE HeadraceConfig.cmake DESTINATION lib/cmake/Headrace)
write_basic_package_version_file(HeadraceConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/HeadraceConfigVersion.cmake DESTINATION lib/cmake/Headrace)

if(SKBUILD)
  set(command_folder ${SKBUILD_SCRIPTS_DIR})
  set(notice_folder ${SKBUILD_METADATA_DIR}/licenses/bundled)
  install(TARGETS _native LIBRARY DESTINATION .)
else()
  set(command_folder bin)
  set(notice_folder share/licenses/headrace/bundled)
  install(FILES LICENSE DESTINATION share/licenses/headrace)
endif()
if(TARGET headrace_command)
  install(TARGETS headrace_command RUNTIME DESTINATION ${command_folder})
endif()

set(notices ${HEADRACE_NOTICES})
while(notices)
  list(POP_FRONT notices name file)
  install(FILES ${file} DESTINATION ${notice_folder}/${name})
endwhile()
