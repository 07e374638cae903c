cmake_minimum_required(VERSION 3.22)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)

set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "Flags of the Release build")
project(Headrace VERSION ${version} LANGUAGES CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "Headrace builds on Linux, and this is ${CMAKE_SYSTEM_NAME}.")
endif()

option(HEADRACE_PYTHON "Build the Python module" OFF)
option(HEADRACE_CUDA "Build the plug-in for GPUs" OFF)
option(HEADRACE_TESTS "Build the C++ tests and benchmarks" OFF)
option(HEADRACE_SYSTEM_ARROW "Link an installed Arrow instead of the pyarrow wheel's" OFF)
option(HEADRACE_UNPACK_PACKAGES "Unpack Debian's packages even if they are installed" OFF)
set(HEADRACE_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined or thread")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Compiler)
include(Dependencies)
include(PrivateLibraries)
include(Units)

# The build tree is laid out like an installation, so one set of relative run paths serves both.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# What code that includes the internal headers needs: the engine, command, bindings and tests.
add_library(headrace_internal INTERFACE)
target_include_directories(headrace_internal INTERFACE include src)
target_compile_definitions(headrace_internal INTERFACE HEADRACE_VERSION="${PROJECT_VERSION}")
target_compile_options(headrace_internal INTERFACE ${HEADRACE_WARNINGS})
target_link_libraries(headrace_internal INTERFACE headrace_dependencies)

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS src/*.cc)
file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.cc)
file(GLOB binding_sources CONFIGURE_DEPENDS python/bindings/*.cc)
set(mpi_plugin_source ${PROJECT_SOURCE_DIR}/src/comm/mpi/plugin.cc)
file(GLOB cuda_plugin_sources CONFIGURE_DEPENDS src/device/cuda/*.cc src/comm/nccl/*.cc)
list(REMOVE_ITEM engine_sources ${command_sources} ${mpi_plugin_source} ${cuda_plugin_sources})
list(FILTER engine_sources EXCLUDE REGEX /src/neural/[a-z]+/generator.cc$)
list(APPEND engine_sources ${PROJECT_SOURCE_DIR}/src/neural/${HEADRACE_PRODUCTS}/generator.cc)
if(NOT engine_sources)
  return()
endif()

# The folders with the hottest loops stay apart, so that no other file changes their inlining.
set(hot_folders "/src/(forest|forest/random|embedding|embedding/local|neural|neural/[a-z]+)/[a-z_]+\\.cc$")
set(hot_sources ${engine_sources})
list(FILTER hot_sources INCLUDE REGEX ${hot_folders})
list(FILTER engine_sources EXCLUDE REGEX ${hot_folders})
headrace_group_sources(engine_sources)
headrace_group_sources(command_sources)
headrace_group_sources(binding_sources)

# Clang's UBSan looks for a signature before each function, and generated code has none.
set_source_files_properties(src/neural/product.cc PROPERTIES COMPILE_OPTIONS
                            $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)

add_library(headrace SHARED ${engine_sources} ${hot_sources})
add_library(Headrace::headrace ALIAS headrace)
target_compile_features(headrace PUBLIC cxx_std_20)
target_include_directories(headrace INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(headrace PRIVATE headrace_internal)
target_link_options(headrace PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(headrace PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
headrace_use_private_libraries(headrace $ORIGIN)

# The engine loads it when asked to, so an installation needs no MPI.
if(MPI_CXX_FOUND)
  add_library(headrace_mpi MODULE ${mpi_plugin_source})
  target_include_directories(headrace_mpi PRIVATE src)
  target_compile_definitions(headrace_mpi PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
  target_compile_options(headrace_mpi PRIVATE ${HEADRACE_WARNINGS})
  target_link_libraries(headrace_mpi PRIVATE MPI::MPI_CXX)
  install(TARGETS headrace_mpi LIBRARY DESTINATION lib)
else()
  message(STATUS "No MPI was found, so Gloo will be the only transport.")
endif()

if(HEADRACE_CUDA)
  include(Cuda)
endif()

if(command_sources)
  add_executable(headrace_command ${command_sources})
  target_link_libraries(headrace_command PRIVATE headrace headrace_internal)
  set_target_properties(headrace_command PROPERTIES OUTPUT_NAME headrace)
  set(library_folders $ORIGIN/../lib)
  if(SKBUILD)
    # pip puts the command in bin/ and the libraries in the package. These are the ways from one to
    # the other in a virtual environment or user site, Fedora's and Debian's Python, and --target.
    set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
    set(library_folders lib/${python}/site-packages lib64/${python}/site-packages
                        lib/${python}/dist-packages .)
    list(TRANSFORM library_folders REPLACE "^(.+)$" "$ORIGIN/../\\1/headrace/lib")
  endif()
  headrace_use_private_libraries(headrace_command ${library_folders})
endif()

if(HEADRACE_PYTHON AND binding_sources)
  nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${binding_sources})
  target_link_libraries(_native PRIVATE headrace headrace_internal)
  target_link_options(_native PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/module.map)
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  headrace_use_private_libraries(_native $ORIGIN/lib)
endif()

if(HEADRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks/native)
endif()

include(Install)
