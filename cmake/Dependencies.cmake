# Finds every third-party library.
#
# Defines the target headrace_dependencies, HEADRACE_BUNDLED (the shared libraries of which an
# installation carries private copies) and HEADRACE_NOTICES (pairs of a name and a licence file).

include(DistributionPackages)

set(python_parts Interpreter)
if(HEADRACE_PYTHON)
  list(APPEND python_parts Development.Module)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS ${python_parts})
find_package(Threads REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)

add_library(headrace_dependencies INTERFACE)
target_link_libraries(headrace_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
set(HEADRACE_BUNDLED "")
set(HEADRACE_NOTICES "")

# Links packages/<name> in the build tree to a Python package, and notes its licence files. pip
# builds in an environment with a random path, which would otherwise defeat ccache.
function(headrace_python_package name)
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/locate_package.py ${name}
    OUTPUT_VARIABLE paths OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  list(POP_FRONT paths folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
  file(CREATE_LINK ${folder} ${PROJECT_BINARY_DIR}/packages/${name} SYMBOLIC)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/__init__.py)
  foreach(notice IN LISTS paths)
    list(APPEND HEADRACE_NOTICES ${name} ${notice})
  endforeach()
  set(HEADRACE_NOTICES ${HEADRACE_NOTICES} PARENT_SCOPE)
endfunction()

if(HEADRACE_SYSTEM_ARROW)
  find_package(Arrow REQUIRED CONFIG)
  find_package(Parquet REQUIRED CONFIG)
  target_link_libraries(headrace_dependencies INTERFACE Parquet::parquet_shared Arrow::arrow_shared)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
else()
  headrace_python_package(pyarrow)
  set(pyarrow ${PROJECT_BINARY_DIR}/packages/pyarrow)
  file(GLOB HEADRACE_BUNDLED ${pyarrow}/libarrow.so.* ${pyarrow}/libparquet.so.*)
  target_include_directories(headrace_dependencies SYSTEM INTERFACE ${pyarrow}/include)
  target_link_libraries(headrace_dependencies INTERFACE ${HEADRACE_BUNDLED})
  # Not linked: the engine loads these when it meets a URI.
  file(GLOB store_clients ${pyarrow}/libarrow_s3.so.* ${pyarrow}/libarrow_gcs.so.*)
  list(APPEND HEADRACE_BUNDLED ${store_clients})
endif()

if(HEADRACE_PYTHON)
  headrace_python_package(nanobind)
  include(${PROJECT_BINARY_DIR}/packages/nanobind/cmake/nanobind-config.cmake)
  unset(NB_DIR)  # It resolved the link.
  set(NB_DIR ${PROJECT_BINARY_DIR}/packages/nanobind CACHE INTERNAL "")

  # nanobind compiles in a hash map whose licence is only in the comment that opens its header.
  file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h header LIMIT 2000)
  string(FIND "${header}" "*/" comment_end)
  string(SUBSTRING "${header}" 0 ${comment_end} notice)
  file(WRITE ${PROJECT_BINARY_DIR}/packages/robin-map/LICENSE "${notice}*/\n")
  list(APPEND HEADRACE_NOTICES robin-map ${PROJECT_BINARY_DIR}/packages/robin-map/LICENSE)
endif()

headrace_declare_package(libhwy-dev NAME highway HEADERS hwy/highway.h LIBRARIES hwy_contrib hwy)
headrace_declare_package(libfmt-dev NAME fmt HEADERS fmt/format.h LIBRARIES fmt)
headrace_declare_package(libxxhash-dev NAME xxhash HEADERS xxhash.h LIBRARIES xxhash)
headrace_declare_package(nlohmann-json3-dev NAME nlohmann-json HEADERS nlohmann/json.hpp)
headrace_declare_package(libcli11-dev NAME cli11 HEADERS CLI/CLI.hpp)
headrace_declare_package(libhiredis-dev NAME hiredis HEADERS hiredis/hiredis.h LIBRARIES hiredis)
headrace_declare_package(libsodium-dev NAME libsodium HEADERS sodium.h sodium/core.h LIBRARIES sodium)
headrace_declare_package(libgloo-dev NAME gloo HEADERS gloo/transport/context.h LIBRARIES gloo)
# Debian's Gloo is linked to these, so a wheel has to carry them too.
headrace_declare_package(libibverbs-dev NAME libibverbs HEADERS infiniband/verbs.h LIBRARIES ibverbs)
headrace_declare_package(libnl-3-dev NAME libnl HEADERS libnl3/netlink/netlink.h LIBRARIES nl-3)
headrace_declare_package(libnl-route-3-dev NAME libnl-route HEADERS libnl3/netlink/route/link.h
                         LIBRARIES nl-route-3)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  headrace_declare_package(libxsmm-dev NAME libxsmm LIBRARIES xsmmgen
                           HEADERS libxsmm_generator.h libxsmm_config.h libxsmm_cpuid.h
                                   libxsmm_macros.h libxsmm_typedefs.h libxsmm_version.h)
endif()
set(engine_packages ${HEADRACE_PACKAGES})
if(HEADRACE_TESTS)
  headrace_declare_package(libgmock-dev NAME gmock HEADERS gmock/gmock.h gtest/gtest.h
                           LIBRARIES gmock_main gmock gtest)
  # The peers of the benchmarks.
  headrace_declare_package(libcuckoo-dev NAME libcuckoo HEADERS libcuckoo/cuckoohash_map.hh)
  headrace_declare_package(libabsl-dev NAME abseil HEADERS absl/container/flat_hash_map.h
                           LIBRARIES absl_raw_hash_set)
endif()
headrace_find_packages()

# The folder of src/neural that generates matrix products. LIBXSMM's interface varies by release.
set(HEADRACE_PRODUCTS plain)
if(EXISTS "${libxsmm-dev_INCLUDE}/libxsmm_version.h")
  file(STRINGS ${libxsmm-dev_INCLUDE}/libxsmm_version.h xsmm_suits REGEX "_VERSION \"1\\.17")
endif()
if(xsmm_suits)
  set(HEADRACE_PRODUCTS xsmm)
else()
  list(REMOVE_ITEM engine_packages libxsmm-dev)
  message(WARNING "There is no LIBXSMM 1.17, so Wide&Deep models will be several times slower.")
endif()

foreach(package IN LISTS engine_packages)
  target_link_libraries(headrace_dependencies INTERFACE package::${package})
  set(shared ${${package}_FILES})
  list(FILTER shared INCLUDE REGEX "\\.so$")
  list(APPEND HEADRACE_BUNDLED ${shared})
  headrace_package_notices(${package})
endforeach()

file(STRINGS ${libhwy-dev_INCLUDE}/hwy/highway.h hwy_version REGEX "define HWY_(MAJOR|MINOR|PATCH) ")
if(hwy_version)  # Later releases keep their version in another header.
  string(REGEX MATCHALL "[0-9]+" hwy_version "${hwy_version}")
  list(JOIN hwy_version . hwy_version)
  if(hwy_version VERSION_LESS 1.0.3)
    message(FATAL_ERROR "${libhwy-dev_INCLUDE} holds Highway ${hwy_version}, but 1.0.3 or later is "
                        "needed. Install a newer one and add its prefix to CMAKE_PREFIX_PATH.")
  endif()
endif()

# Each further instruction set would compile every kernel once more.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_definitions(headrace_dependencies INTERFACE
    "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_EMU128|HWY_SCALAR))")
endif()
