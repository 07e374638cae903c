# cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=PREFIX
# PREFIX is where Headrace was installed, or the folder of the installed Python package.
cmake_minimum_required(VERSION 3.22)
project(HeadraceExample LANGUAGES CXX)

find_package(Headrace REQUIRED)

add_executable(example main.cc)
target_link_libraries(example PRIVATE Headrace::headrace)
